#pragma once

#include "support/scale_blocks.hpp"

#include <lanewise/ops/quantize.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::quantize {

struct ScalingRow {
  support::ScaleBlock block;
  DType dtype;
};

/// In Scaling's order.
inline constexpr std::array<ScalingRow, 6> scaling_rows{{{{0, 0}, f32},
                                                         {{1, 0}, f32},
                                                         {{1, 128}, f32},
                                                         {{128, 128}, f32},
                                                         {{1, 32}, e8m0},
                                                         {{1, 16}, e4m3}}};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::quantize
