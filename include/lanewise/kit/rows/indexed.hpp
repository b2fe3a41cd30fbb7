#pragma once

// Tiles whose rows or elements lie anywhere in global memory.

#include <lanewise/dsl/copy_global.hpp>
#include <lanewise/dsl/tile_math.hpp>

#include <cstddef>
#include <functional>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// From a row of the tile to its line in memory. A line outside its tensor is not touched.
using LineOfRow = std::function<GlobalTensor(const Value& row)>;

namespace detail {

/// Splits a layout into this thread's rows, each held by a run of neighbouring threads.
class RowSplit {
 public:
  explicit RowSplit(const TileLayout& layout)
      : layout_(layout), line_(line_of(layout)), rows_(Tile::coordinates(layout.reduced(1), 0)) {}

  [[nodiscard]] const TileLayout& line() const { return line_; }
  [[nodiscard]] const std::vector<Value>& rows() const { return rows_.values(); }
  [[nodiscard]] std::size_t row_of(int value) const {
    return value_index(rows_.layout(),
                       [&](int axis) { return layout_.value_coordinate(value, axis); });
  }

 private:
  static TileLayout line_of(const TileLayout& layout) {
    if (layout.rank() != 2) trace_error("a tile of rows has two axes, unlike ", layout);
    const auto along_rows = [](const TileLayout::Digits& digits, bool keeps_others) {
      TileLayout::Digits kept;
      for (const TileLayout::Digit& digit : digits) {
        if (digit.axis == 1 || keeps_others)
          kept.push_back({digit.extent, 0, digit.axis == 1 ? digit.step : 0});
      }
      while (!kept.empty() && kept.back().step == 0) kept.pop_back();
      return kept;
    };
    return {{layout.shape()[1]},
            along_rows(layout.thread_digits(), true),
            along_rows(layout.value_digits(), false)};
  }

  TileLayout layout_;
  TileLayout line_;
  Tile rows_;
};

}  // namespace detail

/// Zeros where a line leaves its tensor.
inline Tile load_rows(const LineOfRow& line, const TileLayout& layout, CallSite site = {}) {
  detail::at(site);
  const detail::RowSplit split(layout);
  std::vector<Tile> lines;
  for (const Value& row : split.rows()) lines.push_back(load(line(row), split.line()));
  std::vector<std::size_t> taken(lines.size());
  std::vector<Value> values;
  for (int i = 0; i < layout.value_count(); ++i) {
    const std::size_t row = split.row_of(i);
    values.push_back(lines[row].values()[taken[row]++]);
  }
  return {layout, values};
}

inline void store_rows(const LineOfRow& line, const Tile& tile, CallSite site = {}) {
  detail::at(site);
  const detail::RowSplit split(tile.layout());
  std::vector<std::vector<Value>> lines(split.rows().size());
  for (int i = 0; i < tile.layout().value_count(); ++i)
    lines[split.row_of(i)].push_back(tile.values()[static_cast<std::size_t>(i)]);
  const auto write = [&] {
    for (std::size_t row = 0; row < lines.size(); ++row)
      store(line(split.rows()[row]), Tile(split.line(), lines[row]));
  };
  const Value writes = detail::holds_original(tile.layout());
  detail::known(writes) ? write() : when(writes, write);
}

/// The tensor's elements at these integer coordinates, which broadcast; zero outside it.
inline Tile gather(const GlobalTensor& from, const std::vector<TileOperand>& coordinates,
                   CallSite site = {}) {
  detail::at(site);
  detail::require_rank("the coordinate", coordinates.size(), from.rank());
  std::vector<const TileOperand*> operands;
  operands.reserve(coordinates.size());
  for (const TileOperand& coordinate : coordinates) operands.push_back(&coordinate);
  return detail::elementwise(operands, [&](const Coordinate& at) {
    Value inside = constant(boolean, true);
    for (const detail::GlobalAxis& axis : view_of(from).moved(at).axes) inside &= axis.is_inside();
    return load(from.at(at), inside);
  });
}

}  // namespace lanewise::inline LANEWISE_ABI
