#pragma once

#include "levels/tensor/graph.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

struct TileConfig {
  /// The inputs and the outputs, each [outer axes..., rows, columns or 1]. `varies_by_row` is of
  /// the rows alone.
  std::vector<RowOperand> operands{};
  /// Of a tile.
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::shared_ptr<const detail::TensorNode> last_step{};
  /// Where blocks share a row, each round of reductions is a kernel, and this is its number. It
  /// leaves each block's totals in a further argument [reductions, outer, rows, blocks] of u64.
  std::optional<int> pass{};
  /// A sort's positions stand for those in a further argument.
  bool renumbers = false;
  /// Of the loop over a row that is reduced.
  int stages = 1;
};

/// Takes the operands and any further tensor; then the width, how many tiles of it a block takes,
/// and how many blocks share it.
std::shared_ptr<const detail::BlockDefinition> tile_kernel(
    const detail::FusedDefinition& definition, const TileConfig& config);

}  // namespace lanewise::inline LANEWISE_ABI::levels
