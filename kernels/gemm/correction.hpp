#pragma once

// What the cost model's formulas leave out, learnt from the same timings as boosted trees.

#include <lanewise/version.hpp>

#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// Of a tuning on a shape: its tile and rounds, and each limit's share of its time.
using Features = std::array<float, 32>;

/// An oblivious tree: every node of a level asks the same question.
struct CorrectionTree {
  static constexpr std::size_t depth = 5;
  /// Of the leaves, which add to the logarithm of a time.
  static constexpr double unit = 1.0 / 4096;

  [[nodiscard]] std::size_t leaf_of(const Features& values) const {
    std::size_t leaf = 0;
    for (std::size_t level = 0; level < depth; ++level)
      leaf = 2 * leaf + (values[features[level]] > thresholds[level] ? 1 : 0);
    return leaf;
  }

  std::array<std::uint8_t, depth> features;
  std::array<float, depth> thresholds;
  std::array<std::int8_t, 1 << depth> leaves;
};

/// A factor near 1.
inline double correction(std::span<const CorrectionTree> trees, const Features& features) {
  int sum = 0;
  for (const CorrectionTree& tree : trees) sum += tree.leaves[tree.leaf_of(features)];
  return std::exp(sum * CorrectionTree::unit);
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
