#pragma once

// How mma.sync and wgmma spread a matrix over a warp. Lane 4r + c holds word c of row r in each
// block of 8 rows by 16 bytes.

#include "sim/matrix.hpp"
#include "sim/step.hpp"

#include <cstddef>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

/// From consecutive operands, which go down and then across.
inline Matrix read_fragment(const Step& step, std::size_t first, DType type, std::size_t rows) {
  const std::size_t blocks_down = rows / 8;
  Matrix matrix(type, rows);
  for (std::size_t i = 0; i < 2 * blocks_down; ++i) {
    const Lanes& words = step.in(first + i);
    for (std::size_t lane = 0; lane < warp_size; ++lane)
      matrix.set_word(lane / 4 + 8 * (i % blocks_down), lane % 4 + 4 * (i / blocks_down),
                      words[lane]);
  }
  return matrix;
}

/// Accumulator register `i` of `lane`, after adding its row of A times its row of B.
inline Bits accumulated(Bits before, const DotProduct& dot, std::size_t i, std::size_t lane) {
  return dot(before, lane / 4 + 8 * (i / 2 % 2), 8 * (i / 4) + 2 * (lane % 4) + i % 2);
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
