#pragma once

#include <lanewise/layout.hpp>

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

namespace lanewise::test {

class RandomLayouts {
 public:
  explicit RandomLayouts(std::uint64_t seed = 2026) : random_(seed) {}

  std::int64_t between(std::int64_t low, std::int64_t high) {
    return std::uniform_int_distribution(low, high)(random_);
  }

  /// Any strides, so offsets may repeat.
  Layout any(int most_leaves = 4) {
    std::vector<Layout::Leaf> leaves(static_cast<std::size_t>(between(1, most_leaves)));
    for (Layout::Leaf& leaf : leaves) leaf = {between(1, 6), between(0, 12)};
    return nested(leaves);
  }

  /// Each stride is a multiple of the span of the smaller ones; with no gaps, a bijection.
  Layout tiling(std::int64_t widest_gap = 3, int most_leaves = 4) {
    std::vector<Layout::Leaf> leaves(static_cast<std::size_t>(between(1, most_leaves)));
    std::int64_t covered = 1;
    for (Layout::Leaf& leaf : leaves) {
      leaf = {between(1, 4), covered * between(1, widest_gap)};
      covered = leaf.extent * leaf.stride;
    }
    std::ranges::shuffle(leaves, random_);
    return nested(leaves);
  }

 private:
  Layout nested(const std::vector<Layout::Leaf>& leaves) {
    if (leaves.size() == 1 || between(0, 1) == 0) return Layout::of_leaves(leaves);
    const auto cut = leaves.begin() + between(1, std::ssize(leaves) - 1);
    return Layout::of_modes({nested({leaves.begin(), cut}), nested({cut, leaves.end()})});
  }

  std::mt19937_64 random_;
};

inline std::vector<std::int64_t> offsets(const Layout& layout) {
  std::vector<std::int64_t> result(static_cast<std::size_t>(layout.size()));
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = layout(i);
  return result;
}

}  // namespace lanewise::test
