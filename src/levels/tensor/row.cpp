#include "levels/tensor/row.hpp"

#include <lanewise/kit/rows/ragged.hpp>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

TensorOptions options_for(const RowConfig& config, const RowOperand& operand) {
  if (!operand.is_contiguous) return {.contiguous_axis = std::nullopt};
  const bool declares = operand.has_vectors && !config.ragged_like;
  return {.vector = declares ? std::min(config.vector, 16 / byte_width(operand.type)) : 1};
}

}  // namespace

Value widened(const Value& value) { return is_narrow_float(value.dtype()) ? value.to(f32) : value; }

Row::Row(const RowConfig& config, Arguments& args) : config_(config) {
  const std::size_t inputs = config.definition->graph.input_count;
  for (const RowOperand& operand : config.operands) {
    const std::size_t i = lines_.size();
    const std::string name =
        i < inputs ? detail::text("input ", i) : detail::text("output ", i - inputs);
    if (operand.is_tensor) {
      lines_.emplace_back(
          args.tensor(name, operand.type, config.row_axes + 1, options_for(config, operand)));
    } else {
      lines_.emplace_back(args.scalar(name, f32));
    }
  }
  length_ = width_ = args.scalar("width", i32);
  const Value given_parts = args.scalar("parts", i32);
  const bool reduces = Passes(config.definition->graph, config.operands).reducing > 0;
  const Value parts = reduces ? constant(i32, config.tuning.cluster) : given_parts;
  part_ = detail::index_rem(block::index(), parts);
  Value rest = detail::index_div(block::index(), parts) * config.rows_per_block();
  if (config.rows_per_block() > 1)
    rest += detail::index_div(thread::index(), config.tuning.threads);
  const GlobalTensor first_output = line(inputs);
  for (int axis = config.row_axes - 1; axis >= 0; --axis) {
    const Value extent = first_output.extent(axis);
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
