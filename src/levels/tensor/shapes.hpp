#pragma once

#include "levels/tensor/graph.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

/// By NumPy's rule, or none.
std::optional<Shape> broadcast_shape(Shape a, const Shape& b);

/// A number has the shape {1}.
Shape shape_of(const LaunchArgument& argument);

/// The shapes of a graph's nodes in one call. A node with several results has theirs.
class Shapes {
 public:
  /// Refuses what does not fit together, with its line.
  Shapes(const Graph& graph, const std::vector<LaunchArgument>& inputs);

  const Shape& operator[](std::size_t node) const { return shapes_[node]; }
  /// The node's axis, counted back from -1 so that broadcasting keeps it.
  [[nodiscard]] int axis_of(std::size_t node) const { return axes_[node]; }
  /// The operands' together; for a `take`, the table's.
  [[nodiscard]] Shape operands_of(std::size_t node) const;
  /// Of a slice or a part, along its axis.
  [[nodiscard]] std::int64_t start_of(std::size_t node) const;

 private:
  [[nodiscard]] Shape multiplied(std::size_t node) const;
  [[nodiscard]] Shape inferred(std::size_t node);
  [[nodiscard]] Shape reshaped(std::size_t node) const;
  [[nodiscard]] Shape concatenated(std::size_t node) const;
  [[nodiscard]] Shape together(std::size_t node, const Shape& a, const Shape& b) const;
  [[nodiscard]] int from_end(std::size_t node, std::int64_t axis, const Shape& shape) const;
  [[noreturn]] void refuse(std::size_t node, const std::string& reason) const;

  const Graph& graph_;
  std::vector<Shape> shapes_;
  std::vector<int> axes_;
};

/// For an axis counted back from -1. One that the shape lacks has extent 1.
inline std::int64_t extent_at(const Shape& shape, int axis) {
  return -axis > std::ssize(shape) ? 1 : shape.end()[axis];
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
