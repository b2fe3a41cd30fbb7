#pragma once

// Joins the reductions of the blocks that share a row.

#include "levels/tensor/row_kernel.hpp"

#include <lanewise/dsl/sm90/cluster_gather.hpp>

namespace lanewise::inline LANEWISE_ABI::levels {

class ClusterTotals {
 public:
  /// In a cluster, it waits for the other blocks to start. Make it outside any loop.
  explicit ClusterTotals(const RowConfig& config);

  /// Each reduction's total over the cluster, from this block's, by its node.
  std::map<std::size_t, Value> operator()(std::map<std::size_t, Value> totals);

 private:
  const Graph& graph_;
  /// Of 32 bits, in one exchange.
  std::size_t words_ = 2;
  std::optional<cluster::Gather> gather_;
};

}  // namespace lanewise::inline LANEWISE_ABI::levels
