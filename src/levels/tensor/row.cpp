#include "levels/tensor/row.hpp"

#include <lanewise/kit/rows/ragged.hpp>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

TensorOptions options_for(const RowConfig& config, const RowOperand& operand) {
  if (!operand.is_contiguous) return {.contiguous_axis = std::nullopt};
  const bool declares = operand.has_vectors && !config.ragged_like;
  return {.vector = declares ? std::min(config.vector, elements_in(operand.type, 16)) : 1};
}

}  // namespace

RowArguments::RowArguments(const RowConfig& config, Arguments& args) {
  const std::size_t inputs = config.definition->graph.input_count();
  for (const RowOperand& operand : config.operands) {
    const std::size_t i = operands.size();
    const std::string name =
        i < inputs ? detail::text("input ", i) : detail::text("output ", i - inputs);
    if (operand.is_tensor) {
      operands.emplace_back(args.tensor(name, operand.type,
                                        operand.is_summed ? 2 : config.row_axes + 1,
                                        options_for(config, operand)));
    } else {
      operands.emplace_back(widened(args.scalar(name, operand.type)));
    }
  }
  width = args.scalar("width", i32);
  parts = args.scalar("parts", i32);
  blocks = args.scalar("blocks", i32);
  for (std::size_t i = 0; i < inputs; ++i) {
    if (!config.operands[i].is_table) continue;
    // The launch and the simulator know only of memory that some argument spans.
    args.tensor(detail::text("table ", i), u8, 1, {.index_type = i64});
    const Value extent = args.scalar("table extent", i64);
    const Value stride = args.scalar("table stride", i64);
    tables.emplace(
        i, TableAxis{extent,
                     assume_multiple(stride, config.operands[i].has_vectors ? config.vector : 1)});
  }
}

Row::Row(const RowConfig& config, const RowArguments& arguments, const Value& order)
    : config_(config), arguments_(arguments), lines_(arguments.operands) {
  length_ = width_ = arguments.width;
  // Summed outputs come last, and have rows of their own.
  while (config.operands[lines_.size() - 1].is_summed) lines_.pop_back();
  const bool reduces = Passes(config.definition->graph, config.operands).reducing > 0;
  const Value parts =
      reduces || config.sums_rows() ? constant(i32, config.tuning.cluster) : arguments.parts;
  part_ = detail::index_rem(order, parts);
  Value rest = detail::index_div(order, parts) * config.rows_per_block();
  if (config.rows_per_block() > 1)
    rest += detail::index_div(thread::index(), config.tuning.threads);
  const GlobalTensor whole = std::get<GlobalTensor>(*std::ranges::find_if(
      lines_, [](const auto& each) { return std::holds_alternative<GlobalTensor>(each); }));
  for (int axis = config.row_axes - 1; axis >= 0; --axis) {
    const Value extent = whole.extent(axis);
    const Value index = axis == 0 ? rest : detail::index_rem(rest, extent);
    row_exists_ = index < extent;
    rest = detail::index_div(rest, extent);
    for (auto& each : lines_) {
      if (auto* tensor = std::get_if<GlobalTensor>(&each)) *tensor = tensor->select(axis, index);
    }
  }
  head_ = constant(i32, 0);
  if (config.ragged_like) find_edges(*config.ragged_like);
}

void Row::find_edges(std::size_t like) {
  const kit::RaggedRow row(line(like), width_, config_.vector, config_.tuning.threads);
  head_ = row.head;
  length_ = row.body;
  edge_place_ = row.edge(own_thread());
  edge_exists_ = row_exists_ & (part_ == 0) & row.has_edge(own_thread());
}

Value Row::read(std::size_t operand) const {
  if (const Value* number = std::get_if<Value>(&lines_[operand])) return *number;
  return widened(load(line(operand)(0), row_exists_));
}

void Row::write(std::size_t operand, const Value& value) const {
  store(line(operand)(0), value.to(line(operand).dtype()),
        row_exists_ & (part_ == 0) & (own_thread() == 0));
}

std::pair<GlobalTensor, Value> Row::moved(std::size_t operand, const GlobalTensor& view,
                                          const Value& index) const {
  const RowArguments::TableAxis& axis = arguments_.tables.at(operand);
  const Value position = detail::as_index(index, i64);
  detail::GlobalView at = view_of(view);
  if (detail::is_nibble(at.type)) {
    // The row could start in the middle of a byte.
    at.axes.push_back({position, constant(i64, INT64_MAX), axis.stride});
  } else {
    at.base += (position * axis.stride * byte_width(at.type)).bitcast(u64);
  }
  return {GlobalTensor(std::move(at)), position.bitcast(u64) < axis.extent.bitcast(u64)};
}

Value Row::take(std::size_t operand, const Value& index) const {
  const auto [view, has_index] = moved(operand, line(operand), index);
  return widened(load(view(0), has_index & row_exists_));
}

Tile Row::take(std::size_t operand, const Piece& piece, const Value& index) const {
  if (!piece.in_body()) return take(operand, piece, Tile::full(piece.layout, index.dtype(), index));
  const auto [view, has_index] = moved(operand, source(operand, piece), index);
  return load(view, Tile::full(piece.layout, boolean, has_index)).map(widened);
}

Tile Row::take(std::size_t operand, const Piece& piece, const Tile& indices) const {
  const auto element = [&](const Value& index, const Value& position, const Value& is_in_row) {
    const auto [view, has_index] = moved(operand, line(operand), index);
    const Value column = config_.operands[operand].is_wide ? position : constant(i32, 0);
    return widened(load(view(column), has_index & is_in_row & row_exists_));
  };
  return map(element, indices, positions(piece), exists(piece));
}

GlobalTensor Row::source(std::size_t operand, const Piece& piece) const {
  const Shape& shape = piece.layout.shape();
  if (config_.ragged_like && config_.operands[operand].has_vectors)
    return assume_vectors(line(operand), head_, length_).window(shape, {piece.first});
  return line(operand).window(shape, {head_ + piece.first});
}

Tile Row::read(std::size_t operand, const Piece& piece) const {
  if (piece.in_body()) return load(source(operand, piece), piece.layout).map(widened);
  return {piece.layout, {widened(load(line(operand)(edge_place_), edge_exists_))}};
}

void Row::write(std::size_t operand, const Piece& piece, const Tile& values) const {
  const Tile converted = values.to(line(operand).dtype());
  if (piece.in_body()) {
    store(source(operand, piece), converted);
  } else {
    store(line(operand)(edge_place_), converted.values()[0], edge_exists_);
  }
}

Tile Row::exists(const Piece& piece) const {
  return piece.in_body() ? is_before(piece.layout, 0, length_ - piece.first)
                         : Tile(piece.layout, {edge_exists_});
}

Tile Row::positions(const Piece& piece) const {
  return piece.in_body() ? Tile::coordinates(piece.layout, 0) + (head_ + piece.first)
                         : Tile(piece.layout, {edge_place_});
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
