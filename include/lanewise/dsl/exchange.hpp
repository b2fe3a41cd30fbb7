#pragma once

// What reductions, scans and sorts share: how an axis is spread, and reaching other threads along
// it.

#include <lanewise/dsl/copy_shared.hpp>
#include <lanewise/dsl/hierarchy.hpp>
#include <lanewise/dsl/tile.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail {

/// A digit of a layout, or the part of one that a single means can reach.
struct AxisDigit {
  enum class Among : std::uint8_t { values, lanes, threads };

  Among among;
  std::int64_t extent;
  /// Along the axis, and in the index of the value or the thread.
  std::int64_t step;
  std::int64_t weight;

  [[nodiscard]] Value of(const Value& thread) const {
    return index_rem(index_div(thread, weight), extent);
  }
};

/// The thread digits along an axis, fastest first. Those among lanes have powers of two.
inline std::vector<AxisDigit> thread_digits_along(const TileLayout& layout, int axis) {
  std::vector<AxisDigit> digits;
  std::int64_t weight = 1;
  for (const TileLayout::Digit& digit : layout.thread_digits()) {
    std::int64_t lanes = 1;
    while (digit.extent % (2 * lanes) == 0 && weight * lanes < warp_threads &&
           std::has_single_bit(static_cast<std::uint64_t>(weight)))
      lanes *= 2;
    if (digit.axis == axis && digit.step != 0) {
      if (lanes > 1) digits.push_back({AxisDigit::Among::lanes, lanes, digit.step, weight});
      if (lanes < digit.extent) {
        digits.push_back(
            {AxisDigit::Among::threads, digit.extent / lanes, digit.step * lanes, weight * lanes});
      }
    }
    weight *= digit.extent;
  }
  return digits;
}

/// This thread's values of tiles in one layout, as a tuple for each place.
inline std::vector<ValueTuple> tuples_of(const std::vector<Tile>& tiles) {
  if (tiles.empty()) trace_error("a tuple needs at least one tile");
  std::vector<ValueTuple> tuples(tiles[0].values().size());
  for (const Tile& tile : tiles) {
    const Tile alike = tile.broadcast(tiles[0].layout());
    for (std::size_t i = 0; i < tuples.size(); ++i) tuples[i].push_back(alike.values()[i]);
  }
  return tuples;
}

inline std::vector<Tile> tiles_of(const TileLayout& layout, const std::vector<ValueTuple>& tuples) {
  std::vector<Tile> tiles;
  for (std::size_t member = 0; member < tuples[0].size(); ++member) {
    std::vector<Value> values;
    values.reserve(tuples.size());
    for (const ValueTuple& tuple : tuples) values.push_back(tuple[member]);
    tiles.emplace_back(layout, values);
  }
  return tiles;
}

/// A thread's tuples, in one list for each of its lines along `axis`.
inline std::vector<std::vector<ValueTuple>> lines_of(const std::vector<ValueTuple>& tuples,
                                                     const TileLayout& layout, int axis) {
  const TileLayout across = layout.reduced(axis);
  std::vector<std::vector<ValueTuple>> lines(static_cast<std::size_t>(across.value_count()));
  for (int i = 0; i < layout.value_count(); ++i) {
    lines[value_index(across, [&](int along) { return layout.value_coordinate(i, along); })]
        .push_back(tuples[static_cast<std::size_t>(i)]);
  }
  return lines;
}

inline ValueTuple chosen(const Value& condition, const ValueTuple& a, const ValueTuple& b) {
  ValueTuple result;
  for (std::size_t i = 0; i < a.size(); ++i) result.push_back(where(condition, a[i], b[i]));
  return result;
}

inline ValueTuple shuffled(ir::ShuffleMode mode, const ValueTuple& tuple, const Operand& lane) {
  ValueTuple result;
  for (const Value& value : tuple) result.push_back(shuffle(mode, value, lane.value(i32)));
  return result;
}

/// Each thread's tuples, in shared memory where the tile's other threads can read them.
class Board {
 public:
  /// `alike` has the bits of the lane in which threads' tuples do not differ.
  Board(const char* name, const TileLayout& layout, const std::vector<ValueTuple>& tuples,
        std::int64_t alike = 0)
      : exchange_(layout), sharing_(1 << std::countr_one(static_cast<unsigned>(alike))) {
    for (const Value& member : tuples[0]) {
      types_.push_back(member.dtype());
      members_.push_back(exchange_.scratch(name, member.dtype() == boolean ? u8 : member.dtype(),
                                           {std::ssize(tuples), layout.thread_count() / sharing_}));
    }
    thread_ = tile_thread(layout);
    write(tuples);
  }

  /// With no more than it was made with.
  void replace(const std::vector<ValueTuple>& tuples) const {
    exchange_.publish();
    write(tuples);
  }

  /// Tuple `i` of thread `thread + offset`.
  [[nodiscard]] ValueTuple read(std::size_t i, const Value& thread, std::int64_t offset = 0) const {
    ValueTuple tuple;
    for (std::size_t m = 0; m < members_.size(); ++m) {
      tuple.push_back(
          load(members_[m](i, index_div(thread, sharing_) + offset / sharing_)).to(types_[m]));
    }
    return tuple;
  }

  /// After the last read.
  void finish() const { exchange_.finish(); }

 private:
  void write(const std::vector<ValueTuple>& tuples) const {
    for (std::size_t i = 0; i < tuples.size(); ++i) {
      for (std::size_t m = 0; m < members_.size(); ++m) {
        store(members_[m](i, index_div(thread_, sharing_)), tuples[i][m].to(members_[m].dtype()),
              (thread_ & (sharing_ - 1)) == 0);
      }
    }
    exchange_.publish();
  }

  Exchange exchange_;
  int sharing_;
  Value thread_;
  std::vector<DType> types_;
  std::vector<SharedTensor> members_;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail
