#pragma once

// What the kernels and the cost model must agree on.

#include "gemm/method.hpp"

#include <lanewise/ops/gemm.hpp>

#include <algorithm>
#include <array>
#include <numeric>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// Tiles are walked in bands of this many rows, so that a round of them is roughly square.
inline constexpr int band_rows = 2048;

/// On Hopper, neighbouring blocks that ask for the same rows get them sooner. So they share the
/// operand that is not multicast, or else the larger matrix.
template <class Flag>
Flag walks_along_n(const GemmTuning& tuning, const Flag& has_fewer_tiles_along_n) {
  const bool multicasts = tuning.cluster > 1 && tuning.schedule != GemmSchedule::split_k;
  return multicasts ? Flag(tuning.cluster_axis == 0) : has_fewer_tiles_along_n;
}

inline int band_tiles(const GemmTuning& tuning) {
  if (tuning.cluster == 1) return 2 * band_rows / (tuning.tile_m + tuning.tile_n);
  return band_rows / (tuning.cluster_axis == 0 ? tuning.tile_n : tuning.tile_m);
}

/// What a tile is cut into where it hangs over an edge.
inline constexpr std::int64_t slab_rows = 16;
inline constexpr std::int64_t tallest_slab_rows = 64;
/// With more inside, the tile is loaded whole: a few zeros cost less than further copies.
constexpr int most_trimmed_rows(int tile_rows) { return tile_rows - (tile_rows > 64 ? 24 : 8); }

/// A block's tile in the kernel that adds up splits.
inline constexpr std::int64_t combined_rows = 8;
inline constexpr std::int64_t combined_columns = 64;

/// A tile's extents as the tensor cores see them.
inline int mma_m(const GemmTuning& tuning) {
  return tuning.swapped ? tuning.tile_n : tuning.tile_m;
}
inline int mma_n(const GemmTuning& tuning) {
  return tuning.swapped ? tuning.tile_m : tuning.tile_n;
}

inline bool is_pair(const GemmTuning& tuning) {
  return tuning.schedule == GemmSchedule::tensor_memory && tuning.cluster == 2;
}

/// What an element of an epilogue's input takes in registers, which hold at most two.
inline int held_bytes(DType type) {
  return static_cast<int>(std::max<std::int64_t>(2, bytes_of(type, 1)));
}

/// What one block holds of the Bs' tile.
inline int own_b_rows(const GemmTuning& tuning) {
  return tuning.tile_n / (is_pair(tuning) ? 2 : 1);
}

/// A tile has a scale for each this many rows of an operand, where `shared_by` share one.
inline int scaled_run(int shared_by, std::int64_t tile_rows) {
  return static_cast<int>(std::gcd(shared_by, tile_rows));
}

inline std::int64_t stage_bytes(const GemmTuning& tuning, const Method& method, int b_count) {
  if (method.packing) {
    return bytes_of(bf16, std::int64_t{tuning.tile_m} * kit::WeightPacking::unit_columns) +
           bytes_of(u32, std::int64_t{tuning.tile_n} * method.packing->words_per_row());
  }
  const auto scale_bytes = [](int shared_by, int rows, int count) -> std::int64_t {
    constexpr int alignment = 128;
    if (shared_by == 0) return 0;
    return ceil_div(bytes_of(f32, rows / scaled_run(shared_by, rows / count)), alignment) *
           alignment;
  };
  return (tuning.tile_m + own_b_rows(tuning)) * kit::stage_k_bytes +
         scale_bytes(method.scaled_rows[0], tuning.tile_m, 1) +
         scale_bytes(method.scaled_rows[1], tuning.tile_n, b_count);
}

inline int accumulator_registers(const GemmTuning& tuning) {
  if (tuning.schedule == GemmSchedule::split_k) return mma_n(tuning) / 2;
  return tuning.tile_m * tuning.tile_n / (tuning.schedule == GemmSchedule::ping_pong ? 128 : 256);
}

/// Whether it promotes half of those at a time, since there is no room for all of them twice.
inline bool promotes_halves(const GemmTuning& tuning) {
  return 2 * accumulator_registers(tuning) > kit::tile_registers;
}

/// What Hopper's main loop holds beside the accumulators.
inline int loop_registers(const GemmTuning& tuning, const Method& method) {
  // Two products' fragments, and the words that they come from.
  constexpr int unpacking = 48;
  if (method.packing) return unpacking;
  return method.promotes ? accumulator_registers(tuning) / (promotes_halves(tuning) ? 2 : 1) : 0;
}

/// How a tile of an epilogue's matrix comes through the pipeline after the last step along K: as
/// strips of whole columns, in the larger operand's place.
struct InputStrips {
  InputStrips(const GemmTuning& tuning, int b_count, std::array<int, 2> contiguous_axes,
              int element_bytes)
      : in_a(tuning.tile_m > tuning.tile_n),
        columns(std::gcd(tuning.tile_n / b_count, widest)),
        count(tuning.tile_n / b_count / columns) {
    const int rows = std::max(tuning.tile_m, tuning.tile_n);
    const bool is_aligned = contiguous_axes.at(in_a ? 0 : 1) == 1 || rows % widest == 0;
    // A warpgroup that kept stages for its epilogue would stall the one whose turn it is.
    if (tuning.schedule != GemmSchedule::cooperative || tuning.splits > 1 || element_bytes == 0 ||
        !is_aligned) {
      return;
    }
    per_step =
        static_cast<int>(rows * kit::stage_k_bytes / tuning.tile_m / columns / element_bytes);
    if (per_step * most_steps >= count) steps = (count + per_step - 1) / per_step;
  }

  static constexpr int widest = 64;
  /// Every tile has at least this many stages.
  static constexpr int most_steps = 3;
  bool in_a;
  int columns;
  int count;
  int per_step = 0;
  /// 0 if the tuning cannot stage it.
  int steps = 0;
};

/// For the persistent kernel.
inline kit::GemmBudget budget_of(const GemmTuning& tuning, const Method& method, DType out_dtype,
                                 int b_count, bool loads_inputs = false) {
  kit::GemmBudget budget({.m = tuning.tile_m,
                          .n = tuning.tile_n,
                          .out_dtype = out_dtype,
                          .ping_pong = tuning.schedule == GemmSchedule::ping_pong,
                          .products = b_count,
                          .loads_inputs = loads_inputs,
                          .swapped = tuning.swapped,
                          .stage_bytes = stage_bytes(tuning, method, b_count),
                          .loop_registers = loop_registers(tuning, method)});
  // A split must not take steps past its end, which are the next one's.
  if (tuning.splits > 1) {
    budget.holds = false;
    budget.overlapped_steps = 1;
  }
  return budget;
}

/// How the `split_k` kernel divides its accumulators and its shared memory.
struct SplitBudget {
  static constexpr int warp_rows = 16;

  SplitBudget(const GemmTuning& tuning, const Method& method, int b_count)
      : warps(mma_m(tuning) / warp_rows), parts(tuning.cluster) {
    const int columns = mma_n(tuning) / b_count;
    while (columns % (8 * parts) != 0) --parts;
    part_columns = columns / parts;
    inboxes = (warps * parts + tuning.cluster - 1) / tuning.cluster;
    const std::int64_t inbox_bytes =
        bytes_of(f32, part_columns * inboxes * (tuning.cluster - 1) * b_count * warp_rows);

    constexpr int ample_stages = 6;
    const std::int64_t stage = stage_bytes(tuning, method, b_count);
    // With half of the memory, the next kernel's blocks can start beside these.
    const std::int64_t half = kit::shared_bytes_for_tiles(Target::sm_90a) / 2 + 1024;
    const auto stages_beside = [&](std::int64_t bytes) {
      constexpr int barrier_bytes = 128;
      return kit::stages_beside(Target::sm_90a, bytes + barrier_bytes, stage);
    };
    stages = stages_beside(half + inbox_bytes);
    takes_half = stages >= ample_stages;
    if (takes_half) return;
    stages = stages_beside(inbox_bytes);
    const int most = stages_beside(0);
    reuses_stages = tuning.cluster > 1 && stages < std::min(most, ample_stages) &&
                    inbox_bytes <= kit::stage_k_bytes * most * mma_n(tuning);
    if (reuses_stages) stages = most;
  }

  int warps;
  /// Of each warp's rows, each of which one block finishes.
  int parts;
  std::int64_t part_columns = 0;
  /// The most parts that one block finishes.
  int inboxes = 0;
  int stages = 0;
  bool takes_half = false;
  /// The inboxes overwrite the stages of the tensor cores' second operand.
  bool reuses_stages = false;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
