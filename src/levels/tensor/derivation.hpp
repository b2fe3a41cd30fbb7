#pragma once

#include "levels/tensor/shapes.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

struct BackwardRequest {
  /// For each output.
  std::vector<bool> has_gradient;
  /// For each input.
  std::vector<bool> wanted;
  bool gives_outputs;
};

/// The function from `operands` to the gradients that are wanted, and then any forward outputs.
/// `operands` are the forward function's inputs, and then the outputs' gradients. Calls share it if
/// their types and ranks agree, and the same extents are 1.
std::shared_ptr<const detail::FusedDefinition> backward_of(
    const detail::FusedDefinition& forward, const Shapes& shapes,
    const std::vector<LaunchArgument>& operands, const BackwardRequest& request);

}  // namespace lanewise::inline LANEWISE_ABI::levels
