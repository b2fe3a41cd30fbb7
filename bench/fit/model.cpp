#include "model.hpp"

#include "plan.hpp"
#include "trees.hpp"

#include <cminpack.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

namespace lanewise::bench {
namespace {

using namespace kernels::gemm;
using Numbers = std::vector<double>;
using ConstantArray = std::array<double, sizeof(CostConstants) / sizeof(double)>;
/// Gives as many residuals each time.
using Residuals = std::function<Numbers(std::span<const double>)>;

/// From zeros.
Numbers least_squares(std::size_t unknowns, Residuals residuals) {
  Numbers x(unknowns);
  Numbers errors = residuals(x);
  const auto rows = static_cast<int>(errors.size());
  const auto columns = static_cast<int>(unknowns);
  const auto evaluate = [](void* function, int /*rows*/, int count, const double* at, double* out,
                           int /*flag*/) {
    std::ranges::copy((*static_cast<Residuals*>(function))({at, static_cast<std::size_t>(count)}),
                      out);
    return 0;
  };
  constexpr double tolerance = 1e-5;
  std::vector<int> pivots(unknowns);
  Numbers work(errors.size() * (unknowns + 1) + 5 * unknowns);
  lmdif1(evaluate, &residuals, rows, columns, x.data(), errors.data(), tolerance, pivots.data(),
         work.data(), static_cast<int>(work.size()));
  return x;
}

/// What the library would keep of it.
GemmTuning kind_of(GemmTuning tuning) {
  tuning.splits = std::min(tuning.splits, 2);
  return tuning;
}

double least_time(const Timings& timings) {
  return std::ranges::min(timings.trials, {}, &Trial::microseconds).microseconds;
}

/// Long products are timed more exactly, and take more of a model's time.
double importance(double microseconds) {
  constexpr double halfway = 100;
  return 1 + 3 * microseconds / (microseconds + halfway);
}

class Fitter {
 public:
  Fitter(std::span<const Timings> timings, const CostConstants& start)
      : timings_(timings), constants_(start), levels_(timings.size()) {
    for (std::size_t problem = 0; problem < timings.size(); ++problem) {
      shapes_.push_back(timings[problem].problem.shape());
      for (const Trial& trial : timings[problem].trials) {
        if (!suits(trial.tuning, shapes_.back())) continue;
        const auto kind = static_cast<std::size_t>(
            std::ranges::find(kinds_, kind_of(trial.tuning), &Candidate::tuning) - kinds_.begin());
        if (kind == kinds_.size()) kinds_.push_back({kind_of(trial.tuning)});
        // Only trials that come near the best need to be right.
        const double least = least_time(timings[problem]);
        const double weight = std::pow(least / trial.microseconds, 2) * importance(least);
        rows_.push_back({problem, kind, trial, weight});
      }
    }
  }

  /// What a problem's trials have in common counts for little, since only their order matters.
  void fit_constants() {
    constexpr double common_share = 0.8;
    // Keeps a constant that the timings say nothing of.
    constexpr double pull_to_start = 0.05;
    const auto start = std::bit_cast<ConstantArray>(constants_);
    const auto take = [&](std::span<const double> x) {
      ConstantArray numbers = start;
      for (std::size_t i = 0; i < x.size(); ++i) numbers.at(i) *= std::exp(x[i]);
      constants_ = std::bit_cast<CostConstants>(numbers);
    };
    const auto residuals = [&](std::span<const double> x) {
      take(x);
      Numbers errors = log_errors();
      for (std::size_t i = 0; i < rows_.size(); ++i)
        errors[i] = damped(errors[i] - common_share * levels_[rows_[i].problem]) * rows_[i].weight;
      for (const double change : x) errors.push_back(pull_to_start * change);
      return errors;
    };
    residuals(least_squares(start.size(), residuals));
  }

  void fit_corrections() {
    constexpr std::array pull_to_one{0.7, 0.15};
    for (std::size_t kind = 0; kind < kinds_.size(); ++kind) {
      std::vector<Row> own;
      std::ranges::copy_if(rows_, std::back_inserter(own),
                           [&](const Row& row) { return row.kind == kind; });
      const auto residuals = [&](std::span<const double> x) {
        kinds_[kind].step_correction = std::exp(x[0]);
        kinds_[kind].start_correction = std::exp(x[1]);
        Numbers errors{pull_to_one[0] * x[0], pull_to_one[1] * x[1]};
        for (const Row& row : own)
          errors.push_back(damped(log_error(row) - levels_[row.problem]) * row.weight);
        return errors;
      };
      residuals(least_squares(2, residuals));
    }
    log_errors();
  }

  void fit_what_is_left() {
    std::vector<Example> examples;
    examples.reserve(rows_.size());
    for (const Row& row : rows_) {
      examples.push_back({row.problem,
                          features_of(constants_, candidate_of(row.kind, row.trial.tuning),
                                      shapes_[row.problem], fitted_multiprocessors),
                          -log_error(row), row.weight * row.weight});
    }
    trees_ = fit_trees(std::move(examples));
    log_errors();
  }

  /// Adds candidates one by one, each time the one that most reduces the squared losses.
  [[nodiscard]] Model choose(std::size_t count) const {
    std::vector<std::vector<Outcome>> outcomes;
    outcomes.reserve(kinds_.size());
    for (std::size_t kind = 0; kind < kinds_.size(); ++kind) outcomes.push_back(outcomes_of(kind));
    add_untimed(outcomes);
    std::vector<Outcome> chosen(outcomes.at(0).size());
    Model model{constants_, {}, trees_};
    const auto add = [&](std::size_t kind) {
      model.candidates.push_back(kinds_[kind]);
      for (std::size_t i = 0; i < chosen.size(); ++i)
        chosen[i] = std::ranges::min(chosen[i], outcomes[kind][i], {}, &Outcome::estimate);
    };
    // Two suit any problem, on any device. The third is the largest tile that reads a staged input
    // without transposing it, which few of the timed problems have.
    for (const GemmTuning& always : {GemmTuning{64, 64, GemmSchedule::ping_pong, 1},
                                     {128, 128, GemmSchedule::cooperative, 1},
                                     {128, 256, GemmSchedule::cooperative, 2}}) {
      add(static_cast<std::size_t>(std::ranges::find(kinds_, always, &Candidate::tuning) -
                                   kinds_.begin()));
    }
    while (model.candidates.size() < count) {
      Numbers gains;
      for (const std::vector<Outcome>& own : outcomes) {
        double gain = 0;
        for (std::size_t i = 0; i < chosen.size(); ++i)
          gain += own[i].estimate < chosen[i].estimate ? chosen[i].loss - own[i].loss : 0;
        gains.push_back(gain);
      }
      const auto best = std::ranges::max_element(gains);
      if (*best <= 0) break;
      add(static_cast<std::size_t>(best - gains.begin()));
    }
    return model;
  }

 private:
  struct Row {
    std::size_t problem;
    std::size_t kind;
    Trial trial;
    double weight;
  };

  struct Outcome {
    double estimate = HUGE_VAL;
    double loss = 1;
  };

  /// Outliers count by their size, not its square.
  static double damped(double error) {
    constexpr double usual = 0.05;
    return error / std::sqrt(1 + std::abs(error) / usual);
  }

  [[nodiscard]] Candidate candidate_of(std::size_t kind, const GemmTuning& tuning) const {
    return {tuning, kinds_[kind].step_correction, kinds_[kind].start_correction};
  }

  [[nodiscard]] double estimate(std::size_t kind, const GemmTuning& tuning,
                                const GemmShape& shape) const {
    const Candidate candidate = candidate_of(kind, tuning);
    return trees_.empty()
               ? estimated_microseconds(constants_, candidate, shape, fitted_multiprocessors)
               : corrected_microseconds({shape.operand_bits, constants_, {}, trees_}, candidate,
                                        shape, fitted_multiprocessors);
  }

  [[nodiscard]] double log_error(const Row& row) const {
    return std::log(estimate(row.kind, row.trial.tuning, shapes_[row.problem]) /
                    row.trial.microseconds);
  }

  /// Also sets the levels.
  Numbers log_errors() {
    Numbers errors;
    Numbers weights(levels_.size());
    std::ranges::fill(levels_, 0);
    for (const Row& row : rows_) {
      errors.push_back(log_error(row));
      levels_[row.problem] += errors.back() * row.weight * row.weight;
      weights[row.problem] += row.weight * row.weight;
    }
    std::ranges::transform(levels_, weights, levels_.begin(), std::divides());
    return errors;
  }

  static double loss_of(double log_ratio) {
    // Makes a small loss on many problems count too.
    constexpr double linear_part = 0.1;
    return log_ratio * (log_ratio + linear_part);
  }

  /// The timed problems are too few to show every gap among the candidates, so the model alone
  /// judges many more, which together count as much.
  void add_untimed(std::vector<std::vector<Outcome>>& outcomes) const {
    constexpr int count = 5000;
    const double weight = static_cast<double>(timings_.size()) / count;
    for (const Problem& problem : draw_problems(0, count, false)) {
      const GemmShape shape = problem.shape();
      Numbers estimates;
      for (std::size_t kind = 0; kind < kinds_.size(); ++kind) {
        const auto tuning = tuning_for(kinds_[kind], shape, fitted_multiprocessors);
        estimates.push_back(tuning && suits(*tuning, shape) ? estimate(kind, *tuning, shape)
                                                            : HUGE_VAL);
      }
      const double least = std::ranges::min(estimates);
      for (std::size_t kind = 0; kind < kinds_.size(); ++kind)
        outcomes[kind].push_back(
            {estimates[kind], weight * loss_of(std::log(estimates[kind] / least))});
    }
  }

  /// Of choosing it for each problem. Where it was not timed, the model is taken at less than its
  /// word.
  [[nodiscard]] std::vector<Outcome> outcomes_of(std::size_t kind) const {
    constexpr double doubt = 0.03;
    std::vector<Outcome> outcomes(timings_.size());
    for (std::size_t problem = 0; problem < timings_.size(); ++problem) {
      const auto tuning = tuning_for(kinds_[kind], shapes_[problem], fitted_multiprocessors);
      if (!tuning || !suits(*tuning, shapes_[problem])) continue;
      const double estimated = estimate(kind, *tuning, shapes_[problem]);
      const std::vector<Trial>& trials = timings_[problem].trials;
      const auto trial = std::ranges::find(trials, *tuning, &Trial::tuning);
      const double least = least_time(timings_[problem]);
      const double lost =
          trial != trials.end()
              ? std::log(trial->microseconds / least)
              : std::max(std::log(estimated / least) - levels_[problem], 0.0) + doubt;
      outcomes[problem] = {estimated, importance(least) * loss_of(lost)};
    }
    return outcomes;
  }

  std::span<const Timings> timings_;
  std::vector<GemmShape> shapes_;
  CostConstants constants_;
  std::vector<Candidate> kinds_;
  std::vector<Row> rows_;
  std::vector<CorrectionTree> trees_;
  /// Each problem's mean error.
  Numbers levels_;
};

}  // namespace

Model fit_model(std::span<const Timings> timings, const CostConstants& start, std::size_t count) {
  Fitter fitter(timings, start);
  for (int pass = 0; pass < 2; ++pass) {
    fitter.fit_constants();
    fitter.fit_corrections();
  }
  fitter.fit_what_is_left();
  return fitter.choose(count);
}

std::vector<double> shares_of_best(const Model& model, std::span<const Timings> timings) {
  Numbers shares;
  for (const Timings& one : timings) {
    double least = HUGE_VAL;
    double preferred = HUGE_VAL;
    for (const Trial& trial : one.trials) {
      const auto found =
          std::ranges::find(model.candidates, kind_of(trial.tuning), &Candidate::tuning);
      if (found == model.candidates.end() || !suits(trial.tuning, one.problem.shape())) continue;
      const double estimated =
          corrected_microseconds({bit_width(bf16), model.constants, {}, model.trees},
                                 {trial.tuning, found->step_correction, found->start_correction},
                                 one.problem.shape(), fitted_multiprocessors);
      if (estimated < least) preferred = trial.microseconds;
      least = std::min(least, estimated);
    }
    shares.push_back(least_time(one) / preferred);
  }
  return shares;
}

}  // namespace lanewise::bench
