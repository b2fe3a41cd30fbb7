// One or two products and what follows them, as the library's GEMM with an epilogue.

#include "levels/existing_elements.hpp"
#include "levels/tensor/graph.hpp"
#include "support/checks.hpp"

#include <algorithm>
#include <map>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

using Matrix = MatmulCall::Matrix;

Matrix matrix_of(const Graph& graph, const Graph::Node& product, std::size_t side) {
  const Graph::Node& operand = graph.nodes[product.operands[side]];
  const bool transposed = operand->kind == NodeKind::transpose;
  const Graph::Node& source = transposed ? graph.nodes[operand.operands[0]] : operand;
  if (source->kind != NodeKind::input) {
    graph.refuse(product->site,
                 "a matmul reads inputs or their transposes, not computed tensors; compute this "
                 "operand in a call of its own");
  }
  return {source->input, transposed};
}

/// The position of `item`, which is added if it is new.
template <class T>
std::size_t place_of(std::vector<T>& items, const T& item) {
  const auto place = static_cast<std::size_t>(std::ranges::find(items, item) - items.begin());
  if (place == items.size()) items.push_back(item);
  return place;
}

/// `slots` numbers each product, and each input that the epilogue takes.
Tile evaluated(const Graph& graph, const std::map<std::size_t, std::size_t>& slots,
               const Tile& product, const EpilogueInputs& inputs) {
  std::vector<std::optional<TileOperand>> results(graph.nodes.size());
  std::optional<Tile> last;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const Graph::Node& node = graph.nodes[i];
    if (node->kind == NodeKind::number) {
      results[i].emplace(*node->number);
      continue;
    }
    if (node->kind == NodeKind::elementwise) {
      std::vector<TileOperand> operands;
      operands.reserve(node.operands.size());
      for (const std::size_t operand : node.operands) operands.push_back(*results[operand]);
      detail::at(node->site);
      last.emplace(for_each_existing(node->function, operands, product.layout(), inputs.inside));
    } else if (node->kind == NodeKind::positions) {
      last.emplace(inputs.column);
    } else if (node->kind == NodeKind::matmul) {
      last.emplace(slots.at(i) == 0 ? product : inputs.second());
    } else if (slots.contains(i)) {
      last.emplace(inputs[slots.at(i)]);
    } else {
      continue;
    }
    results[i].emplace(*last);
  }
  return *last;
}

}  // namespace

MatmulCall::MatmulCall(const Graph& graph) {
  std::map<std::size_t, std::size_t> slots;
  std::vector<bool> follows_product(graph.nodes.size());
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const Graph::Node& node = graph.nodes[i];
    const auto require = [&](bool holds, const char* reason) {
      if (!holds) graph.refuse(node->site, reason);
    };
    follows_product[i] =
        node->kind == NodeKind::matmul ||
        std::ranges::any_of(node.operands, [&](auto j) { return follows_product[j]; });
    require(!node->reduces(),
            "a GEMM's block holds only part of each row, so it cannot reduce; use a second call");
    require(node->kind != NodeKind::positions || follows_product[i],
            "beside a matmul, only the product has positions");
    if (node->kind == NodeKind::matmul) {
      require(graph.outputs.size() == 1, "a GEMM writes only one output");
      require(b.empty() || matrix_of(graph, node, 0) == a,
              "two matmuls must have the same first operand");
      a = matrix_of(graph, node, 0);
      slots[i] = place_of(b, matrix_of(graph, node, 1));
      require(b.size() <= 2, "a GEMM computes at most two products");
    }
    for (const std::size_t j : node.operands) {
      const Graph::Node& operand = graph.nodes[j];
      require(node->kind == NodeKind::matmul || operand->kind != NodeKind::transpose,
              "only a matmul can read a transpose; pass a transposed view instead");
      if (node->kind == NodeKind::elementwise && operand->kind == NodeKind::input)
        slots[j] = place_of(epilogue_inputs, operand->input);
    }
    require(epilogue_inputs.size() <= 8, "a GEMM takes at most 8 inputs beside its matrices");
    require(node->kind != NodeKind::transpose || i != graph.outputs[0],
            "only a matmul can read a transpose; pass a transposed view as the output instead");
  }
  epilogue.emplace(graph.name, [graph, slots](const Tile& product, const EpilogueInputs& inputs) {
    return evaluated(graph, slots, product, inputs);
  });
}

void MatmulCall::run(const std::string& name, const std::vector<LaunchArgument>& inputs,
                     const TensorView& out, const Stream& stream) const {
  const auto view = [&](const Matrix& matrix) {
    const auto* given = std::get_if<TensorView>(&inputs[matrix.input].content());
    if (given == nullptr || given->rank() < 2)
      support::Checks(name).refuse("input {} goes to a matmul, so it must be a matrix",
                                   matrix.input);
    return matrix.transposed ? given->transposed() : *given;
  };
  std::vector<LaunchArgument> others;
  others.reserve(epilogue_inputs.size());
  for (const std::size_t input : epilogue_inputs) others.push_back(inputs[input]);
  if (b.size() == 2) {
    dual_gemm(view(a), view(b[0]), view(b[1]), out, *epilogue, others, stream);
  } else {
    gemm(view(a), view(b[0]), out, *epilogue, others, stream);
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
