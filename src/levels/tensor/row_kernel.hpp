#pragma once

// The kernel for a graph with no matmul. Its tensors are all seen as rows of one width.

#include "levels/tensor/graph.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::levels {

/// For each thread, where a row is walked in a loop.
inline constexpr int chunk_values = 32;

/// What the kernel knows of an input or output.
struct RowOperand {
  DType type = f32;
  bool is_tensor = false;
  /// Otherwise it has one element for each row.
  bool is_wide = false;
  bool varies_by_row = false;
  bool is_contiguous = false;
  /// Its rows' bodies can be copied in whole vectors.
  bool has_vectors = false;

  bool operator==(const RowOperand&) const = default;
};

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
  detail::Lease lease{};

  std::array<detail::Lease*, 1> leases() { return {&lease}; }
  [[nodiscard]] int block_threads() const { return std::max(tuning.threads, 128); }
  [[nodiscard]] int rows_per_block() const { return block_threads() / tuning.threads; }
  bool operator==(const RowConfig&) const = default;
};

/// A row is walked once for each round of reductions that depend on the one before, and once more
/// to write the outputs.
struct Passes {
  Passes(const Graph& graph, const std::vector<RowOperand>& operands);

  /// For each node.
  std::vector<bool> is_wide;
  /// How many passes must be over before it is known.
  std::vector<int> known_after;
  int reducing = 0;
  /// For each input, how many passes read it.
  std::vector<int> reads;
};

/// Takes the operands, each [row axes..., width or 1], then the width, and how many blocks share a
/// row if there is no reduction.
Kernel row_kernel(const RowConfig& config);

}  // namespace lanewise::inline LANEWISE_ABI::levels
