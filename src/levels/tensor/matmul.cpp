// One or two products and what follows them, as the library's GEMM with an epilogue.

#include "levels/existing_elements.hpp"
#include "levels/tensor/graph.hpp"
#include "support/checks.hpp"

#include <lanewise/ir/mma_table.hpp>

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
  return {source->index, transposed};
}

/// The position of `item`, which is added if it is new.
template <class T>
std::size_t place_of(std::vector<T>& items, const T& item) {
  const auto place = static_cast<std::size_t>(std::ranges::find(items, item) - items.begin());
  if (place == items.size()) items.push_back(item);
  return place;
}

/// `slots` numbers each product, and each input that the epilogue takes.
std::vector<Tile> evaluated(const Graph& graph, const std::map<std::size_t, std::size_t>& slots,
                            const Tile& product, const EpilogueInputs& inputs) {
  std::vector<std::optional<TileOperand>> results(graph.nodes.size());
  std::map<std::size_t, Tile> tiles;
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
      tiles.emplace(i,
                    for_each_existing(node->function, operands, product.layout(), inputs.inside));
    } else if (node->kind == NodeKind::positions) {
      tiles.emplace(i, inputs.column);
    } else if (node->kind == NodeKind::matmul) {
      tiles.emplace(i, slots.at(i) == 0 ? product : inputs.second());
    } else if (node->kind == NodeKind::sum) {
      // The GEMM adds it up.
      tiles.emplace(i, tiles.at(node.operands[0]));
    } else if (slots.contains(i)) {
      tiles.emplace(i, inputs[slots.at(i)]);
    } else {
      continue;
    }
    results[i].emplace(tiles.at(i));
  }
  std::vector<Tile> outputs;
  outputs.reserve(graph.outputs.size());
  for (const std::size_t output : graph.outputs) outputs.push_back(tiles.at(output));
  return outputs;
}

/// `follows_product` has an entry for each node up to this one.
void check_beside_matmul(const Graph& graph, std::size_t i,
                         const std::vector<bool>& follows_product) {
  const Graph::Node& node = graph.nodes[i];
  const auto require = [&](bool holds, const char* reason) {
    if (!holds) graph.refuse(node->site, reason);
  };
  const bool is_output = std::ranges::find(graph.outputs, i) != graph.outputs.end();
  const bool is_row_sum = node->kind == NodeKind::sum && node->axis == -1 && is_output;
  require(!node->reduces() || (is_row_sum && i != graph.outputs[0]),
          "a GEMM's block holds only part of each row, so it cannot reduce, except to sum a row "
          "into an "
          "output after the first; use a second call");
  require(node->kind <= NodeKind::sum || node->kind == NodeKind::matmul ||
              (node->kind == NodeKind::positions && node->axis == -1) ||
              (node->kind == NodeKind::transpose && node->axis == -1 && node->numbers[0] == -2),
          "only elementwise steps can follow a matmul; use a second call");
  require(node->kind != NodeKind::positions || follows_product[i],
          "beside a matmul, only the product has positions");
  require(node->kind != NodeKind::input || graph.number_types[node->index] == f32,
          "beside a matmul, numbers arrive as f32; pass a tensor of one element");
  require(node->kind != NodeKind::transpose || !is_output,
          "only a matmul can read a transpose; pass a transposed view as the output instead");
  require(!is_output || follows_product[i],
          "every output must follow from a matmul; compute this in a call of its own");
  for (const std::size_t j : node.operands) {
    require(node->kind == NodeKind::matmul || graph.nodes[j]->kind != NodeKind::transpose,
            "only a matmul can read a transpose; pass a transposed view instead");
    require(!graph.nodes[j]->reduces(),
            "a GEMM's block holds only part of each row, so it cannot reduce and go on; use a "
            "second call");
  }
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
    check_beside_matmul(graph, i, follows_product);
    if (node->kind == NodeKind::matmul) {
      require(b.empty() || matrix_of(graph, node, 0) == a,
              "two matmuls must have the same first operand");
      a = matrix_of(graph, node, 0);
      slots[i] = place_of(b, matrix_of(graph, node, 1));
      require(b.size() <= 2, "a GEMM computes at most two products");
    }
    for (const std::size_t j : node.operands) {
      const Graph::Node& operand = graph.nodes[j];
      if (node->kind == NodeKind::elementwise && operand->kind == NodeKind::input)
        slots[j] = place_of(epilogue_inputs, operand->index);
    }
    require(epilogue_inputs.size() <= 8, "a GEMM takes at most 8 inputs beside its matrices");
  }
  for (const std::size_t output : graph.outputs)
    is_summed.push_back(graph.nodes[output]->reduces());
  epilogue.emplace(graph.name, [graph, slots](const Tile& product, const EpilogueInputs& inputs) {
    return evaluated(graph, slots, product, inputs);
  });
}

void MatmulCall::run(const std::string& name, const std::vector<LaunchArgument>& inputs,
                     const std::vector<TensorView>& outputs, const Stream& stream) const {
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
  std::vector<TensorView> results = outputs;
  for (std::size_t i = 1; i < results.size(); ++i) {
    TensorView& result = results[i];
    if (is_summed[i] && result.rank() < outputs[0].rank()) result = result.unsqueeze(-1);
    Dims shape = outputs[0].shape();
    if (is_summed[i] && shape.size() > 0) shape[shape.size() - 1] = 1;
    const std::string own = detail::text("output ", i);
    support::Checks(name).shape({own, result}, shape, "the shape of its result");
  }
  for (const Matrix& other : b) {
    if (!detail::ir::can_mix(view(a).dtype(), view(other).dtype()))
      support::Checks(name).refuse("a matmul takes one type, but input {} is {} and input {} is {}",
                                   a.input, to_string(view(a).dtype()), other.input,
                                   to_string(view(other).dtype()));
  }
  if (b.size() == 2) {
    dual_gemm(view(a), view(b[0]), view(b[1]), results, *epilogue, others, stream);
  } else {
    gemm(view(a), view(b[0]), results, *epilogue, others, stream);
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
