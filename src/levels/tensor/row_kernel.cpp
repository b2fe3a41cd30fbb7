#include "levels/tensor/row_kernel.hpp"

#include "levels/existing_elements.hpp"
#include "levels/tensor/row.hpp"

#include <map>
#include <set>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

using Of = Row::Piece::Of;

Reduction reduction_of(const Graph::Node& node) {
  return node->kind == NodeKind::sum   ? Reduction::sum
         : node->kind == NodeKind::max ? Reduction::max
                                       : Reduction::min;
}

/// A piece of the row, and the nodes that have been evaluated on it.
struct Evaluation {
  Row::Piece piece;
  std::map<std::size_t, Tile> tiles{};
};

class RowWalk {
 public:
  RowWalk(const RowConfig& config, Arguments& args)
      : config_(config),
        graph_(config.definition->graph),
        passes_(graph_, config.operands),
        row_(config, args),
        one_each_(TileLayout::coalesced({config.tuning.threads}, config.tuning.threads)),
        loops_(config.streams || config.tuning.shared),
        layout_(TileLayout::coalesced(
            {std::int64_t{config.tuning.threads} * (loops_ ? chunk_values : config.tuning.values)},
            config.tuning.threads, config.vector)),
        of_row_(graph_.nodes.size()) {}

  void run() {
    grid::wait_for_previous();
    grid::allow_next();
    start_loads();
    // This waits for the cluster to start, while the loads are in flight.
    if (cluster::blocks() > 1) gather_.emplace("partial results", u32, 2);
    if (!staged_.empty()) cp_async::wait();
    for (int pass = 0; pass < passes_.reducing; ++pass) {
      evaluate_narrow(pass);
      reduce_row(pass);
    }
    evaluate_narrow(passes_.reducing);
    write_outputs();
  }

 private:
  [[nodiscard]] std::int64_t length() const { return layout_.shape()[0]; }
  [[nodiscard]] int chunks() const { return config_.tuning.values / chunk_values; }

  [[nodiscard]] Loop<Row::Piece> looped_pieces() const {
    if (config_.streams) {
      return range(row_.part() * length(), row_.body_length(), cluster::blocks() * length())
          .map([this](const Value& first) { return Row::Piece{Of::body, layout_, first}; });
    }
    return range(chunks()).map([this](const Value& chunk) {
      return Row::Piece{Of::staged_body, layout_, (row_.part() * chunks() + chunk) * length(),
                        chunk};
    });
  }

  void start_loads() {
    if (!loops_) held_.push_back({{Of::body, layout_, row_.part() * length()}});
    if (config_.ragged_like) held_.push_back({{Of::edges, one_each_}});
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      if (graph_.nodes[i]->kind != NodeKind::input || !passes_.is_wide[i]) continue;
      const std::size_t input = graph_.nodes[i]->input;
      const RowOperand& operand = config_.operands[input];
      // What every row shares comes from a cache, and can wait until it is needed.
      if (!operand.varies_by_row || passes_.reads[input] == 0) continue;
      if (config_.tuning.shared && !config_.streams && passes_.reads[input] > 1 &&
          operand.has_vectors && config_.vector * byte_width(operand.type) >= 4)
        stage(input);
      for (Evaluation& held : held_) evaluate(i, held);
    }
    if (!staged_.empty()) cp_async::commit();
  }

  /// Each thread reads back only what it copied, so no barrier is needed.
  void stage(std::size_t input) {
    const SharedTensor copy(detail::text("input ", input), config_.operands[input].type,
                            {chunks(), length()});
    for (const Row::Piece piece : looped_pieces())
      cp_async::copy(copy[piece.chunk], row_.source(input, piece), layout_);
    staged_.emplace(input, copy);
  }

  const Tile& evaluate(std::size_t i, Evaluation& on) const {
    if (const auto found = on.tiles.find(i); found != on.tiles.end()) return found->second;
    const Graph::Node& node = graph_.nodes[i];
    const auto kept = [&](const Tile& tile) -> const Tile& {
      return on.tiles.emplace(i, tile).first->second;
    };
    if (node->kind == NodeKind::positions) return kept(row_.positions(on.piece));
    if (node->kind == NodeKind::input) {
      const auto copy = staged_.find(node->input);
      if (copy == staged_.end() || on.piece.of != Of::staged_body)
        return kept(row_.read(node->input, on.piece));
      return kept(load(copy->second[on.piece.chunk], layout_).map(widened));
    }
    std::vector<TileOperand> operands;
    operands.reserve(node.operands.size());
    for (const std::size_t j : node.operands)
      operands.push_back(passes_.is_wide[j] ? TileOperand(evaluate(j, on)) : *of_row_[j]);
    detail::at(node->site);
    return kept(for_each_existing(node->function, operands, on.piece.layout,
                                  [&] { return row_.exists(on.piece) & row_.exists(); }));
  }

  /// All that has one value for the row, and is known after this many passes.
  void evaluate_narrow(int passes) {
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      if (passes_.is_wide[i] || of_row_[i] || passes_.known_after[i] != passes) continue;
      const Graph::Node& node = graph_.nodes[i];
      detail::at(node->site);
      of_row_[i].emplace(narrow_value(node));
    }
  }

  [[nodiscard]] Operand narrow_value(const Graph::Node& node) const {
    if (node->kind == NodeKind::number) return *node->number;
    if (node->kind == NodeKind::input) return row_.read(node->input);
    if (node->kind == NodeKind::positions) return constant(i32, 0);
    if (node->kind == NodeKind::extent)
      return passes_.is_wide[node.operands[0]] ? row_.width().to(f32) : constant(f32, 1);
    std::vector<Operand> operands;
    operands.reserve(node.operands.size());
    for (const std::size_t j : node.operands) operands.push_back(*of_row_[j]);
    return node->reduces() ? operands[0] : if_existing(node->function, operands, row_.exists());
  }

  /// This thread's share of a reduction. A vector exists whole or not at all.
  Value partial(std::size_t i, Evaluation& on) const {
    const Graph::Node& node = graph_.nodes[i];
    const Tile& values = evaluate(node.operands[0], on);
    detail::at(node->site);
    const Tile exists = row_.exists(on.piece);
    const Combine combine = combine_of(reduction_of(node));
    const auto vector = static_cast<std::size_t>(on.piece.in_body() ? config_.vector : 1);
    std::vector<Value> parts;
    for (std::size_t first = 0; first < values.values().size(); first += vector) {
      parts.push_back(
          where(exists.values()[first],
                detail::combined(std::span(values.values()).subspan(first, vector), combine),
                identity_of(reduction_of(node), values.dtype())));
    }
    return detail::combined(parts, combine);
  }

  void reduce_row(int pass) {
    std::map<std::size_t, Var> totals;
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      const Graph::Node& node = graph_.nodes[i];
      if (!node->reduces() || !passes_.is_wide[node.operands[0]] ||
          passes_.known_after[i] != pass + 1)
        continue;
      std::vector<Value> parts;
      parts.reserve(held_.size());
      for (Evaluation& held : held_) parts.push_back(partial(i, held));
      // Only the type of this is used.
      Evaluation sample{{Of::body, one_each_, constant(i32, 0)}};
      if (parts.empty())
        parts.push_back(
            identity_of(reduction_of(node), evaluate(node.operands[0], sample).dtype()));
      totals.emplace(i, detail::combined(parts, combine_of(reduction_of(node))));
    }
    if (loops_) {
      for (const Row::Piece piece : looped_pieces()) {
        Evaluation on{piece};
        for (auto& [i, total] : totals)
          total = combine_of(reduction_of(graph_.nodes[i]))(total, partial(i, on));
      }
    }
    for (const auto& [i, total] : totals) {
      const Reduction reduction = reduction_of(graph_.nodes[i]);
      const Value whole = joined(total, combine_of(reduction));
      // An empty row has only the identity, which for these is NaN.
      const bool is_extreme = is_float(whole.dtype()) && reduction != Reduction::sum;
      of_row_[i].emplace(
          is_extreme
              ? where(row_.width() == 0, reduction == Reduction::max ? -infinity : infinity, whole)
              : whole);
    }
  }

  /// Across the row's threads, in every block of the cluster.
  Value joined(const Value& own, const Combine& combine) {
    const Value block = reduce(Tile(one_each_, {own}), 0, combine).values()[0];
    if (!gather_) return block;
    const DType type = block.dtype();
    const Value bits = (type == f32 ? block.bitcast(u32) : block).to(u64);
    const std::vector<Tile> words = (*gather_)({bits.to(u32), (bits >> 32).to(u32)});
    const Tile parts = type == f32
                           ? words[0].map([](const Value& word) { return word.bitcast(f32); })
                           : (words[0].to(u64) | words[1].to(u64) << 32).to(type);
    return reduce(parts, 0, combine).values()[0];
  }

  void write_outputs() {
    const auto check = [&](std::size_t output, DType type) {
      const DType stored = config_.operands[graph_.input_count + output].type;
      detail::at(graph_.nodes[graph_.outputs[output]]->site);
      check_output(output, type, stored);
    };
    const auto write_wide = [&](Evaluation& on) {
      // An output may be an input, so every read comes first.
      for (const std::size_t i : graph_.outputs) {
        if (passes_.is_wide[i]) evaluate(i, on);
      }
      for (std::size_t output = 0; output < graph_.outputs.size(); ++output) {
        if (!passes_.is_wide[graph_.outputs[output]]) continue;
        const Tile& values = evaluate(graph_.outputs[output], on);
        check(output, values.dtype());
        row_.write(graph_.input_count + output, on.piece, values);
      }
    };
    for (Evaluation& held : held_) write_wide(held);
    if (loops_) {
      for (const Row::Piece piece : looped_pieces()) {
        Evaluation on{piece};
        write_wide(on);
      }
    }
    for (std::size_t output = 0; output < graph_.outputs.size(); ++output) {
      if (passes_.is_wide[graph_.outputs[output]]) continue;
      const Value value = of_row_[graph_.outputs[output]]->value();
      check(output, value.dtype());
      row_.write(graph_.input_count + output, value);
    }
  }

  const RowConfig& config_;
  const Graph& graph_;
  Passes passes_;
  Row row_;
  TileLayout one_each_;
  bool loops_;
  TileLayout layout_;
  /// For each node that is not wide, once it is known.
  std::vector<std::optional<Operand>> of_row_;
  /// What stays in registers from pass to pass.
  std::vector<Evaluation> held_;
  std::map<std::size_t, SharedTensor> staged_;
  std::optional<cluster::Gather> gather_;
};

}  // namespace

Passes::Passes(const Graph& graph, const std::vector<RowOperand>& operands)
    : reads(graph.input_count) {
  for (const Graph::Node& node : graph.nodes) {
    bool wide = node->kind == NodeKind::input && operands[node->input].is_wide;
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
    if (node->kind == NodeKind::input) reads[node->input] = static_cast<int>(needed[i].size());
    for (const std::size_t operand : node.operands) {
      if (node->kind == NodeKind::elementwise)
        needed[operand].insert(needed[i].begin(), needed[i].end());
    }
  }
}

Kernel row_kernel(const RowConfig& config) {
  const Graph& graph = config.definition->graph;
  const KernelOptions options{.target = config.target,
                              .threads = config.block_threads(),
                              .cluster = config.tuning.cluster,
                              .min_blocks_per_sm = 0};
  return trace(
      graph.name, options, [&](Arguments& args) { RowWalk(config, args).run(); },
      graph.nodes.back()->site);
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
