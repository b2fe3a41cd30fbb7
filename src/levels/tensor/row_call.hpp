#pragma once

// Puts a call's tensors in the terms of a kernel over rows.

#include "levels/tensor/launches.hpp"
#include "levels/tensor/row_kernel.hpp"
#include "support/checks.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

/// Each thread keeps its share of such a row's sums in registers.
std::int64_t widest_summed_row(const support::RowRoom& room);

/// A graph of elementwise steps, reductions along the last axis and takes, with its tensors.
struct RowWork {
  std::shared_ptr<const detail::FusedDefinition> definition;
  /// The inputs, and then the outputs. They broadcast to one shape, but for a table's own axis.
  std::vector<LaunchArgument> operands;
  /// That axis, counted back from -1, by the table's number among the inputs.
  std::map<std::size_t, int> tables{};
  /// The types of further outputs, after the others, that are summed over the rows.
  std::vector<DType> summed{};
};

/// Adds the kernels that do it. Returns for each summed output a matrix whose rows add up to it.
std::vector<TensorView> launch_rows(RowWork work, Launches& launches,
                                    const std::optional<RowTuning>& tuning);

}  // namespace lanewise::inline LANEWISE_ABI::levels
