// The rule for each kind of node. A node's gradient broadcasts to its shape, and is only spread out
// where a later step needs every element.

#include "levels/tensor/derivation.hpp"

#include "levels/tensor/terms.hpp"

#include <lanewise/dsl/trace.hpp>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

class Derivation {
 public:
  Derivation(const Graph& graph, const Shapes& shapes, std::vector<DType> types,
             const std::vector<bool>& wanted)
      : graph_(graph), shapes_(shapes), types_(std::move(types)), gradients_(graph.nodes.size()) {
    for (const Graph::Node& node : graph.nodes) {
      const bool has_members = node->kind >= NodeKind::tuple_reduce && node->kind <= NodeKind::sort;
      const bool follows =
          node->kind == NodeKind::input
              ? wanted[node->index]
              : std::ranges::any_of(node.operands, [&](auto i) { return varies_[i]; });
      varies_.push_back(follows && node->kind != NodeKind::extent &&
                        (has_members || is_float(types_[varies_.size()])));
    }
  }

  [[nodiscard]] Term term(std::size_t node) const {
    return {Tensor(graph_.nodes[node].source), pattern_of(shapes_[node]), types_[node]};
  }
  [[nodiscard]] const std::optional<Term>& gradient(std::size_t node) const {
    return gradients_[node];
  }

  void add(std::size_t node, const std::optional<Term>& share) {
    if (varies_[node]) gradients_[node] = added(gradients_[node], share, graph_.nodes[node]->site);
  }

  void run() {
    for (std::size_t node = graph_.nodes.size(); node-- > 0;) {
      site_ = graph_.nodes[node]->site;
      join_parts(node);
      if (members_.contains(node)) pass_on_members(node);
      if (gradients_[node]) pass_on(node, Term(*gradients_[node]));
    }
  }

 private:
  using Slots = std::vector<std::optional<Term>>;

  [[nodiscard]] Term spread(const Term& gradient, std::size_t node) const {
    return spread_like(gradient, term(node), site_);
  }

  /// The earliest node as long on that axis, since a walk computes what it measures.
  [[nodiscard]] std::size_t ruler(std::size_t node, int axis) const {
    if (graph_.nodes[node]->kind != NodeKind::elementwise) return node;
    const std::vector<std::size_t>& operands = graph_.nodes[node].operands;
    return ruler(
        *std::ranges::find_if(operands, [&](auto i) { return term(i).varies_along(axis); }), axis);
  }

  /// Adds up a share that is for each element of `whole`, along the axes where `operand` repeats.
  void add_summed(std::size_t operand, std::optional<Term> share, const Term& whole,
                  const std::function<Tensor(int axis)>& ruler_along) {
    if (!share || !varies_[operand]) return;
    std::vector<int> axes;
    bool keeps_rows = false;
    for (int axis = -1; -axis <= std::ssize(whole.pattern); --axis) {
      const bool repeats = whole.varies_along(axis) && !term(operand).varies_along(axis);
      if (share->varies_along(axis) && repeats) axes.push_back(axis);
      keeps_rows = keeps_rows || (axis < -1 && share->varies_along(axis) && !repeats);
    }
    const Term given = *share;
    if (!axes.empty() && axes[0] < -1 && !keeps_rows) {
      share = {share->tensor.sum_rows(site_), {share->pattern.back()}};
      axes.clear();
    }
    for (const int axis : axes) {
      share->tensor = share->tensor.sum(axis, site_);
      share->pattern.end()[axis] = 1;
    }
    for (int axis = -1; -axis <= std::ssize(whole.pattern); --axis) {
      if (whole.varies_along(axis) && !term(operand).varies_along(axis) &&
          !given.varies_along(axis))
        share->tensor = TensorOperand(share->tensor, site_) *
                        tensor_of({NodeKind::extent, site_, {node_of(ruler_along(axis))}, axis});
    }
    add(operand, share);
  }

  void add_summed(std::size_t operand, const std::optional<Term>& share, std::size_t node) {
    add_summed(operand, share, term(node),
               [&](int axis) { return term(ruler(node, axis)).tensor; });
  }
  void add_summed(std::size_t operand, const std::optional<Term>& share, const Term& whole) {
    add_summed(operand, share, whole, [&](int) { return whole.tensor; });
  }

  [[nodiscard]] Terms operands_of(std::size_t node) const {
    Terms terms;
    for (const std::size_t operand : graph_.nodes[node].operands) terms.push_back(term(operand));
    return terms;
  }

  void pass_on(std::size_t node, const Term& g) {
    const Graph::Node& own = graph_.nodes[node];
    const int axis = shapes_.axis_of(node);
    const std::size_t first = own.operands.empty() ? node : own.operands[0];
    const Term x = term(first);
    const auto give = [&](const Tensor& share) { add(first, Term{share, x.pattern}); };
    switch (own->kind) {
      case NodeKind::input:
      case NodeKind::number:
      case NodeKind::positions:
      case NodeKind::extent:
      case NodeKind::tuple_reduce:
      case NodeKind::scan:
      case NodeKind::sort:
        return;
      case NodeKind::elementwise:
        return pass_on_elements(node, g);
      case NodeKind::sum:
      case NodeKind::sum_rows:
        return add(first, g);
      case NodeKind::max:
      case NodeKind::min: {
        // Ties share it evenly, as in PyTorch's amax.
        const Tensor wins = TensorOperand(x.tensor, site_) == term(node).tensor;
        return add(first, Term{where(wins, g.tensor / wins.to(f32, site_).sum(axis, site_), 0),
                               broadcast_shape(x.pattern, g.pattern).value()});
      }
      case NodeKind::take:
        return pass_on_taken(node, g);
      case NodeKind::member: {
        Slots& slots = members_[first];
        slots.resize(std::max<std::size_t>(graph_.nodes[first].operands.size(), 2));
        slots[own->index] = added(slots[own->index], g, site_);
        return;
      }
      case NodeKind::transpose:
        return give(
            spread(g, node).tensor.transposed(own->axis, static_cast<int>(own->numbers[0]), site_));
      case NodeKind::reshape:
        return give(tensor_of(
            {NodeKind::reshape, site_, {node_of(spread(g, node).tensor), node_of(x.tensor)}}));
      case NodeKind::slice:
        if (own->numbers[1] == 0) return;
        return give(spread(g, node).tensor.take(
            x.tensor.positions(axis, site_).to(i64, site_) - own->numbers[0], axis, site_));
      case NodeKind::part: {
        Slots& slots = parts_[first][{axis, own->numbers[0]}];
        slots.resize(static_cast<std::size_t>(own->numbers[0]));
        slots[own->index] = added(slots[own->index], g, site_);
        return;
      }
      case NodeKind::concatenate: {
        detail::TensorNode piece{NodeKind::slice, site_, {node_of(spread(g, node).tensor)}, axis};
        for (const std::size_t part : own.operands) {
          piece.operands.push_back(graph_.nodes[part].source);
          add(part, Term{tensor_of(piece), term(part).pattern});
        }
        return;
      }
      case NodeKind::matmul:
        return pass_on_product(node, spread(g, node));
      case NodeKind::scatter:
        detail::fail(ErrorKind::internal, "only a backward pass has a scatter");
    }
  }

  void pass_on_elements(std::size_t node, const Term& g) {
    const Graph::Node& own = graph_.nodes[node];
    const auto function = [each = own->function](const std::vector<Operand>& x) {
      return ValueTuple{each(x)};
    };
    for (std::size_t i = 0; i < own.operands.size(); ++i) {
      if (varies_[own.operands[i]])
        add_summed(own.operands[i], pulled_back(function, operands_of(node), i, {g}, site_), node);
    }
  }

  void add_scattered(std::size_t table, const Term& values, const Tensor& indices, int axis) {
    const Term like = term(table);
    add(table, Term{tensor_of({NodeKind::scatter,
                               site_,
                               {node_of(values.tensor), node_of(indices), node_of(like.tensor)},
                               axis}),
                    like.pattern});
  }

  void pass_on_taken(std::size_t node, const Term& g) {
    const std::size_t table = graph_.nodes[node].operands[0];
    const Term indices = term(graph_.nodes[node].operands[1]);
    const int axis = shapes_.axis_of(node);
    bool is_one_each = !indices.varies_along(axis);
    for (int other = -1; -other <= std::ssize(indices.pattern); --other)
      is_one_each =
          is_one_each && (!indices.varies_along(other) || term(table).varies_along(other));
    if (!is_one_each) return add_scattered(table, spread(g, node), indices.tensor, axis);
    // As with labels. This stays in the walk along the line.
    const Term line = positions_term(
        term(term(table).varies_along(axis) ? ruler(table, axis) : table), axis, site_);
    const auto hit = [](const std::vector<Operand>& x) {
      const DType type = bit_width(x[1].dtype()) < 32 || x[1].dtype() == i32 ? i32 : i64;
      return where(x[0].value().to(type) == x[1].value().to(type), x[2], 0);
    };
    add(table, mapped(hit, {line, indices, g}, site_));
  }

  void pass_on_product(std::size_t node, const Term& g) {
    const std::vector<std::size_t>& sides = graph_.nodes[node].operands;
    for (std::size_t side = 0; side < 2; ++side) {
      detail::TensorNode product{NodeKind::matmul, site_, {2, node_of(g.tensor)}};
      product.index = 1 - side;
      product.operands[1 - side] = node_of(term(sides[1 - side]).tensor.transposed(site_));
      Term share{tensor_of(product), g.pattern};
      std::ranges::copy(std::span<const std::int64_t>(term(sides[side]).pattern).last(2),
                        share.pattern.end() - 2);
      add_summed(sides[side], share, share);
    }
  }

  void pass_on_members(std::size_t node) {
    const Graph::Node& own = graph_.nodes[node];
    const int axis = shapes_.axis_of(node);
    Slots given = members_.at(node);
    if (own->kind == NodeKind::sort) {
      const Term values{member_of(own.source, 0), term(node).pattern};
      return add_scattered(own.operands[0], spread_like(given[0].value(), values, site_),
                           member_of(own.source, 1), axis);
    }
    // A reduction is the first result of a backward scan.
    const bool reduces = own->kind == NodeKind::tuple_reduce;
    detail::TensorNode scan = *own.source;
    scan.kind = NodeKind::scan;
    scan.is_reversed = scan.is_reversed || reduces;
    const auto whole = reduces ? node_of(tensor_of(scan)) : own.source;
    const Terms operands = operands_of(node);
    Terms results;
    for (const Term& operand : operands) {
      results.push_back(
          {member_of(whole, results.size()), pattern_of(shapes_.operands_of(node)), operand.type});
    }
    given.resize(operands.size());
    for (std::optional<Term>& g : given) {
      if (g && reduces)
        g = mapped([](const std::vector<Operand>& x) { return where(x[0] == 0, x[1], 0); },
                   {positions_term(results[0], axis, site_), *g}, site_);
    }
    const Slots shares = scan_gradients(scan, axis, operands, results, given);
    for (std::size_t i = 0; i < shares.size(); ++i)
      add_summed(own.operands[i], shares[i], results[0]);
  }

  void join_parts(std::size_t node) {
    for (const auto& [cut, slots] : parts_[node]) {
      const auto [axis, count] = cut;
      const auto is_part = [&, along = axis, parts = count](const Graph::Node& other) {
        return other->kind == NodeKind::part && other.operands[0] == node &&
               other->numbers[0] == parts &&
               shapes_.axis_of(static_cast<std::size_t>(&other - graph_.nodes.data())) == along;
      };
      const auto any_part = static_cast<std::size_t>(std::ranges::find_if(graph_.nodes, is_part) -
                                                     graph_.nodes.begin());
      std::vector<Tensor> pieces;
      for (const std::optional<Term>& slot : slots)
        pieces.push_back(spread(slot.value_or(number_term(0, site_)), any_part).tensor);
      add(node, Term{concatenate(pieces, axis, site_), term(node).pattern});
    }
  }

  const Graph& graph_;
  const Shapes& shapes_;
  std::vector<DType> types_;
  /// Whether a node can change with a wanted input.
  std::vector<bool> varies_;
  Slots gradients_;
  /// By the node that has several results.
  std::map<std::size_t, Slots> members_;
  /// By the node that is split, then by the axis and the number of parts.
  std::map<std::size_t, std::map<std::pair<int, std::int64_t>, Slots>> parts_;
  CallSite site_;
};

std::shared_ptr<const detail::FusedDefinition> derived(const detail::FusedDefinition& forward,
                                                       const Shapes& shapes,
                                                       const std::vector<LaunchArgument>& operands,
                                                       const BackwardRequest& request) {
  const std::vector<bool>& wanted = request.wanted;
  const Graph& graph = forward.graph;
  const CallSite site = graph.nodes.front()->site;
  std::vector<Tensor> inputs;
  inputs.reserve(operands.size());
  for (std::size_t i = 0; i < operands.size(); ++i) inputs.push_back(input_tensor(i, site));
  std::map<std::size_t, std::size_t> node_of_input;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    if (graph.nodes[i]->kind != NodeKind::input) continue;
    node_of_input[graph.nodes[i]->index] = i;
    inputs[graph.nodes[i]->index] = Tensor(graph.nodes[i].source);
  }
  const auto given = [&](std::size_t i) {
    return Term{inputs[i], pattern_of(shape_of(operands[i]))};
  };

  Derivation derivation(graph, shapes, forward.types_for(operands), wanted);
  std::vector<Tensor> outputs;
  const auto derive = [&](Arguments&) {
    std::size_t next = graph.input_count();
    for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
      if (request.has_gradient[i]) derivation.add(graph.outputs[i], given(next++));
    }
    derivation.run();
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (!wanted[i]) continue;
      const auto node = node_of_input.find(i);
      const std::optional<Term> found =
          node != node_of_input.end() ? derivation.gradient(node->second) : std::nullopt;
      outputs.push_back(
          spread_like(found.value_or(number_term(0, site)), given(i), site, false).tensor);
    }
  };
  trace(graph.name, {}, derive, site);
  for (std::size_t i = 0; request.gives_outputs && i < graph.outputs.size(); ++i)
    outputs.emplace_back(graph.nodes[graph.outputs[i]].source);

  const auto backward = std::make_shared<detail::FusedDefinition>();
  backward->graph = {graph.name + "_backward", graph.number_types};
  backward->graph.number_types.resize(operands.size(), f32);
  add_nodes(backward->graph, inputs, outputs);
  return backward;
}

}  // namespace

std::shared_ptr<const detail::FusedDefinition> backward_of(
    const detail::FusedDefinition& forward, const Shapes& shapes,
    const std::vector<LaunchArgument>& operands, const BackwardRequest& request) {
  std::vector<std::int64_t> key(request.has_gradient.begin(), request.has_gradient.end());
  key.insert(key.end(), request.wanted.begin(), request.wanted.end());
  key.push_back(request.gives_outputs ? 1 : 0);
  const auto add = [&](const Shape& shape) {
    std::int64_t bits = 1;
    for (const std::int64_t extent : shape) bits = 2 * bits + (extent == 1 ? 1 : 0);
    key.push_back(bits);
  };
  for (std::size_t node = 0; node < forward.graph.nodes.size(); ++node) add(shapes[node]);
  for (const LaunchArgument& operand : operands) {
    add(shape_of(operand));
    const auto* view = std::get_if<TensorView>(&operand.content());
    key.push_back(view != nullptr ? static_cast<std::int64_t>(view->dtype()) : -1);
  }
  return forward.backwards(key, [&] { return derived(forward, shapes, operands, request); });
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
