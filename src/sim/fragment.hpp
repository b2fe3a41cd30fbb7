#pragma once

// How mma.sync and wgmma spread a matrix over a warp. Lane 4r + c holds columns 2c and 2c + 1 of
// row r in each 8x8 block.

#include "sim/step.hpp"

#include <array>
#include <cstddef>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

/// The simulator knows each instruction by itself, not from the table that the language uses.
inline DType operand_type(const Step& step) {
  const auto type = step.op().attribute<DType>(0);
  if (type != f16 && type != bf16)
    step.fault(step.first_lane(), text("the simulator has no model of a product of ", type));
  return type;
}

/// 16 deep along K.
using MatrixRow = std::array<float, 16>;

/// Reads `Rows` rows of 16-bit pairs from consecutive operands, which go down and then across.
template <std::size_t Rows>
std::array<MatrixRow, Rows> read_fragment(const Step& step, std::size_t first, DType type) {
  constexpr std::size_t blocks_down = Rows / 8;
  std::array<MatrixRow, Rows> matrix{};
  for (std::size_t i = 0; i < 2 * blocks_down; ++i) {
    const Lanes& pairs = step.in(first + i);
    for (std::size_t lane = 0; lane < warp_size; ++lane) {
      const Bits pair = pairs[lane];
      float* at = &matrix[lane / 4 + 8 * (i % blocks_down)][lane % 4 * 2 + 8 * (i / blocks_down)];
      at[0] = ir::as_float(type, pair & 0xffffU);
      at[1] = ir::as_float(type, pair >> 16);
    }
  }
  return matrix;
}

/// Accumulator register `i` of `lane`, after adding its row of A times its row of B.
inline Bits accumulated(Bits before, const MatrixRow* a, const MatrixRow* b, std::size_t i,
                        std::size_t lane) {
  using Four [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = float;
  const Four* left = reinterpret_cast<const Four*>(a + lane / 4 + 8 * (i / 2 % 2));
  const Four* right = reinterpret_cast<const Four*>(b + 8 * (i / 4) + 2 * (lane % 4) + i % 2);
  Four sums{};
  for (std::size_t k = 0; k < sizeof(MatrixRow) / sizeof(Four); ++k) sums += left[k] * right[k];
  return ir::float_bits(f32,
                        ir::as_float(f32, before) + ((sums[0] + sums[1]) + (sums[2] + sums[3])));
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
