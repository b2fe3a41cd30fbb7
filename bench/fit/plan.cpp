#include "plan.hpp"

#include "../seeded.hpp"

#include <algorithm>
#include <map>

namespace lanewise::bench {
namespace {

using namespace kernels::gemm;
using enum GemmSchedule;

/// Those whose tensor cores' second operand has `width` rows.
void add_tunings(std::vector<GemmTuning>& all, int width, bool swapped) {
  const auto add = [&](int height, GemmSchedule schedule, int cluster, int axis, int splits) {
    all.push_back({swapped ? width : height, swapped ? height : width, schedule, cluster, axis,
                   swapped, splits});
  };
  for (const auto& [cluster, axis] : {std::pair{1, 0}, {2, 0}, {2, 1}}) {
    for (const int height : {128, 256}) {
      add(height, cooperative, cluster, axis, 1);
      if (width % 16 == 0 && width >= 96) add(height, cooperative, cluster, axis, 2);
    }
    if (width % 16 == 0) add(64, ping_pong, cluster, axis, 1);
    if (width % 32 == 0) add(128, ping_pong, cluster, axis, 1);
  }
  for (const int cluster : {1, 2, 3, 4, 8}) {
    if (width % 16 == 0 || (cluster > 1 && cluster < 8)) add(128, split_k, cluster, 0, 1);
    if (width % 32 != 0 && width > 48) continue;
    add(64, split_k, cluster, 0, 1);
    if (swapped || cluster == 3 || cluster == 8) continue;
    for (const int height : {64, 128}) add(height, split_k, cluster, 0, 2);
  }
}

/// All that is worth trying. `suits` leaves out those that the kernels do not take.
std::vector<GemmTuning> every_tuning() {
  std::vector<GemmTuning> all;
  for (int width = 16; width <= 256; width += 16) add_tunings(all, width, false);
  for (int width = 16; width <= 256; width += 8) add_tunings(all, width, true);
  return all;
}

/// Tokens by a weight. Its sides are drawn, so these are not the benchmark's layers.
Problem layer(Seeded& random) {
  const std::int64_t hidden = 128 * random.log_uniform(6, 64);
  const std::int64_t wide = 128 * random.uniform(hidden / 64, hidden / 24);
  const std::int64_t m =
      random.uniform(0, 2) == 0 ? random.log_uniform(1, 128) : random.log_uniform(64, 6000);
  const auto product = random.uniform(0, 3);
  const std::int64_t projected = 128 * random.uniform(hidden / 128, hidden / 48);
  return {.m = m,
          .n = product == 3   ? wide
               : product == 0 ? projected
                              : hidden,
          .k = product == 2 ? wide : hidden,
          .gated = product == 3};
}

Problem any_problem(Seeded& random) {
  const auto eights = [&](std::int64_t least, std::int64_t most) {
    return 8 * random.log_uniform(least / 8, most / 8);
  };
  const auto transposed = [&](Problem problem) {
    problem.transposes_a = random.uniform(0, 1) == 1;
    problem.transposes_w = random.uniform(0, 1) == 1;
    return problem;
  };
  switch (random.uniform(0, 19)) {
    case 0:
    case 1:
    case 2:
    case 10:
      return transposed({.m = eights(16, 16384), .n = eights(16, 16384), .k = eights(16, 16384)});
    case 3:
    case 4:
      return transposed(
          {.m = eights(1024, 16384), .n = eights(1024, 16384), .k = eights(256, 8192)});
    case 5:
    case 6:
    case 11: {
      const bool is_gradient = random.uniform(0, 1) == 1;
      return {1,     eights(32, 2048), eights(32, 2048), eights(8192, 262144),
              false, is_gradient,      is_gradient};
    }
    case 7:
      return {random.log_uniform(16, 1024), random.log_uniform(16, 512),
              random.log_uniform(16, 512), eights(16, 512)};
    case 8: {
      const auto kind = random.uniform(0, 3);
      return {.m = 256 * random.log_uniform(4, 64),
              .n = 256 * random.log_uniform(4, 64),
              .k = 256 * random.log_uniform(1, 32),
              .gated = kind == 0,
              .adds_bias = kind == 1,
              .adds_c = kind == 1};
    }
    case 9: {
      Problem problem = layer(random);
      problem.gated = false;
      problem.adds_bias = random.uniform(0, 1) == 1;
      problem.adds_c = !problem.adds_bias || random.uniform(0, 1) == 1;
      return problem;
    }
    default:
      return layer(random);
  }
}

/// From the likely fastest.
std::vector<GemmTuning> ranked(const std::vector<GemmTuning>& tunings, const GemmShape& shape) {
  std::multimap<double, GemmTuning> by_cost;
  for (const GemmTuning& kind : tunings) {
    if (!suits(kind, shape)) continue;
    if (const auto tuning = tuning_for({kind}, shape, fitted_multiprocessors)) {
      by_cost.emplace(estimated_microseconds(fit_for(shape.operand_bits).constants, {*tuning},
                                             shape, fitted_multiprocessors),
                      *tuning);
    }
  }
  std::vector<GemmTuning> sorted;
  for (const auto& [cost, tuning] : by_cost) sorted.push_back(tuning);
  return sorted;
}

}  // namespace

std::vector<Problem> draw_problems(std::uint32_t seed, int count, bool large) {
  constexpr std::int64_t billion = 1'000'000'000;
  const std::int64_t least_products = large ? 30 * billion : 0;
  const std::int64_t most_products = (large ? 700 : 200) * billion;
  Seeded random(seed);
  std::vector<Problem> problems;
  while (std::ssize(problems) < count) {
    const Problem p = any_problem(random);
    const std::int64_t products = p.batches * p.m * p.n * p.k * (p.gated ? 2 : 1);
    if (products >= least_products && products <= most_products) problems.push_back(p);
  }
  return problems;
}

std::vector<Timings> plan_sweep(const std::vector<Problem>& problems, int explored) {
  constexpr std::size_t own_choices = 5;
  const std::vector<GemmTuning> tunings = every_tuning();
  Seeded random(0);
  std::vector<Timings> plan;
  for (const Problem& problem : problems) {
    const GemmShape shape = problem.shape();
    std::vector<GemmTuning> chosen = candidate_tunings(shape, fitted_multiprocessors);
    chosen.resize(std::min(chosen.size(), own_choices));
    const std::size_t wanted = chosen.size() + static_cast<std::size_t>(explored);
    const bool is_plain = problem == Problem{1, problem.m, problem.n, problem.k, problem.gated};
    for (const GemmTuning& tuning : ranked(tunings, shape)) {
      if (chosen.size() == wanted) break;
      // Each kind of problem has kernels of its own, so the rarer kinds try fewer widths.
      if (!is_plain && mma_n(tuning) % 32 != 0 && mma_n(tuning) != 16) continue;
      // The later ones are thinned out, to show the model where it is wrong.
      if (2 * chosen.size() > wanted + own_choices && random.uniform(0, 3) > 0) continue;
      if (std::ranges::find(chosen, tuning) == chosen.end()) chosen.push_back(tuning);
    }
    Timings& timings = plan.emplace_back(Timings{problem, {}});
    for (const GemmTuning& tuning : chosen) timings.trials.push_back({tuning});
  }
  return plan;
}

}  // namespace lanewise::bench
