#include "levels/tensor/rows_ahead.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

RowsAhead::RowsAhead(const RowConfig& config, const RowArguments& arguments,
                     const TileLayout& layout)
    : config_(config), arguments_(arguments), layout_(layout), stage_(config.stages - 1) {
  if (config.stages == 1) return;
  const Graph& graph = config.definition->graph;
  const Passes passes(graph, config.operands);
  for (std::size_t i = 0; i < graph.input_count(); ++i) {
    const RowOperand& operand = config.operands[i];
    if (config.can_stage(i) && passes.reads[i] > 0) {
      const SharedTensor all(
          detail::text("input ", i), operand.type,
          {config.rows_per_block(), operand.varies_by_row ? config.stages : 1, layout.shape()[0]});
      rings_.emplace(i, all[detail::index_div(thread::index(), config.tuning.threads)]);
    }
    if (operand.is_tensor && operand.varies_by_row && !operand.is_wide && !operand.is_table)
      queues_[i];
  }
  for (int turn = 0; turn < config.stages - 1; ++turn) {
    const Row row = row_after(block::index(), turn);
    copy(row, constant(i32, turn), turn == 0);
    for (auto& [input, queue] : queues_) queue.emplace_back(row.read(input));
  }
}

Row RowsAhead::row_after(const Value& order, int turns) const {
  // Any further, and the row's number could wrap.
  return {config_, arguments_, min(order + turns * grid::blocks(), arguments_.blocks)};
}

void RowsAhead::copy(const Row& row, const Value& stage, bool is_first) const {
  const Row::Piece whole{Row::Piece::Of::body, layout_, cluster::rank() * layout_.shape()[0]};
  for (const auto& [input, ring] : rings_) {
    if (is_first || config_.operands[input].varies_by_row)
      cp_async::copy(ring[stage], row.source(input, whole), layout_);
  }
  cp_async::commit();
}

void RowsAhead::advance_to(const Value& order) {
  if (config_.stages == 1) return;
  const Row row = row_after(order, config_.stages - 1);
  copy(row, stage_, false);
  stage_ = where(stage_ == config_.stages - 1, 0, stage_ + 1);
  for (auto& [input, queue] : queues_) {
    values_.emplace(input, queue[0].get());
    for (std::size_t i = 1; i < queue.size(); ++i) queue[i - 1] = queue[i].get();
    queue.back() = row.read(input);
  }
  cp_async::wait(config_.stages - 1);
}

void RowsAhead::finish() const {
  if (config_.stages > 1) cp_async::wait();
}

std::optional<Tile> RowsAhead::tile(std::size_t input) const {
  if (!rings_.contains(input)) return std::nullopt;
  const Value stage = config_.operands[input].varies_by_row ? stage_.get() : constant(i32, 0);
  return load(rings_.at(input)[stage], layout_).map(widened);
}

std::optional<Value> RowsAhead::value(std::size_t input) const {
  return values_.contains(input) ? std::optional(values_.at(input)) : std::nullopt;
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
