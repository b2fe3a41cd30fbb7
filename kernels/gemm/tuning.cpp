#include "gemm/tuning.hpp"

#include "gemm/cost.hpp"
#include "support/argument_list.hpp"

#include <lanewise/layout/int_tuple.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::gemm {
namespace {

using enum GemmSchedule;

/// For the tensor cores that have no fit.
constexpr auto nominal_candidates = std::to_array<Candidate>({
    {{128, 256, tensor_memory, 2}},
    {{128, 192, tensor_memory, 2}},
    {{128, 128, tensor_memory, 2}},
    {{128, 64, tensor_memory, 2}},
    {{128, 256, tensor_memory, 1}},
    {{128, 128, tensor_memory, 1}},
    {{128, 64, tensor_memory, 1}},
    {{128, 32, tensor_memory, 1}},
    {{128, 128, portable, 1}},
    {{128, 256, portable, 1}},
    {{64, 128, portable, 1}},
    {{64, 64, portable, 1}},
    {{16, 64, portable, 1}},
});

bool splits_k(const GemmTuning& tuning) { return tuning.schedule == split_k || tuning.splits > 1; }

bool is_power_of_two_within(int number, int least, int most) {
  return number >= least && number <= most && std::has_single_bit(static_cast<unsigned>(number));
}

/// Where N is contiguous, what each TMA load fills must be whole panels of shared memory.
bool fills_panels(const GemmTuning& tuning, const GemmShape& shape) {
  const int panel = shape.b.axis == 0 ? std::max(16, std::gcd(own_b_rows(tuning), 64)) : 16;
  return tuning.tile_n > 0 && tuning.tile_n % (panel * (is_pair(tuning) ? 2 : shape.b_count)) == 0;
}

bool is_allowed_on_hopper(const GemmTuning& tuning, const GemmShape& shape) {
  const bool splits = tuning.schedule == split_k;
  // For each warpgroup.
  const int rows = tuning.schedule == cooperative ? mma_m(tuning) / 2 : mma_m(tuning);
  const int widest = rows == 64 || splits ? 256 : 192;
  // Each block's part of A must be whole groups of 8 rows.
  const int step = tuning.swapped && tuning.cluster_axis == 0 ? 8 : 16;
  if ((rows != 64 && rows != 128) || mma_m(tuning) % 64 != 0 || mma_n(tuning) < step ||
      mma_n(tuning) > widest || mma_n(tuning) % step != 0 || !fills_panels(tuning, shape)) {
    return false;
  }
  if (tuning.swapped && shape.b_count == 2 && (splits || rows != 128)) return false;
  return tuning.cluster >= 1 && tuning.cluster <= (splits ? 8 : 2) &&
         (tuning.cluster_axis == 0 || (tuning.cluster_axis == 1 && !splits)) &&
         (!splits || SplitBudget(tuning, shape.method, shape.b_count).stages >= 2);
}

bool is_allowed(const GemmTuning& tuning, const GemmShape& shape) {
  if (static_cast<std::size_t>(tuning.schedule) >= schedule_rows.size()) return false;
  const bool may_split =
      (tuning.schedule == split_k || tuning.schedule == cooperative) && shape.b_count == 1;
  if (tuning.splits < 1 || tuning.splits > (may_split ? most_splits : 1)) return false;
  if (row_of(tuning.schedule).cores == TensorCores::wgmma)
    return is_allowed_on_hopper(tuning, shape);
  if (tuning.swapped || tuning.cluster_axis != 0) return false;
  if (tuning.schedule == portable) {
    return is_power_of_two_within(tuning.tile_m, 16, 128) &&
           is_power_of_two_within(tuning.tile_n, 64, 256) && tuning.cluster == 1;
  }
  return tuning.tile_m == 128 && tuning.tile_n <= 256 && fills_panels(tuning, shape) &&
         is_power_of_two_within(tuning.cluster, 1, 2);
}

/// Has `use` take each that suits the shape.
void for_each_candidate(const GemmShape& shape, const auto& use) {
  const auto offer = [&](const Candidate& candidate) {
    if (suits(candidate.tuning, shape)) use(candidate);
  };
  if (shape.cores != TensorCores::wgmma)
    return void(std::ranges::for_each(nominal_candidates, offer));
  std::ranges::for_each(fit_for(shape.operand_bits).candidates, offer);
  for (const GemmTuning& tuning : tunings_for_method(shape.method)) offer({tuning});
}

/// Has `use` take the estimate and the tuning of each candidate that suits the shape, unless the
/// formulas put it more than `margin` times above the best.
void weigh_candidates(const GemmShape& shape, int multiprocessors, double margin, const auto& use) {
  const CostFit& fit = fit_for(shape.operand_bits);
  auto& weighed = emptied_list<std::pair<double, Candidate>, GemmShape>();
  weighed.reserve(fit.candidates.size());
  double least = HUGE_VAL;
  for_each_candidate(shape, [&](Candidate candidate) {
    const std::optional<GemmTuning> tuning = tuning_for(candidate, shape, multiprocessors);
    if (!tuning) return;
    candidate.tuning = *tuning;
    const double cost = estimated_microseconds(fit.constants, candidate, shape, multiprocessors);
    weighed.emplace_back(cost, candidate);
    least = std::min(least, cost);
  });
  // The corrections were fitted to plain products.
  const bool corrects = shape.cores == TensorCores::wgmma &&
                        shape.method == Method{shape.method.has_integers} &&
                        shape.quantized_block == 0;
  for (const auto& [cost, candidate] : weighed) {
    if (cost > least * margin) continue;
    use(corrects ? corrected_microseconds(fit, candidate, shape, multiprocessors) : cost,
        candidate.tuning);
  }
}

}  // namespace

bool suits(const GemmTuning& tuning, const GemmShape& shape) {
  if (row_of(tuning.schedule).cores != shape.cores || tuning.cluster > shape.cluster_blocks ||
      (shape.batch_invariant && splits_k(tuning)) || !is_allowed(tuning, shape) ||
      !suits_method(tuning, shape)) {
    return false;
  }
  // An epilogue that both reads and writes further matrices needs many registers.
  const bool is_crowded = shape.has_further_outputs && shape.bytes_per_element > 0;
  if (shape.cores != TensorCores::wgmma)
    return !is_crowded ||
           tuning.tile_m * tuning.tile_n <= (tuning.schedule == portable ? 64 : 128) * 128;
  if (is_crowded && accumulator_registers(tuning) > (tuning.schedule == ping_pong ? 64 : 96))
    return tuning.schedule == cooperative && !tuning.swapped && tuning.tile_m == 128 &&
           tuning.tile_n == 256 && tuning.splits == 1 && shape.b_count == 1 &&
           shape.stores_by_tma && holds_matrices(tuning, shape);
  // Its panels would be 16 bytes wide.
  if (shape.a.axis == 0 && tuning.tile_m % 16 != 0) return false;
  // The epilogue is the second kernel's. With many narrow panels, the loader would spill.
  if (tuning.splits > 1) return shape.b.axis == 1 || tuning.tile_n % 32 == 0;
  // A swapped tile would read a matrix of the epilogue's one element at a time.
  if (tuning.swapped && unstaged_bytes(tuning, shape) > 0 && accumulator_registers(tuning) > 64)
    return false;
  // Large tiles spill with heavy epilogues.
  const bool has_both_inputs = unstaged_bytes(tuning, shape) > 0 && shape.bytes_per_column > 0;
  const bool can_read =
      shape.bytes_per_element == 0 || accumulator_registers(tuning) < tile_registers;
  const bool is_light = shape.stores_by_tma && can_read && holds_matrices(tuning, shape) &&
                        (!has_both_inputs || tuning.tile_n <= 192);
  return is_light || accumulator_registers(tuning) <= 96;
}

std::int64_t block_count(const GemmTuning& tuning, const GemmShape& shape) {
  const auto tiles = [&](int axis, std::int64_t extent, std::int64_t tile) {
    const bool spread = tuning.schedule != split_k && tuning.cluster_axis == axis;
    return ceil_div(extent, spread ? tile * tuning.cluster : tile);
  };
  const std::int64_t down = shape.method.groups_rows()
                                ? tiles(0, most_row_tiles(tuning, shape), 1)
                                : shape.batches * tiles(0, shape.m, tuning.tile_m);
  return down * tiles(1, shape.n, tuning.tile_n / shape.b_count) * tuning.cluster * tuning.splits;
}

std::vector<GemmTuning> candidate_tunings(const GemmShape& shape, int multiprocessors) {
  std::multimap<double, GemmTuning> by_cost;
  weigh_candidates(shape, multiprocessors, HUGE_VAL,
                   [&](double cost, const GemmTuning& tuning) { by_cost.emplace(cost, tuning); });
  std::vector<GemmTuning> tunings;
  tunings.reserve(by_cost.size());
  for (const auto& [cost, tuning] : by_cost) tunings.push_back(tuning);
  return tunings;
}

std::vector<GemmTuning> tunings_for_any_extents(const GemmShape& shape) {
  std::vector<GemmTuning> tunings;
  for_each_candidate(shape,
                     [&](const Candidate& candidate) { tunings.push_back(candidate.tuning); });
  return tunings;
}

GemmTuning choose_tuning(const GemmShape& shape, int multiprocessors) {
  // Weighing every candidate takes as long as twenty launches, so each thread remembers some
  // answers. Each place has several, or two shapes of one loop could keep displacing each other.
  struct Answer {
    GemmShape shape;
    int multiprocessors;
    GemmTuning tuning;
  };
  thread_local std::array<std::array<Answer, 4>, 127> places{};
  const auto mixed = static_cast<std::size_t>(shape.m * 31 + shape.n * 17 + shape.k);
  auto& answers = places.at(mixed % places.size());
  for (const Answer& answer : answers) {
    if (answer.shape == shape && answer.multiprocessors == multiprocessors) return answer.tuning;
  }
  std::shift_right(answers.begin(), answers.end(), 1);
  Answer& answer = answers[0] = {shape, multiprocessors, {}};
  double least = HUGE_VAL;
  // A correction is seldom as large.
  constexpr double margin = 1.2;
  weigh_candidates(shape, multiprocessors, margin, [&](double cost, const GemmTuning& tuning) {
    if (cost < least) answer.tuning = tuning;
    least = std::min(least, cost);
  });
  return answer.tuning;
}

void check_tuning(const Checks& checks, const GemmTuning& tuning, const GemmShape& shape,
                  Target target) {
  if (!is_allowed(tuning, shape)) {
    checks.refuse("the tuning '{}' is outside what GemmTuning allows{}", to_string(tuning),
                  shape.b_count == 1  ? ""
                  : shape.b.axis == 0 ? " for weights contiguous along N"
                                      : " for two weights");
  }
  if (const std::string_view why = conflict_with_method(tuning, shape); !why.empty())
    checks.refuse("the tuning '{}' does not suit this product: {}", to_string(tuning), why);
  if (shape.batch_invariant && splits_k(tuning))
    checks.refuse("the tuning '{}' splits K, so it is not batch-invariant", to_string(tuning));
  if (tuning.schedule == tensor_memory && has_tensor_memory(target) && shape.method.has_integers &&
      best_tensor_cores(target, i8) != TensorCores::tcgen05)
    checks.refuse("on {}, only the portable kernel multiplies integers", to_string(target));
  if (tuning.schedule != portable && row_of(tuning.schedule).cores != best_tensor_cores(target)) {
    checks.refuse("the tuning '{}' needs {}, not {}", to_string(tuning),
                  tuning.schedule == tensor_memory ? "sm_100a or sm_103a" : "sm_90a",
                  to_string(target));
  }
}

}  // namespace kernels::gemm

std::string to_string(const GemmTuning& tuning) { return support::tuning_text(tuning); }

}  // namespace lanewise::inline LANEWISE_ABI
