#pragma once

// The part of a graph that one walk along an axis computes.

#include "levels/tensor/shapes.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

class Stage {
 public:
  /// What becomes an input of the stage's own graph.
  struct Leaf {
    enum class Is : std::uint8_t {
      value,
      /// The node is a `take`, and this is its table.
      table,
      /// The node is `positions`, and this is a tensor as wide that is never read.
      ruler,
    };

    std::size_t node;
    Is is;
  };

  /// It walks along `axis`, which has this width unless that is 1. With `only_maps` it holds no
  /// reduction and no `take`. `is_held` tells the nodes that are in memory already.
  Stage(const Graph& graph, const Shapes& shapes, const std::vector<std::size_t>& roots, int axis,
        std::int64_t width, bool only_maps, const std::function<bool(std::size_t)>& is_held);

  [[nodiscard]] const std::vector<Leaf>& leaves() const { return leaves_; }
  [[nodiscard]] bool reduces() const;
  /// Its own graph, whose outputs are the roots. `types` are those of the whole graph's nodes.
  [[nodiscard]] std::shared_ptr<const detail::FusedDefinition> definition(
      const detail::FusedDefinition& whole, const std::vector<DType>& types) const;

 private:
  struct Entry {
    std::size_t node;
    /// Earlier entries; none for a leaf.
    std::vector<std::size_t> operands{};
    std::optional<std::size_t> leaf{};
  };

  std::size_t add(std::size_t node);
  std::size_t add_leaf(std::size_t node, Leaf::Is is);
  bool joins(std::size_t node);

  const Graph& graph_;
  const Shapes& shapes_;
  int axis_;
  std::int64_t width_;
  bool only_maps_;
  std::function<bool(std::size_t)> is_held_;
  std::vector<Entry> entries_;
  std::map<std::size_t, std::size_t> entry_of_;
  std::vector<Leaf> leaves_;
  std::vector<std::size_t> roots_;
};

}  // namespace lanewise::inline LANEWISE_ABI::levels
