#include "levels/tensor/row_kernel.hpp"

#include "levels/existing_elements.hpp"
#include "levels/tensor/cluster_totals.hpp"
#include "levels/tensor/rows_ahead.hpp"

#include <map>
#include <set>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

using Of = Row::Piece::Of;

/// A piece of the row, and the nodes that have been evaluated on it.
struct Evaluation {
  Row::Piece piece;
  std::map<std::size_t, Tile> tiles{};
};

/// By the output's number: the sums over the rows that this thread has walked.
using RowSums = std::map<std::size_t, TileVar>;

class RowWalk {
 public:
  RowWalk(const RowConfig& config, const RowArguments& arguments, const Value& order, RowSums& sums,
          const RowsAhead* ahead = nullptr)
      : config_(config),
        graph_(config.definition->graph),
        passes_(graph_, config.operands),
        row_(config, arguments, order),
        sums_(sums),
        ahead_(ahead),
        one_each_(TileLayout::coalesced({config.tuning.threads}, config.tuning.threads)),
        loops_(config.streams || config.tuning.shared),
        layout_(TileLayout::coalesced(
            {std::int64_t{config.tuning.threads} * (loops_ ? chunk_values : config.tuning.values)},
            config.tuning.threads, config.vector)),
        of_row_(graph_.nodes.size()) {}

  void run(std::optional<ClusterTotals>& across_cluster) {
    start_loads();
    // This waits for the cluster to start, while the loads are in flight.
    if (!across_cluster) across_cluster.emplace(config_);
    if (!staged_.empty()) cp_async::wait();
    for (int pass = 0; pass < passes_.reducing; ++pass) {
      evaluate_narrow(pass);
      reduce_row(pass, *across_cluster);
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
      const std::size_t input = graph_.nodes[i]->index;
      const RowOperand& operand = config_.operands[input];
      // What every row shares comes from a cache, and can wait until it is needed.
      if (!operand.varies_by_row || passes_.reads[input] == 0) continue;
      if (config_.tuning.shared && !config_.streams && passes_.reads[input] > 1 &&
          config_.can_stage(input))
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
    if (node->kind == NodeKind::take) {
      const std::size_t table = graph_.nodes[node.operands[0]]->index;
      const std::size_t index = node.operands[1];
      if (passes_.is_wide[index]) evaluate(index, on);
      detail::at(node->site);
      return kept(passes_.is_wide[index] ? row_.take(table, on.piece, on.tiles.at(index))
                                         : row_.take(table, on.piece, of_row_[index]->value()));
    }
    if (node->kind == NodeKind::input) {
      detail::at(node->site);
      if (const auto fetched = ahead_ != nullptr ? ahead_->tile(node->index) : std::nullopt)
        return kept(*fetched);
      const auto copy = staged_.find(node->index);
      if (copy == staged_.end() || on.piece.of != Of::staged_body)
        return kept(row_.read(node->index, on.piece));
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
    if (node->kind == NodeKind::input) {
      const auto fetched = ahead_ != nullptr ? ahead_->value(node->index) : std::nullopt;
      return fetched ? *fetched : row_.read(node->index);
    }
    if (node->kind == NodeKind::take)
      return row_.take(graph_.nodes[node.operands[0]]->index, of_row_[node.operands[1]]->value());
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
    const Combine combine = combine_of(node->reduction());
    const auto vector = static_cast<std::size_t>(on.piece.in_body() ? config_.vector : 1);
    const bool fuses = node->kind == NodeKind::sum && graph_.has_one_user(node.operands[0]);
    std::vector<Value> parts;
    for (std::size_t first = 0; first < values.values().size(); first += vector) {
      const std::span run = std::span(values.values()).subspan(first, vector);
      parts.push_back(where(exists.values()[first],
                            fuses ? sum_of_products(run) : detail::combined(run, combine),
                            identity_of(node->reduction(), values.dtype())));
    }
    return detail::combined(parts, combine);
  }

  void reduce_row(int pass, ClusterTotals& across_cluster) {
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
        parts.push_back(identity_of(node->reduction(), evaluate(node.operands[0], sample).dtype()));
      totals.emplace(i, detail::combined(parts, combine_of(node->reduction())));
    }
    if (loops_) {
      for (const Row::Piece piece : looped_pieces()) {
        Evaluation on{piece};
        for (auto& [i, total] : totals)
          total = combine_of(graph_.nodes[i]->reduction())(total, partial(i, on));
      }
    }
    for (const auto& [i, whole] : across_cluster(across_block(totals))) {
      const Reduction reduction = graph_.nodes[i]->reduction();
      // An empty row has only the identity, which for these is NaN.
      const bool is_extreme = is_float(whole.dtype()) && reduction != Reduction::sum;
      of_row_[i].emplace(
          is_extreme
              ? where(row_.width() == 0, reduction == Reduction::max ? -infinity : infinity, whole)
              : whole);
    }
  }

  /// Whether a row's threads meet at another barrier than one round of reductions has.
  [[nodiscard]] bool syncs_again() const {
    std::set<int> rounds;
    for (std::size_t i = 0; i < graph_.nodes.size(); ++i) {
      if (graph_.nodes[i]->reduces() && passes_.is_wide[graph_.nodes[i].operands[0]])
        rounds.insert(passes_.known_after[i]);
    }
    return rounds.size() > 1 || cluster::blocks() > 1;
  }

  /// All together, so that they share their barriers.
  [[nodiscard]] std::map<std::size_t, Value> across_block(
      const std::map<std::size_t, Var>& totals) const {
    std::vector<Tile> tiles;
    tiles.reserve(totals.size());
    for (const auto& [i, total] : totals) tiles.emplace_back(one_each_, std::vector{total.get()});
    const auto combine_each = [&](const ValueTuple& a, const ValueTuple& b) {
      ValueTuple both;
      for (const auto& [i, total] : totals)
        both.push_back(combine_of(graph_.nodes[i]->reduction())(a[both.size()], b[both.size()]));
      return both;
    };
    if (!tiles.empty()) tiles = detail::reduce_tiles(tiles, 0, combine_each, true, syncs_again());
    std::map<std::size_t, Value> joined;
    for (const auto& [i, total] : totals) joined.emplace(i, tiles[joined.size()].values()[0]);
    return joined;
  }

  void write_outputs() {
    const auto check = [&](std::size_t output, DType type) {
      const DType stored = config_.operands[graph_.input_count() + output].type;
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
        if (const auto sum = sums_.find(output); sum != sums_.end()) {
          when(row_.exists(), [&] {
            sum->second = graph_.has_one_user(graph_.outputs[output])
                              ? map(plus_product, sum->second.get(), values)
                              : sum->second + values;
          });
        } else {
          row_.write(graph_.input_count() + output, on.piece, values);
        }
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
      row_.write(graph_.input_count() + output, value);
    }
  }

  const RowConfig& config_;
  const Graph& graph_;
  Passes passes_;
  Row row_;
  RowSums& sums_;
  const RowsAhead* ahead_;
  TileLayout one_each_;
  bool loops_;
  TileLayout layout_;
  /// For each node that is not wide, once it is known.
  std::vector<std::optional<Operand>> of_row_;
  /// What stays in registers from pass to pass.
  std::vector<Evaluation> held_;
  std::map<std::size_t, SharedTensor> staged_;
};

/// Each group of threads takes many rows in turn, and the block writes their sums at the end.
void walk_and_sum(const RowConfig& config, const RowArguments& arguments) {
  const RowTuning& tuning = config.tuning;
  const std::size_t inputs = config.definition->graph.input_count();
  const TileLayout layout = TileLayout::coalesced({std::int64_t{tuning.threads} * tuning.values},
                                                  tuning.threads, config.vector);
  RowSums sums;
  for (std::size_t i = inputs; i < config.operands.size(); ++i) {
    if (config.operands[i].is_summed)
      sums.emplace(i - inputs, Tile::full(layout, config.operands[i].type, 0));
  }
  grid::wait_for_previous();
  RowsAhead ahead(config, arguments, layout);
  std::optional<ClusterTotals> across_cluster(config);
  for (const Value order : range(block::index(), arguments.blocks, grid::blocks())) {
    ahead.advance_to(order);
    RowWalk(config, arguments, order, sums, &ahead).run(across_cluster);
  }
  ahead.finish();
  // Any sooner, and the next kernel's blocks would only be in the way.
  grid::allow_next();
  const TileLayout row = layout.reshaped({1, layout.shape()[0]}).value();
  TileLayout::Digits threads = row.thread_digits();
  threads.push_back({config.rows_per_block(), 0, 1});
  const TileLayout of_groups({config.rows_per_block(), layout.shape()[0]}, threads,
                             row.value_digits());
  for (const auto& [output, sum] : sums) {
    const Tile total = reduce(Tile(of_groups, sum.get().values()), 0, combine::sum);
    store(std::get<GlobalTensor>(arguments.operands[inputs + output])
              .window(total.shape(), {cluster::index(), cluster::rank() * layout.shape()[0]}),
          total);
  }
}

void note_choices(const RowConfig& config) {
  const RowTuning& tuning = config.tuning;
  note(detail::text(
      "each row goes to ", tuning.threads, " threads",
      tuning.cluster > 1 ? detail::text(" in each of ", tuning.cluster, " blocks") : "",
      ", which hold ", tuning.values, " elements each in ",
      tuning.shared ? "shared memory" : "registers"));
  if (config.sums_rows())
    note("sums over the rows are kept in the same pass, and a later kernel adds up the blocks'");
  if (config.stages > 1)
    note(detail::text("rows are fetched ahead, into ", config.stages, " stages"));
  if (config.streams)
    note(
        "the row is too long for the chip, so each round of reductions reads it again; use "
        "narrower types or fewer rounds",
        true);
  const std::size_t inputs = config.definition->graph.input_count();
  for (std::size_t i = 0; i < config.operands.size(); ++i) {
    const RowOperand& operand = config.operands[i];
    if (!operand.is_wide || operand.has_vectors || !operand.varies_by_row) continue;
    note(detail::text(i < inputs ? "input " : "output ", i < inputs ? i : i - inputs,
                      " moves one element at a time: ",
                      operand.is_contiguous
                          ? "its rows are short and ragged, or not aligned as the others are; pad "
                            "them to 16 bytes"
                          : "its last axis is not contiguous; pass a tensor in which it is"),
         true);
  }
}

}  // namespace

Kernel row_kernel(const RowConfig& config) {
  const Graph& graph = config.definition->graph;
  const KernelOptions options{.target = config.target,
                              .threads = config.block_threads(),
                              .cluster = config.tuning.cluster,
                              .min_blocks_per_sm = 0};
  const auto body = [&](Arguments& args) {
    const RowArguments arguments(config, args);
    note_choices(config);
    if (config.sums_rows()) return walk_and_sum(config, arguments);
    grid::wait_for_previous();
    grid::allow_next();
    RowSums none;
    std::optional<ClusterTotals> across_cluster;
    RowWalk(config, arguments, block::index(), none).run(across_cluster);
  };
  return trace(graph.name, options, body, graph.nodes.front()->site);
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
