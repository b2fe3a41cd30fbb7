#pragma once

// A graph that one walk along the rows cannot compute is cut into stages. What passes between them
// goes through scratch memory, and elementwise steps are computed again wherever they are needed.

#include "levels/tensor/launches.hpp"
#include "levels/tensor/shapes.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

/// `operands` are the inputs and then the outputs, which have their results' shapes and overlap
/// nothing.
void launch_stages(const detail::FusedDefinition& definition, const Shapes& shapes,
                   const std::vector<LaunchArgument>& operands, Launches& launches,
                   const std::optional<RowTuning>& tuning);

}  // namespace lanewise::inline LANEWISE_ABI::levels
