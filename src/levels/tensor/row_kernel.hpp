#pragma once

// The kernel for a graph with no matmul. Its tensors are all seen as rows of one width.

#include "levels/tensor/graph.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::levels {

/// For each thread, where a row is walked in a loop.
inline constexpr int chunk_values = 32;

struct RowConfig {
  std::shared_ptr<const detail::FusedDefinition> definition;
  Target target;
  /// The inputs, and then the outputs.
  std::vector<RowOperand> operands{};
  /// How many axes count the rows.
  int row_axes = 1;
  /// Elements that a thread takes together.
  int vector = 1;
  /// If rows are ragged, the operand whose address says where each row's body of whole vectors
  /// starts. Each thread then takes at most one element of the two edges.
  std::optional<std::size_t> ragged_like{};
  RowTuning tuning{};
  /// The row is longer than the tuning holds, so each pass reads it again.
  bool streams = false;
  /// Where a block takes many rows in turn, how many of them it has on the chip.
  int stages = 1;
  detail::Lease lease{};

  std::array<detail::Lease*, 1> leases() { return {&lease}; }
  [[nodiscard]] int block_threads() const {
    return std::max(tuning.threads, sums_rows() ? 256 : 128);
  }
  [[nodiscard]] int rows_per_block() const { return block_threads() / tuning.threads; }
  [[nodiscard]] bool sums_rows() const {
    return std::ranges::any_of(operands, &RowOperand::is_summed);
  }
  /// Whether cp.async can bring this input's rows to shared memory.
  [[nodiscard]] bool can_stage(std::size_t input) const {
    const RowOperand& operand = operands[input];
    return operand.is_wide && !operand.is_table && operand.has_vectors &&
           bytes_of(operand.type, vector) >= 4;
  }
  bool operator==(const RowConfig&) const = default;
};

/// Takes the operands, each [row axes..., width or 1], or [clusters, width] if it is summed; then
/// the width; how many blocks share a row if there is no reduction; the blocks that it would take
/// to have a group of threads for each row; and for each table, all its bytes, and its axis's
/// extent and stride.
Kernel row_kernel(const RowConfig& config);

}  // namespace lanewise::inline LANEWISE_ABI::levels
