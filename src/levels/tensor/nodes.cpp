// What each operation on Tensors adds to the graph.

#include "levels/tensor/graph.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI {
namespace {

using detail::TensorNode;
using levels::NodeKind;
using levels::tensor_of;

template <class... Pieces>
[[noreturn]] void refuse_at(CallSite site, const Pieces&... pieces) {
  detail::fail(ErrorKind::trace, site.file, ':', site.line, ": ", pieces...);
}

TensorNode joining(NodeKind kind, const std::vector<Tensor>& tensors, int axis, CallSite site) {
  if (tensors.empty()) refuse_at(site, "this needs at least one Tensor");
  TensorNode node{kind, site, {}, axis};
  for (const Tensor& tensor : tensors) node.operands.push_back(node_of(tensor));
  return node;
}

/// Released programs count on this refusal.
int from_the_end(int axis, CallSite site) {
  if (axis >= 0) {
    refuse_at(site, "a Fused takes any rank, so count the axis of this reduction from the end: -1 ",
              "is along the rows, and -2 down the columns; got ", axis);
  }
  return axis;
}

std::vector<Tensor> members_of(TensorNode node, std::size_t count) {
  const Tensor whole = tensor_of(std::move(node));
  std::vector<Tensor> members;
  members.reserve(count);
  for (std::size_t i = 0; i < count; ++i) members.push_back(levels::member_of(node_of(whole), i));
  return members;
}

Sorted<Tensor> sorted_tensor(const Tensor& x, int axis, SortOrder order, const Shape& k,
                             CallSite site) {
  TensorNode node = joining(NodeKind::sort, {x}, axis, site);
  node.is_reversed = order == SortOrder::descending;
  node.numbers = k;
  const std::vector<Tensor> both = members_of(std::move(node), 2);
  return {both[0], both[1]};
}

Tensor wide_enough_to_sum(const Tensor& x, CallSite site) {
  return x.map([](const Value& value) { return value.to(levels::type_to_sum(value.dtype())); },
               site);
}

/// The least or the greatest along an axis, which counts from either end.
Tensor extreme(NodeKind kind, const Tensor& x, int axis, CallSite site) {
  return tensor_of({kind, site, {node_of(x)}, axis});
}

/// A line of NaN has none that equals its best, and gives position 0.
Tensor first_position_of(const Tensor& best, const Tensor& x, int axis, CallSite site) {
  const Tensor places = where(TensorOperand(x, site) == best, x.positions(axis, site), INT32_MAX);
  const Tensor first = extreme(NodeKind::min, places, axis, site);
  return where(first == INT32_MAX, 0, first);
}

}  // namespace

Tensor levels::tensor_of(TensorNode node) {
  for (const auto& operand : node.operands) node.depth = std::max(node.depth, operand->depth + 1);
  // Refused before the chain is too long to free without overflowing the stack.
  if (node.depth > 4 * deepest_graph)
    refuse_at(node.site, "this cannot be fused: it is more than ", deepest_graph,
              " operations deep");
  return Tensor(std::make_shared<const TensorNode>(std::move(node)));
}

Tensor levels::input_tensor(std::size_t index, CallSite site) {
  return tensor_of({.kind = NodeKind::input, .site = site, .index = index});
}

Tensor levels::member_of(const std::shared_ptr<const TensorNode>& whole, std::size_t index) {
  return tensor_of(
      {.kind = NodeKind::member, .site = whole->site, .operands = {whole}, .index = index});
}

Tensor Tensor::to(DType type, CallSite site) const {
  return map([type](const Value& value) { return value.to(type); }, site);
}

Tensor Tensor::map(std::function<Value(const Value&)> function, CallSite site) const {
  return map_elements(
      [each = std::move(function)](const std::vector<Operand>& x) { return each(x[0].value()); },
      std::vector{TensorOperand(*this, site)});
}

Tensor Tensor::map(std::function<Value(const Value&)> function,
                   std::function<Value(const Value&)> derivative, CallSite site) const {
  const auto both = [each = std::move(function), slope = std::move(derivative)](const Value& x) {
    return with_derivative(each(x), {x}, [&] { return ValueTuple{slope(x)}; });
  };
  return map(both, site);
}

Tensor Tensor::detached(CallSite site) const {
  return map([](const Value& x) { return with_derivative(x); }, site);
}

Tensor Tensor::sum(int axis, CallSite site) const {
  return tensor_of(
      joining(NodeKind::sum, {wide_enough_to_sum(*this, site)}, from_the_end(axis, site), site));
}
Tensor Tensor::max(int axis, CallSite site) const {
  return extreme(NodeKind::max, *this, from_the_end(axis, site), site);
}
Tensor Tensor::min(int axis, CallSite site) const {
  return extreme(NodeKind::min, *this, from_the_end(axis, site), site);
}

Tensor Tensor::mean(int axis, CallSite site) const {
  return TensorOperand(to(f32, site).sum(axis, site), site) /
         tensor_of({NodeKind::extent, site, {node_}, axis});
}

Tensor Tensor::argmax(int axis, CallSite site) const {
  return first_position_of(extreme(NodeKind::max, *this, axis, site), *this, axis, site);
}
Tensor Tensor::argmin(int axis, CallSite site) const {
  return first_position_of(extreme(NodeKind::min, *this, axis, site), *this, axis, site);
}

Tensor Tensor::reduce(int axis, const Combine& combine, CallSite site) const {
  return lanewise::reduce(std::vector{*this}, axis, detail::of_one(combine), site)[0];
}

Tensor Tensor::sum_rows(CallSite site) const {
  const Tensor terms = wide_enough_to_sum(*this, site);
  return tensor_of(joining(NodeKind::sum_rows, {terms, terms.sum(-2, site)}, -1, site));
}

Tensor Tensor::scan(int axis, const Combine& combine, ScanDirection direction,
                    CallSite site) const {
  return lanewise::scan(std::vector{*this}, axis, detail::of_one(combine), direction, site)[0];
}

Tensor Tensor::cumsum(int axis, ScanDirection direction, CallSite site) const {
  return wide_enough_to_sum(*this, site).scan(axis, combine::sum, direction, site);
}

Sorted<Tensor> Tensor::sort(int axis, SortOrder order, CallSite site) const {
  return sorted_tensor(*this, axis, order, {}, site);
}

Sorted<Tensor> Tensor::top_k(int axis, std::int64_t k, CallSite site) const {
  if (k < 1) refuse_at(site, "there is no top ", k);
  return sorted_tensor(*this, axis, SortOrder::descending, {k}, site);
}

Tensor Tensor::take(const Tensor& indices, int axis, CallSite site) const {
  return tensor_of({NodeKind::take, site, {node_, indices.node_}, axis});
}

Tensor Tensor::positions(CallSite site) const { return positions(-1, site); }
Tensor Tensor::positions(int axis, CallSite site) const {
  return tensor_of({NodeKind::positions, site, {node_}, axis});
}

Tensor Tensor::transposed(CallSite site) const { return transposed(-1, -2, site); }

Tensor Tensor::transposed(int first, int second, CallSite site) const {
  const int axis = std::max(first, second);
  const Shape other{std::min(first, second)};
  if (node_->kind == NodeKind::transpose && node_->axis == axis && node_->numbers == other)
    return Tensor(node_->operands[0]);
  return tensor_of({.kind = NodeKind::transpose,
                    .site = site,
                    .operands = {node_},
                    .axis = axis,
                    .numbers = other});
}

Tensor Tensor::reshaped(const Shape& shape, CallSite site) const {
  if (shape.empty() || std::ssize(shape) > Dims::max_rank || std::ranges::min(shape) < -1 ||
      std::ranges::count(shape, -1) > 1)
    refuse_at(site, "a shape has 1 to 8 extents, of which one may be -1; not ",
              detail::shape_text(shape));
  return tensor_of(
      {.kind = NodeKind::reshape, .site = site, .operands = {node_}, .numbers = shape});
}

Tensor Tensor::slice(int axis, std::int64_t start, std::int64_t extent, CallSite site) const {
  return tensor_of({.kind = NodeKind::slice,
                    .site = site,
                    .operands = {node_},
                    .axis = axis,
                    .numbers = {start, extent}});
}

std::vector<Tensor> Tensor::split(int axis, int parts, CallSite site) const {
  if (parts < 1) refuse_at(site, "a Tensor cannot be split in ", parts);
  std::vector<Tensor> slices;
  for (std::size_t i = 0; std::cmp_less(i, parts); ++i) {
    slices.push_back(tensor_of({.kind = NodeKind::part,
                                .site = site,
                                .operands = {node_},
                                .axis = axis,
                                .index = i,
                                .numbers = {parts}}));
  }
  return slices;
}

std::vector<Tensor> reduce(const std::vector<Tensor>& tensors, int axis,
                           const TupleCombine& combine, CallSite site) {
  TensorNode node = joining(NodeKind::tuple_reduce, tensors, axis, site);
  node.combine = combine;
  return members_of(std::move(node), tensors.size());
}

std::vector<Tensor> scan(const std::vector<Tensor>& tensors, int axis, const TupleCombine& combine,
                         ScanDirection direction, CallSite site) {
  TensorNode node = joining(NodeKind::scan, tensors, axis, site);
  node.combine = combine;
  node.is_reversed = direction == ScanDirection::backward;
  return members_of(std::move(node), tensors.size());
}

Tensor concatenate(const std::vector<Tensor>& tensors, int axis, CallSite site) {
  return tensor_of(joining(NodeKind::concatenate, tensors, axis, site));
}

Tensor matmul(const Tensor& a, const Tensor& b, CallSite site) {
  return tensor_of({NodeKind::matmul, site, {node_of(a), node_of(b)}});
}

std::shared_ptr<const TensorNode> TensorOperand::of_number(const Operand& number) {
  return node_of(tensor_of({.kind = NodeKind::number, .site = number.site(), .number = number}));
}

Tensor map_elements(const detail::ScalarFunction& function,
                    const std::vector<TensorOperand>& operands) {
  TensorNode node{.kind = NodeKind::elementwise,
                  .site = operands[0].site_,
                  .function = [function](const std::vector<Operand>& x) {
                    return levels::widened(function(x));
                  }};
  for (const TensorOperand& operand : operands) node.operands.push_back(operand.node_);
  return tensor_of(std::move(node));
}

Tensor apply_elementwise(detail::Elementwise function, const std::vector<TensorOperand>& operands) {
  return map_elements(levels::scalar_function(function), operands);
}

Tensor fast::div(const TensorOperand& a, const TensorOperand& b) {
  return apply_elementwise(detail::Elementwise::fast_divide, {a, b});
}

}  // namespace lanewise::inline LANEWISE_ABI
