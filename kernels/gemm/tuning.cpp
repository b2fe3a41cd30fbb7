#include "gemm/tuning.hpp"

#include "gemm/cost.hpp"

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

constexpr auto candidates = std::to_array<Candidate>({
    {{128, 256, cooperative, 2, 0}, 0.969},
    {{256, 128, cooperative, 2, 1}, 0.955},
    {{256, 160, cooperative, 2, 1}, 0.995},
    {{256, 192, cooperative, 2, 0}, 0.983},
    {{256, 192, cooperative, 2, 1}, 0.965},
    {{128, 224, cooperative, 2, 0}, 0.975},
    {{128, 192, cooperative, 2, 0}, 0.979},
    {{128, 160, cooperative, 2, 0}, 0.994},
    {{128, 64, cooperative, 2, 0}, 0.975},
    {{128, 192, ping_pong, 2, 0}, 0.979},
    {{128, 192, ping_pong, 2, 1}, 0.983},
    {{128, 160, ping_pong, 2, 1}, 1.01},
    {{128, 128, ping_pong, 2, 0}, 1.025},
    {{128, 128, ping_pong, 2, 1}, 0.971},
    {{64, 192, ping_pong, 2, 0}, 0.912},
    {{64, 128, ping_pong, 2, 0}, 0.923},
    {{64, 128, ping_pong, 2, 1}, 0.864},
    {{64, 112, ping_pong, 1, 0}, 0.965},
    {{64, 64, ping_pong, 2, 1}, 0.894},
    {{64, 64, ping_pong, 1, 0}, 0.941},
    {{64, 32, ping_pong, 1, 0}, 1.044},
    {{128, 128, split_k, 2, 0}, 1.117},
    {{128, 128, split_k, 4, 0}, 1.056},
    {{128, 64, split_k, 4, 0}, 1.016},
    {{64, 128, split_k, 2, 0}, 1.103},
    {{64, 128, split_k, 4, 0}, 1.073},
    {{64, 128, split_k, 8, 0}, 1.027},
    {{64, 64, split_k, 2, 0}, 1.042},
    {{64, 64, split_k, 8, 0}, 0.989},
    {{64, 16, split_k, 2, 0}, 1.045},
    {{128, 256, tensor_memory, 2}, 1},
    {{128, 192, tensor_memory, 2}, 1},
    {{128, 128, tensor_memory, 2}, 1},
    {{128, 64, tensor_memory, 2}, 1},
    {{128, 256, tensor_memory, 1}, 1},
    {{128, 128, tensor_memory, 1}, 1},
    {{128, 64, tensor_memory, 1}, 1},
    {{128, 32, tensor_memory, 1}, 1},
    {{128, 128, portable, 1}, 1},
    {{128, 256, portable, 1}, 1},
    {{64, 128, portable, 1}, 1},
    {{64, 64, portable, 1}, 1},
    {{16, 64, portable, 1}, 1},
});

bool is_power_of_two_within(int number, int least, int most) {
  return number >= least && number <= most && std::has_single_bit(static_cast<unsigned>(number));
}

/// Where N is contiguous, what each TMA load fills must be whole panels of shared memory.
bool fills_panels(const GemmTuning& tuning, const GemmShape& shape) {
  const int panel = shape.b.axis == 0 ? std::max(16, std::gcd(own_b_rows(tuning), 64)) : 16;
  return tuning.tile_n > 0 && tuning.tile_n % (panel * (is_pair(tuning) ? 2 : shape.b_count)) == 0;
}

bool is_allowed(const GemmTuning& tuning, const GemmShape& shape) {
  if (static_cast<std::size_t>(tuning.schedule) >= schedule_rows.size()) return false;
  if (tuning.schedule == portable) {
    return is_power_of_two_within(tuning.tile_m, 16, 128) &&
           is_power_of_two_within(tuning.tile_n, 64, 256) && tuning.cluster == 1 &&
           tuning.cluster_axis == 0;
  }
  if (tuning.schedule == tensor_memory) {
    return tuning.tile_m == 128 && tuning.tile_n <= 256 && fills_panels(tuning, shape) &&
           is_power_of_two_within(tuning.cluster, 1, 2) && tuning.cluster_axis == 0;
  }
  const bool splits = tuning.schedule == split_k;
  const int rows = tuning.schedule == cooperative ? tuning.tile_m / 2 : tuning.tile_m;
  const int widest = rows == 64 ? 256 : splits ? 128 : 192;
  return (rows == 64 || rows == 128) && tuning.tile_m % 64 == 0 && tuning.tile_n <= widest &&
         fills_panels(tuning, shape) && tuning.cluster >= (splits ? 2 : 1) &&
         tuning.cluster <= (splits ? 8 : 2) &&
         (!splits || tuning.tile_n / shape.b_count % (8 * tuning.cluster) == 0) &&
         (tuning.cluster_axis == 0 || (tuning.cluster_axis == 1 && !splits));
}

/// Leaves out the large tiles where they would spill.
bool suits(const GemmTuning& tuning, const GemmShape& shape) {
  if (row_of(tuning.schedule).cores != shape.cores || tuning.cluster > shape.cluster_blocks)
    return false;
  if (shape.batch_invariant && tuning.schedule == split_k) return false;
  if (shape.cores != TensorCores::wgmma) return is_allowed(tuning, shape);
  const bool has_both_inputs = shape.bytes_per_element > 0 && shape.bytes_per_column > 0;
  const bool is_light = shape.stores_by_tma && holds_matrices(tuning, shape) &&
                        (!has_both_inputs || tuning.tile_n <= 192);
  return is_allowed(tuning, shape) && (is_light || accumulator_registers(tuning) <= 96);
}

}  // namespace

std::int64_t block_count(const GemmTuning& tuning, const GemmShape& shape) {
  const auto tiles = [&](int axis, std::int64_t extent, std::int64_t tile) {
    const bool spread = tuning.schedule != split_k && tuning.cluster_axis == axis;
    return ceil_div(extent, spread ? tile * tuning.cluster : tile);
  };
  return shape.batches * tiles(0, shape.m, tuning.tile_m) *
         tiles(1, shape.n, tuning.tile_n / shape.b_count) * tuning.cluster;
}

std::vector<GemmTuning> candidate_tunings(const GemmShape& shape, int multiprocessors) {
  std::multimap<double, GemmTuning> by_cost;
  for (const Candidate& candidate : candidates) {
    if (suits(candidate.tuning, shape))
      by_cost.emplace(estimated_microseconds(candidate, shape, multiprocessors), candidate.tuning);
  }
  std::vector<GemmTuning> tunings;
  tunings.reserve(by_cost.size());
  for (const auto& [cost, tuning] : by_cost) tunings.push_back(tuning);
  return tunings;
}

GemmTuning choose_tuning(const GemmShape& shape, int multiprocessors) {
  // Weighing every candidate takes as long as a launch, so each thread remembers some answers.
  struct Answer {
    GemmShape shape;
    int multiprocessors;
    GemmTuning tuning;
  };
  thread_local std::array<Answer, 251> answers{};
  const auto mixed = static_cast<std::size_t>(shape.m * 31 + shape.n * 17 + shape.k);
  Answer& answer = answers.at(mixed % answers.size());
  if (answer.shape == shape && answer.multiprocessors == multiprocessors) return answer.tuning;
  const auto cost = [&](const Candidate& candidate) {
    return suits(candidate.tuning, shape)
               ? estimated_microseconds(candidate, shape, multiprocessors)
               : HUGE_VAL;
  };
  std::array<double, candidates.size()> costs{};
  std::ranges::transform(candidates, costs.begin(), cost);
  const auto best = static_cast<std::size_t>(std::ranges::min_element(costs) - costs.begin());
  answer = {shape, multiprocessors, candidates.at(best).tuning};
  return answer.tuning;
}

void check_tuning(const Checks& checks, const GemmTuning& tuning, const GemmShape& shape,
                  Target target) {
  if (!is_allowed(tuning, shape)) {
    checks.refuse("the tuning '{}' is outside what GemmTuning allows{}", to_string(tuning),
                  shape.b_count > 1 && shape.b.axis == 0 ? " for weights contiguous along N" : "");
  }
  if (shape.batch_invariant && tuning.schedule == split_k)
    checks.refuse("the tuning '{}' splits K, so it is not batch-invariant", to_string(tuning));
  if (tuning.schedule != portable && row_of(tuning.schedule).cores != best_tensor_cores(target)) {
    checks.refuse("the tuning '{}' needs {}, not {}", to_string(tuning),
                  tuning.schedule == tensor_memory ? "sm_100a or sm_103a" : "sm_90a",
                  to_string(target));
  }
}

}  // namespace kernels::gemm

std::string to_string(const GemmTuning& tuning) { return support::tuning_text(tuning); }

}  // namespace lanewise::inline LANEWISE_ABI
