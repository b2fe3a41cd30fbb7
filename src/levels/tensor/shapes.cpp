#include "levels/tensor/shapes.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::levels {

std::optional<Shape> broadcast_shape(Shape a, const Shape& b) {
  if (a.size() < b.size()) a.insert(a.begin(), b.size() - a.size(), 1);
  for (std::size_t i = 1; i <= b.size(); ++i) {
    std::int64_t& own = a[a.size() - i];
    const std::int64_t other = b[b.size() - i];
    if (own != 1 && other != 1 && own != other) return std::nullopt;
    own = own == 1 ? other : own;
  }
  return a;
}

Shape shape_of(const LaunchArgument& argument) {
  const auto* view = std::get_if<TensorView>(&argument.content());
  if (view == nullptr || view->rank() == 0) return {1};
  return {view->shape().begin(), view->shape().end()};
}

Shapes::Shapes(const Graph& graph, const std::vector<LaunchArgument>& inputs)
    : graph_(graph), axes_(graph.nodes.size(), -1) {
  for (const Graph::Node& node : graph.nodes)
    shapes_.push_back(node->kind == NodeKind::input ? shape_of(inputs[node->index])
                                                    : inferred(shapes_.size()));
}

Shape Shapes::operands_of(std::size_t node) const {
  const Graph::Node& own = graph_.nodes[node];
  if (own->kind == NodeKind::take || own->kind == NodeKind::sum_rows ||
      own->kind >= NodeKind::transpose)
    return shapes_[own.operands[0]];
  Shape shape{1};
  for (const std::size_t operand : own.operands) shape = together(node, shape, shapes_[operand]);
  return shape;
}

Shape Shapes::inferred(std::size_t node) {
  const Graph::Node& own = graph_.nodes[node];
  Shape shape = operands_of(node);
  const int axis = axes_[node] = from_end(node, own->axis, shape);
  std::int64_t& length = shape.end()[axis];
  const auto require = [&](bool holds, const auto&... lacks) {
    if (!holds)
      refuse(node, detail::text("axis ", own->axis, " of ", detail::shape_text(shape), " has no ",
                                lacks...));
  };
  switch (own->kind) {
    case NodeKind::input:
    case NodeKind::number:
    case NodeKind::elementwise:
    case NodeKind::scan:
    case NodeKind::member:
      break;
    case NodeKind::matmul:
      return multiplied(node);
    case NodeKind::scatter:
      return shapes_[own.operands[2]];
    case NodeKind::tuple_reduce:
      require(length > 0, "element for a combiner to start from");
      [[fallthrough]];
    case NodeKind::sum:
    case NodeKind::max:
    case NodeKind::min:
      length = 1;
      break;
    case NodeKind::sum_rows:
      return {shape.back()};
    case NodeKind::positions: {
      Shape line(static_cast<std::size_t>(-axis), 1);
      line[0] = length;
      return line;
    }
    case NodeKind::extent:
      return {1};
    case NodeKind::take:
      require(std::exchange(length, 1) > 0, "element to take");
      return together(node, shape, shapes_[own.operands[1]]);
    case NodeKind::sort:
      if (own->numbers.empty()) break;
      require(own->numbers[0] <= length, "top ", own->numbers[0]);
      length = own->numbers[0];
      break;
    case NodeKind::transpose:
      std::swap(length, shape.end()[from_end(node, own->numbers[0], shape)]);
      break;
    case NodeKind::reshape:
      return own.operands.size() > 1 ? shapes_[own.operands[1]] : reshaped(node);
    case NodeKind::slice:
      if (own.operands.size() > 1) return shapes_[own.operands.back()];
      require(own->numbers[0] >= 0 && own->numbers[1] >= 0 &&
                  own->numbers[1] <= length - own->numbers[0],
              own->numbers[1], " positions from ", own->numbers[0]);
      length = own->numbers[1];
      break;
    case NodeKind::part:
      require(length % own->numbers[0] == 0, own->numbers[0], " equal parts");
      length /= own->numbers[0];
      break;
    case NodeKind::concatenate:
      return concatenated(node);
  }
  return shape;
}

Shape Shapes::reshaped(std::size_t node) const {
  const Shape& from = shapes_[graph_.nodes[node].operands[0]];
  Shape shape = graph_.nodes[node]->numbers;
  const std::int64_t count = detail::element_count(from);
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    *open = count / std::max<std::int64_t>(detail::element_count(shape), 1);
  }
  if (detail::element_count(shape) != count) {
    refuse(node, detail::text(detail::shape_text(from), " cannot be reshaped to ",
                              detail::shape_text(graph_.nodes[node]->numbers)));
  }
  return shape;
}

Shape Shapes::multiplied(std::size_t node) const {
  Shape a = shapes_[graph_.nodes[node].operands[0]];
  Shape b = shapes_[graph_.nodes[node].operands[1]];
  if (std::min(a.size(), b.size()) < 2 || a.back() != b.end()[-2]) {
    refuse(node, detail::text("a matmul takes [M,K] and [K,N], not ", detail::shape_text(a),
                              " and ", detail::shape_text(b)));
  }
  a.back() = b.end()[-2] = 1;
  return together(node, a, b);
}

std::int64_t Shapes::start_of(std::size_t node) const {
  const Graph::Node& own = graph_.nodes[node];
  if (own->kind == NodeKind::part)
    return static_cast<std::int64_t>(own->index) * extent_at(shapes_[node], axes_[node]);
  std::int64_t start = own.operands.size() == 1 ? own->numbers[0] : 0;
  for (std::size_t i = 1; i + 1 < own.operands.size(); ++i)
    start += extent_at(shapes_[own.operands[i]], axes_[node]);
  return start;
}

Shape Shapes::concatenated(std::size_t node) const {
  Shape shape = operands_of(node);
  std::int64_t total = 0;
  for (const std::size_t operand : graph_.nodes[node].operands) {
    total += shape.end()[axes_[node]] = extent_at(shapes_[operand], axes_[node]);
    if (shape != shapes_[operand]) {
      refuse(node, detail::text(detail::shape_text(operands_of(node)), " and ",
                                detail::shape_text(shapes_[operand]),
                                " cannot be concatenated along axis ", graph_.nodes[node]->axis));
    }
  }
  shape.end()[axes_[node]] = total;
  return shape;
}

Shape Shapes::together(std::size_t node, const Shape& a, const Shape& b) const {
  const std::optional<Shape> both = broadcast_shape(a, b);
  if (!both) {
    refuse(node,
           detail::text("the shapes ", detail::shape_text(a), " and ", detail::shape_text(b),
                        " do not broadcast; for one value in each row, pass view.unsqueeze(-1)"));
  }
  return *both;
}

int Shapes::from_end(std::size_t node, std::int64_t axis, const Shape& shape) const {
  if (axis < -std::ssize(shape) || axis >= std::ssize(shape))
    refuse(node, detail::text("a tensor of ", detail::shape_text(shape), " has no axis ", axis));
  return static_cast<int>(axis < 0 ? axis : axis - std::ssize(shape));
}

void Shapes::refuse(std::size_t node, const std::string& reason) const {
  const CallSite site = graph_.nodes[node]->site;
  detail::fail(ErrorKind::argument, site.file, ':', site.line, ": ", graph_.name, ": ", reason);
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
