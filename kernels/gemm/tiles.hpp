#pragma once

// What the kernels and the cost model must agree on.

#include <lanewise/ops/gemm.hpp>

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// Tiles are walked in bands of this many rows, so that a round of them is roughly square.
inline constexpr int band_rows = 2048;

inline bool is_pair(const GemmTuning& tuning) {
  return tuning.schedule == GemmSchedule::tensor_memory && tuning.cluster == 2;
}

/// What an element of an epilogue's input takes in registers, which hold at most two.
inline int held_bytes(DType type) { return std::max(2, byte_width(type)); }

/// What one block holds of the Bs' tile.
inline int own_b_rows(const GemmTuning& tuning) {
  return tuning.tile_n / (is_pair(tuning) ? 2 : 1);
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
