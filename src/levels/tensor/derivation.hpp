#pragma once

#include "levels/tensor/shapes.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

/// The function from `operands` to the gradients of the inputs that are `wanted`. `operands` are
/// the forward function's inputs, and then the gradient of each output that `has_gradient`. Calls
/// share it if their types and ranks agree, and the same extents are 1.
std::shared_ptr<const detail::FusedDefinition> backward_of(
    const detail::FusedDefinition& forward, const Shapes& shapes,
    const std::vector<LaunchArgument>& operands, const std::vector<bool>& has_gradient,
    const std::vector<bool>& wanted);

}  // namespace lanewise::inline LANEWISE_ABI::levels
