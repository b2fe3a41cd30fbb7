#pragma once

// Work along the last axis by a block kernel, on tiles of several rows. It suits rows that lie
// across memory, and does what a row kernel cannot.

#include "levels/tensor/graph.hpp"
#include "levels/tensor/launches.hpp"

#include <set>

namespace lanewise::inline LANEWISE_ABI::levels {

struct TileWork {
  std::shared_ptr<const detail::FusedDefinition> definition;
  /// The inputs, and then the outputs. Their leading axes broadcast.
  std::vector<LaunchArgument> operands;
  std::int64_t width;
  /// A scan, a tuple's reduction or a sort, of the graph's outputs. Its results are what is
  /// written.
  std::shared_ptr<const detail::TensorNode> last_step{};
  /// The inputs that a `take` reads along the last axis.
  std::set<std::size_t> tables{};
};

/// Whether some wide tensor is contiguous along another axis than the last. They have one rank.
bool lies_across_rows(const std::vector<LaunchArgument>& operands);

/// Adds the kernels that do it. There is at least one element.
void launch_tiles(TileWork work, Launches& launches);

}  // namespace lanewise::inline LANEWISE_ABI::levels
