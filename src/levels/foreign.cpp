#include "levels/foreign.hpp"

#include "levels/tensor/shapes.hpp"

#include <lanewise/ops/attention_scores.hpp>

#include <ranges>

namespace lanewise::inline LANEWISE_ABI {
namespace levels {
namespace {

using detail::Elementwise;

constexpr auto function_names = std::to_array<std::string_view>(
    {"add",     "subtract",   "multiply",    "divide", "remainder",  "bit_and", "bit_or",
     "bit_xor", "shift_left", "shift_right", "less",   "less_equal", "greater", "greater_equal",
     "equal",   "not_equal",  "min",         "max",    "pow",        "negate",  "logical_not",
     "bit_not", "abs",        "sqrt",        "rsqrt",  "floor",      "ceil",    "rint",
     "exp",     "exp2",       "log",         "log2",   "sin",        "cos",     "tanh",
     "erf",     "sigmoid",    "silu",        "gelu",   "relu",       "where"});
static_assert(function_names.size() == static_cast<std::size_t>(Elementwise::where) + 1);

/// A number on the host counts only by its kind.
DType common_type(std::span<const Operand> operands, DType least) {
  const auto order = [](DType type) {
    return std::tuple(is_float(type), type != boolean, bit_width(type), is_signed_integer(type));
  };
  DType common = least;
  for (const Operand& operand : operands) {
    DType type = operand.dtype();
    if (operand.is_host_number() && type != boolean) type = is_float(type) ? f32 : i32;
    common = std::ranges::max(common, type, {}, order);
  }
  return common;
}

ScalarFunction promoting(Elementwise function, DType least) {
  return [=, plain = scalar_function(function)](std::vector<Operand> operands) {
    const auto promoted = std::span(operands).subspan(function == Elementwise::where ? 1 : 0);
    const DType type = common_type(promoted, least);
    for (Operand& operand : promoted) {
      if (!operand.is_host_number()) operand = operand.value().to(type);
    }
    const bool negates = function == Elementwise::bit_not && type == boolean;
    return negates ? !operands[0].value() : plain(operands);
  };
}

/// Of the elements that a modifier's graph has reached so far.
class ModifierSteps {
 public:
  ModifierSteps(const Tile& scores, const ScoreContext& at)
      : at_(&at),
        given_{scores, Tile::full(at.head.layout(), i32, at.batch), at.head, at.query, at.own_key,
               at.key} {}

  void add(const Graph& graph, std::size_t i) {
    const Graph::Node& node = graph.nodes[i];
    detail::at(node->site);
    if (node->kind == NodeKind::input) {
      if (node->index < given_.size()) return (void)tiles_.emplace(i, given_[node->index]);
      reads_.emplace(i, Read{node->index - given_.size(), {}});
    } else if (node->kind == NodeKind::take) {
      Read read = reads_.at(node.operands[0]);
      read.coordinates.push_back(operand(graph, node.operands[1]));
      const GlobalTensor& tensor = at_->tensor(read.input);
      if (std::ssize(read.coordinates) < tensor.rank()) return (void)reads_.emplace(i, read);
      tiles_.emplace(i, gather(tensor, read.coordinates, node->site).map(widened));
    } else if (node->kind == NodeKind::elementwise) {
      std::vector<TileOperand> operands;
      operands.reserve(node.operands.size());
      for (const std::size_t each : node.operands) operands.push_back(operand(graph, each));
      detail::at(node->site);
      tiles_.emplace(i, for_each_element(node->function, operands));
    }
  }

  [[nodiscard]] const Tile& operator[](std::size_t node) const { return tiles_.at(node); }

 private:
  struct Read {
    std::size_t input;
    std::vector<TileOperand> coordinates;
  };

  [[nodiscard]] TileOperand operand(const Graph& graph, std::size_t i) const {
    const Graph::Node& node = graph.nodes[i];
    if (node->kind == NodeKind::number) return {*node->number, node->site};
    return {tiles_.at(i), node->site};
  }

  const ScoreContext* at_;
  std::vector<Tile> given_;
  std::map<std::size_t, Tile> tiles_;
  std::map<std::size_t, Read> reads_;
};

}  // namespace
}  // namespace levels

namespace detail {

Tensor ForeignFunctions::apply(std::string_view function,
                               const std::vector<TensorOperand>& operands) {
  using enum Elementwise;
  if (function == "true_divide") return map_elements(levels::promoting(divide, f32), operands);
  const auto* const found = std::ranges::find(levels::function_names, function);
  if (found == levels::function_names.end())
    fail(ErrorKind::internal, "there is no function '", function, "'");
  const auto which = static_cast<Elementwise>(found - levels::function_names.begin());
  const bool needs_floats = which == pow || (which >= sqrt && which <= gelu);
  const bool needs_numbers = which <= remainder || which == negate;
  const DType least = needs_floats ? f32 : needs_numbers ? i32 : boolean;
  return map_elements(levels::promoting(which, least), operands);
}

Fused ForeignFunctions::fused(std::string name, std::size_t inputs, const Body& body,
                              CallSite site) {
  return Fused(Fused::define(std::move(name), std::vector(inputs, f32), body, site));
}

std::vector<TensorView> ForeignFunctions::results(const Fused& function,
                                                  const std::vector<LaunchArgument>& inputs) {
  const levels::Graph& graph = function.definition_->graph;
  const levels::Shapes shapes(graph, inputs);
  const std::vector<DType> types = function.definition_->types_for(inputs);
  std::vector<TensorView> results;
  results.reserve(graph.outputs.size());
  for (const std::size_t output : graph.outputs)
    results.emplace_back(nullptr, types[output], shapes[output]);
  return results;
}

ScoreModifier ForeignFunctions::modifier(const Fused& function) {
  const levels::Graph& graph = function.definition_->graph;
  for (const levels::Graph::Node& node : graph.nodes) {
    if (node->kind > levels::NodeKind::elementwise && node->kind != levels::NodeKind::take)
      graph.refuse(node->site, "a modifier sees one score at a time");
  }
  return {graph.name, [graph](const Tile& scores, const ScoreContext& at) {
            levels::ModifierSteps steps(scores, at);
            for (std::size_t i = 0; i < graph.nodes.size(); ++i) steps.add(graph, i);
            const Tile result = steps[graph.outputs[0]].broadcast(scores.layout());
            return result.dtype() == boolean ? result : result.to(f32);
          }};
}

}  // namespace detail
}  // namespace lanewise::inline LANEWISE_ABI
