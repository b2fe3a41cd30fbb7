// What narrow types, scales, packed weights and groups ask of a tuning.

#include "gemm/tuning.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

using enum GemmSchedule;

/// The N of one of a promoting loop's products.
int promoted_width(const GemmTuning& tuning) {
  const bool is_tall = accumulator_registers(tuning) > mma_n(tuning) / 2;
  return mma_n(tuning) / (promotes_halves(tuning) && !is_tall ? 2 : 1);
}

/// What a thread holds of the scales along that N.
int scale_registers(const GemmTuning& tuning, const GemmShape& shape) {
  const int shared_by = shape.method.scaled_rows.at(tuning.swapped ? 0 : 1);
  if (shared_by == 0) return 0;
  const int run = scaled_run(shared_by, mma_n(tuning) / (tuning.swapped ? 1 : shape.b_count));
  return run == 1 ? promoted_width(tuning) / 4 : 2 * promoted_width(tuning) / run;
}

std::string_view conflict_with_groups(const GemmTuning& tuning, const Method& method) {
  if (tuning.schedule == split_k || tuning.splits > 1) return "groups do not split K";
  if (is_pair(tuning)) return "a pair's tiles could be in two groups";
  if (tuning.swapped) return "groups' tiles are not swapped";
  if (method.grouping == Grouping::gathered_rows &&
      (tuning.tile_m > 128 || (tuning.cluster > 1 && tuning.cluster_axis == 1) ||
       (tuning.schedule == portable && tuning.tile_m < 64 && tuning.tile_n > 64)))
    return "a block gathers up to 128 rows of its own, and one for every 8 threads";
  if (method.grouping == Grouping::depth && tuning.schedule != portable &&
      (tuning.schedule != cooperative || tuning.tile_n % 128 != 0))
    return "groups along K need cooperative tiles of 128 or 256";
  return "";
}

std::string_view conflict_on_hopper(const GemmTuning& tuning, const GemmShape& shape) {
  const Method& method = shape.method;
  const int width = method.promotes ? promoted_width(tuning) : mma_n(tuning);
  if (!kit::has_wgmma_width(method.has_integers ? i8 : e4m3, width))
    return "the tensor cores have no such width for this type";
  if (accumulator_registers(tuning) + loop_registers(tuning, method) > tile_registers)
    return "its sums leave no registers for promoting or unpacking";
  if (method.packing && !tuning.swapped) return "packed weights need a swapped tile";
  if (shape.has_narrow_output && shape.quantized_block == 0 && tuning.swapped &&
      tuning.schedule != split_k)
    return "a swapped tile's output has 16 bits or more";
  if (shape.is_exact && tuning.splits > 1) return "its splits are added in f32";
  return "";
}

}  // namespace

std::string_view conflict_with_method(const GemmTuning& tuning, const GemmShape& shape) {
  const Method& method = shape.method;
  if (method.grouping != Grouping::none) {
    if (const std::string_view why = conflict_with_groups(tuning, method); !why.empty()) return why;
  }
  if (method.micro_scale &&
      (tuning.schedule != tensor_memory || tuning.tile_n != 128 || tuning.cluster != 1))
    return "MX and NVFP4 scales need tensor_memory tiles of 128x128, with no cluster";
  if (tuning.schedule == tensor_memory)
    return method.needs_registers() ? "these scales, weights or groups need the portable kernel"
                                    : "";
  if (tuning.schedule != portable) return conflict_on_hopper(tuning, shape);
  return (method.packing || method.has_block_scales()) &&
                 (tuning.tile_m > 64 || tuning.tile_n > 128)
             ? "with block scales or packed weights, a portable tile is at most 64x128"
             : "";
}

bool suits_method(const GemmTuning& tuning, const GemmShape& shape) {
  if (!conflict_with_method(tuning, shape).empty()) return false;
  if (shape.cores != TensorCores::wgmma)
    return !shape.method.copies_operands() ||
           tuning.tile_n <= (shape.method.has_block_scales() ? 128 / shape.b_count : 128);
  // Beside packed weights A has stages of twice the size, and taller tiles leave room for too few.
  if (!shape.method.promotes)
    return !shape.method.packing || (tuning.tile_m <= 192 && tuning.schedule != ping_pong);
  // Nine warps have 168 registers each.
  const int room = tuning.schedule == split_k && mma_m(tuning) > 64 ? 128 : tile_registers;
  // Alone, a warpgroup would leave the tensor cores idle while it promotes.
  return (tuning.schedule != ping_pong || accumulator_registers(tuning) <= 32) &&
         accumulator_registers(tuning) + loop_registers(tuning, shape.method) +
                 scale_registers(tuning, shape) <=
             room + (scale_registers(tuning, shape) <= 2 ? 2 : 0);
}

std::span<const GemmTuning> tunings_for_method(const Method& method) {
  static constexpr auto promoting = std::to_array<GemmTuning>({
      {128, 128, cooperative, 2, 0},
      {128, 128, cooperative, 2, 1},
      {128, 256, cooperative, 2, 1},
      {256, 128, cooperative, 1, 0},
      {256, 128, cooperative, 2, 0},
      {256, 128, cooperative, 2, 1},
      {128, 64, cooperative, 1, 0},
      {128, 64, cooperative, 2, 1},
  });
  static const std::vector<GemmTuning> unpacking = [] {
    std::vector<GemmTuning> all{{128, 128, cooperative, 1, 0, true},
                                {128, 256, cooperative, 1, 0, true},
                                {128, 256, cooperative, 2, 1, true}};
    for (int cluster = 1; cluster <= 4; ++cluster) {
      all.push_back({8, 64, split_k, cluster, 0, true});
      for (const int rows : {8, 16, 32, 64}) all.push_back({rows, 128, split_k, cluster, 0, true});
    }
    return all;
  }();
  static constexpr auto grouped = std::to_array<GemmTuning>({
      {64, 256, ping_pong, 1, 0},
      {128, 128, ping_pong, 1, 0},
      {128, 192, ping_pong, 1, 0},
      {128, 192, cooperative, 1, 0},
      {128, 256, cooperative, 2, 1},
      {256, 128, cooperative, 2, 1},
  });
  if (method.packing) return unpacking;
  if (method.promotes) return promoting;
  if (method.grouping != Grouping::none) return grouped;
  return {};
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
