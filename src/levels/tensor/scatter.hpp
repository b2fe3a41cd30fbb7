#pragma once

#include "levels/tensor/launches.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

/// Sets each element of `to`, which is f32, to the sum of the values that a `take` along `axis`
/// would have read from it, in a fixed order. `axis` is negative.
void launch_scatter(const TensorView& values, const TensorView& indices, const TensorView& to,
                    int axis, Launches& launches);

}  // namespace lanewise::inline LANEWISE_ABI::levels
