#include "levels/tensor/graph.hpp"

#include <algorithm>
#include <map>

namespace lanewise::inline LANEWISE_ABI {
namespace {

using detail::TensorNode;
using levels::NodeKind;

constexpr int deepest = 1000;

Tensor made(TensorNode node) {
  for (const auto& operand : node.operands) node.depth = std::max(node.depth, operand->depth + 1);
  // Refused before the chain is too long to free without overflowing the stack.
  if (node.depth > 4 * deepest) {
    detail::fail(ErrorKind::trace, node.site.file, ':', node.site.line,
                 ": this cannot be fused: it is more than ", deepest, " operations deep");
  }
  return Tensor(std::make_shared<const TensorNode>(std::move(node)));
}

Tensor reduction(NodeKind kind, const Tensor& of, int axis, CallSite site) {
  if (axis != -1) {
    detail::fail(ErrorKind::trace, site.file, ':', site.line, ": a reduction along axis ", axis,
                 " cannot be fused; only the last, -1, can. Pass views with that axis last");
  }
  return made({kind, site, {node_of(of)}});
}

class Sorter {
 public:
  Sorter(levels::Graph& graph, const std::vector<Tensor>& inputs)
      : graph_(graph), inputs_(inputs) {}

  std::size_t add(const std::shared_ptr<const TensorNode>& node, int depth = 0) {
    if (const auto found = numbers_.find(node.get()); found != numbers_.end()) return found->second;
    if (depth > deepest) graph_.refuse(node->site, "it is more than 1000 operations deep");
    if (node->kind == NodeKind::input &&
        (node->input >= inputs_.size() || node_of(inputs_[node->input]) != node))
      graph_.refuse(node->site, "it uses a Tensor from another function");
    std::vector<std::size_t> operands;
    operands.reserve(node->operands.size());
    for (const auto& operand : node->operands) operands.push_back(add(operand, depth + 1));
    graph_.nodes.push_back({node, operands});
    return numbers_[node.get()] = graph_.nodes.size() - 1;
  }

 private:
  levels::Graph& graph_;
  const std::vector<Tensor>& inputs_;
  std::map<const TensorNode*, std::size_t> numbers_;
};

}  // namespace

bool levels::Graph::has(NodeKind kind) const {
  return std::ranges::any_of(nodes, [&](const Node& node) { return node->kind == kind; });
}

void levels::Graph::refuse(CallSite site, const std::string& reason) const {
  detail::fail(ErrorKind::trace, site.file, ':', site.line, ": '", name,
               "' cannot be fused: ", reason);
}

void levels::check_output(std::size_t output, DType result, DType stored) {
  const bool widens = !is_float(result) && bit_width(stored) > bit_width(result) &&
                      (is_signed_integer(stored) || !is_signed_integer(result));
  if (result != stored && !is_float(stored) && !widens) {
    detail::trace_error("output ", output, " is ", stored, " but its result is ", result,
                        "; convert with .to()");
  }
}

Tensor Tensor::to(DType type, CallSite site) const {
  return map([type](const Value& value) { return value.to(type); }, site);
}

Tensor Tensor::map(std::function<Value(const Value&)> function, CallSite site) const {
  const auto widened = [function = std::move(function)](const std::vector<Operand>& x) {
    const Value result = function(x[0].value());
    return is_narrow_float(result.dtype()) ? result.to(f32) : result;
  };
  return made(
      {.kind = NodeKind::elementwise, .site = site, .operands = {node_}, .function = widened});
}

Tensor Tensor::sum(int axis, CallSite site) const {
  const auto widened = [](const Value& value) {
    return value.to(levels::type_to_sum(value.dtype()));
  };
  return reduction(NodeKind::sum, map(widened, site), axis, site);
}
Tensor Tensor::max(int axis, CallSite site) const {
  return reduction(NodeKind::max, *this, axis, site);
}
Tensor Tensor::min(int axis, CallSite site) const {
  return reduction(NodeKind::min, *this, axis, site);
}

Tensor Tensor::mean(int axis, CallSite site) const {
  return TensorOperand(to(f32, site).sum(axis, site), site) /
         made({NodeKind::extent, site, {node_}});
}

Tensor Tensor::positions(CallSite site) const { return made({NodeKind::positions, site, {node_}}); }

Tensor Tensor::transposed(CallSite site) const {
  return node_->kind == NodeKind::transpose ? Tensor(node_->operands[0])
                                            : made({NodeKind::transpose, site, {node_}});
}

Tensor matmul(const Tensor& a, const Tensor& b, CallSite site) {
  return made({NodeKind::matmul, site, {node_of(a), node_of(b)}});
}

std::shared_ptr<const TensorNode> TensorOperand::of_number(const Operand& number) {
  return node_of(made({.kind = NodeKind::number, .site = number.site(), .number = number}));
}

Tensor apply_elementwise(detail::Elementwise function, const std::vector<TensorOperand>& operands) {
  TensorNode node{.kind = NodeKind::elementwise,
                  .site = operands[0].site_,
                  .function = levels::scalar_function(function)};
  for (const TensorOperand& operand : operands) node.operands.push_back(operand.node_);
  return made(std::move(node));
}

Tensor fast::div(const TensorOperand& a, const TensorOperand& b) {
  return apply_elementwise(detail::Elementwise::fast_divide, {a, b});
}

Fused::Definition Fused::define(std::string name, std::size_t inputs,
                                const std::function<Tensors(const Tensors&)>& body, CallSite site) {
  Tensors parameters;
  for (std::size_t i = 0; i < inputs; ++i)
    parameters.push_back(made({.kind = NodeKind::input, .site = site, .input = i}));
  levels::Graph graph{std::move(name), inputs};
  Sorter sorter(graph, parameters);
  for (const Tensor& output : body(parameters))
    graph.outputs.push_back(sorter.add(node_of(output)));
  if (graph.outputs.empty()) graph.refuse(site, "it returns nothing");
  std::optional<levels::MatmulCall> matmul;
  if (graph.has(NodeKind::matmul)) matmul.emplace(graph);
  for (const levels::Graph::Node& node : graph.nodes) {
    if (!matmul && node->kind == NodeKind::transpose)
      graph.refuse(node->site,
                   "only a matmul can read a transpose; pass a transposed view instead");
  }
  return std::make_shared<const detail::FusedDefinition>(
      detail::FusedDefinition{std::move(graph), std::move(matmul)});
}

}  // namespace lanewise::inline LANEWISE_ABI
