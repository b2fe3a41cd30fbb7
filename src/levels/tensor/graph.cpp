#include "levels/tensor/graph.hpp"

#include <lanewise/dsl/trace.hpp>

#include <algorithm>
#include <set>

namespace lanewise::inline LANEWISE_ABI {
namespace levels {
namespace {

using detail::TensorNode;

class Sorter {
 public:
  Sorter(Graph& graph, const std::vector<Tensor>& inputs) : graph_(graph), inputs_(inputs) {}

  std::size_t add(const std::shared_ptr<const TensorNode>& node, int depth = 0) {
    if (const auto found = numbers_.find(node.get()); found != numbers_.end()) return found->second;
    if (depth > deepest_graph) graph_.refuse(node->site, "it is more than 1000 operations deep");
    if (node->kind == NodeKind::input &&
        (node->index >= inputs_.size() || node_of(inputs_[node->index]) != node))
      graph_.refuse(node->site, "it uses a Tensor from another function");
    std::vector<std::size_t> operands;
    operands.reserve(node->operands.size());
    for (const auto& operand : node->operands) operands.push_back(add(operand, depth + 1));
    graph_.nodes.push_back({node, operands});
    return numbers_[node.get()] = graph_.nodes.size() - 1;
  }

 private:
  Graph& graph_;
  const std::vector<Tensor>& inputs_;
  std::map<const TensorNode*, std::size_t> numbers_;
};

/// `values` stand for the earlier nodes.
Operand sample_of(const Graph& graph, const Graph::Node& node, const std::vector<Operand>& values,
                  const std::vector<DType>& inputs) {
  if (node->kind == NodeKind::number) return *node->number;
  if (node->kind == NodeKind::input) return widened(unknown_value(inputs[node->index]));
  if (node->kind == NodeKind::positions) return unknown_value(i32);
  if (node->kind == NodeKind::extent || node->kind == NodeKind::matmul) return unknown_value(f32);
  std::vector<Operand> operands;
  operands.reserve(node.operands.size());
  for (const std::size_t operand : node.operands) operands.push_back(values[operand]);
  detail::at(node->site);
  if (node->kind == NodeKind::elementwise) return node->function(operands);
  if (node->kind == NodeKind::take && !is_integer(operands[1].dtype()))
    detail::trace_error("an index must be an integer, not ", operands[1].dtype());
  for (const Operand& other : operands) {
    if (node->kind == NodeKind::concatenate && other.dtype() != operands[0].dtype())
      detail::trace_error(operands[0].dtype(), " and ", other.dtype(),
                          " cannot be concatenated; convert with .to()");
  }
  if (node->kind != NodeKind::member || node->index == 0) return operands[0];
  const Graph::Node& whole = graph.nodes[node.operands[0]];
  return whole->kind == NodeKind::sort ? Operand(unknown_value(i32))
                                       : values[whole.operands[node->index]];
}

}  // namespace

void add_nodes(Graph& graph, const std::vector<Tensor>& inputs,
               const std::vector<Tensor>& outputs) {
  Sorter sorter(graph, inputs);
  for (const Tensor& output : outputs) graph.outputs.push_back(sorter.add(node_of(output)));
}

bool Graph::walks_rows() const {
  return std::ranges::all_of(nodes, [](const Node& node) {
    const bool has_axis =
        node->reduces() || node->kind == NodeKind::positions || node->kind == NodeKind::extent;
    return node->kind <= NodeKind::elementwise || (has_axis && node->axis == -1);
  });
}

bool Graph::has(NodeKind kind) const {
  return std::ranges::any_of(nodes, [&](const Node& node) { return node->kind == kind; });
}

void Graph::refuse(CallSite site, const std::string& reason) const {
  detail::fail(ErrorKind::trace, site.file, ':', site.line, ": '", name,
               "' cannot be fused: ", reason);
}

Passes::Passes(const Graph& graph, const std::vector<RowOperand>& operands)
    : reads(graph.input_count()) {
  for (const Graph::Node& node : graph.nodes) {
    bool wide = node->kind == NodeKind::input && operands[node->index].is_wide;
    int after = 0;
    for (const std::size_t operand : node.operands) {
      wide = wide || is_wide[operand];
      after = std::max(after, known_after[operand]);
    }
    const bool only_measures = node->kind == NodeKind::extent || node->kind == NodeKind::positions;
    is_wide.push_back(wide && !node->reduces() && node->kind != NodeKind::extent);
    known_after.push_back(only_measures ? 0 : after + (wide && node->reduces() ? 1 : 0));
    reducing = std::max(reducing, known_after.back());
  }
  // From the outputs back: the passes in which each wide node is needed.
  std::vector<std::set<int>> needed(graph.nodes.size());
  for (const std::size_t output : graph.outputs) needed[output].insert(reducing);
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    const Graph::Node& node = graph.nodes[i];
    if (node->reduces()) needed[node.operands[0]].insert(known_after[i] - 1);
    if (node->kind == NodeKind::input) reads[node->index] = static_cast<int>(needed[i].size());
    for (const std::size_t operand : node.operands) {
      if (node->kind == NodeKind::elementwise)
        needed[operand].insert(needed[i].begin(), needed[i].end());
    }
    // Only the indices are read as they lie.
    if (node->kind == NodeKind::take)
      needed[node.operands[1]].insert(needed[i].begin(), needed[i].end());
  }
}

std::vector<DType> types_of(const Graph& graph, const std::vector<DType>& inputs) {
  // In a region that is dropped, since this is no part of the kernel.
  detail::at().open_region();
  std::vector<Operand> values;
  std::vector<DType> types;
  for (const Graph::Node& node : graph.nodes) {
    values.push_back(sample_of(graph, node, values, inputs));
    types.push_back(values.back().dtype());
  }
  detail::at().close_region();
  return types;
}

Value widened(const Value& value) { return is_narrow_float(value.dtype()) ? value.to(f32) : value; }

bool can_hold(DType stored, DType result) {
  const bool widens = !is_float(result) && bit_width(stored) > bit_width(result) &&
                      (is_signed_integer(stored) || !is_signed_integer(result));
  return result == stored || is_float(stored) || widens;
}

std::string misfit_text(std::size_t output, DType result, DType stored) {
  return detail::text("output ", output, " is ", stored, " but its result is ", result,
                      "; convert with .to()");
}

void check_output(std::size_t output, DType result, DType stored) {
  if (!can_hold(stored, result)) detail::trace_error(misfit_text(output, result, stored));
}

}  // namespace levels

std::vector<DType> detail::FusedDefinition::types_for(
    std::span<const LaunchArgument> inputs) const {
  std::vector<DType> given = graph.number_types;
  for (std::size_t i = 0; i < given.size(); ++i) {
    if (const auto* view = std::get_if<TensorView>(&inputs[i].content())) given[i] = view->dtype();
  }
  return types(given, [&] {
    std::vector<DType> found;
    trace(
        graph.name, {}, [&](Arguments&) { found = levels::types_of(graph, given); },
        graph.nodes.front()->site);
    return found;
  });
}

std::shared_ptr<const detail::FusedDefinition> detail::FusedDefinition::of_each_input(
    TensorNode::Kind kind, std::size_t inputs, CallSite site) const {
  // A stage's own key is longer.
  return stages({static_cast<std::size_t>(kind), inputs}, [&] {
    const auto simple = std::make_shared<FusedDefinition>();
    levels::Graph& own = simple->graph = {graph.name, std::vector(inputs, f32)};
    for (std::size_t i = 0; i < inputs; ++i) {
      const TensorNode input{.kind = levels::NodeKind::input, .site = site, .index = i};
      own.nodes.push_back({std::make_shared<const TensorNode>(input), {}});
      if (kind != levels::NodeKind::input) {
        own.nodes.push_back(
            {std::make_shared<const TensorNode>(TensorNode{kind, site}), {own.nodes.size() - 1}});
      }
      own.outputs.push_back(own.nodes.size() - 1);
    }
    return simple;
  });
}

Fused::Definition Fused::define(std::string name, const std::vector<DType>& number_types,
                                const std::function<Tensors(const Tensors&)>& body, CallSite site) {
  Tensors parameters;
  for (std::size_t i = 0; i < number_types.size(); ++i)
    parameters.push_back(levels::input_tensor(i, site));
  const auto definition = std::make_shared<detail::FusedDefinition>();
  levels::Graph& graph = definition->graph = {std::move(name), number_types};
  levels::add_nodes(graph, parameters, body(parameters));
  if (graph.outputs.empty()) graph.refuse(site, "it returns nothing");
  if (graph.has(levels::NodeKind::matmul)) definition->matmul.emplace(graph);
  return definition;
}

}  // namespace lanewise::inline LANEWISE_ABI
