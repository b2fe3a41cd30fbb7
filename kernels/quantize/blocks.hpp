#pragma once

#include <lanewise/levels/block_kernel.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::quantize {

/// What a block takes of a matrix.
inline Shape tile_for(std::int64_t scale_rows) {
  return scale_rows > 1 ? Shape{128, 128} : Shape{16, 256};
}

// These take matrices [B,M,K], and a block for each tile. `rows` and `columns` share a scale, where
// 0 is all of them. The last arguments are none, or the one number of a further scale.

/// x, out, scales, rows, columns. For blocks no wider than a tile.
const BlockKernel& quantizing_blocks();
/// x, out, scales, rows, columns.
const BlockKernel& dequantizing();

// A scale for a whole matrix takes two passes.

/// x, and the largest magnitude of each, as [B,1,1] f32 that start at 0.
const BlockKernel& finding_peaks();
/// x, out, scales, those peaks.
const BlockKernel& quantizing_by_peaks();

/// x, out, scales, and the rows and the columns that a block takes at once. It goes along the rows.
const BlockKernel& quantizing_rows();

}  // namespace lanewise::inline LANEWISE_ABI::kernels::quantize
