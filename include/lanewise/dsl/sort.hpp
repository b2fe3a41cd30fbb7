#pragma once

// Sorting a tile along an axis, by a bitonic network. The lower position wins a tie, -0 ties with
// 0, and NaN is the greatest.

#include <lanewise/dsl/exchange.hpp>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

enum class SortOrder : std::uint8_t { ascending, descending };

template <class T>
struct Sorted {
  T values;
  /// Where each came from along the axis, as i32s.
  T indices;
};

namespace detail {

/// An element and its position as one or two unsigned words, which compare in the order wanted.
/// The lowest bit keeps the sign of a zero.
class SortKeys {
 public:
  SortKeys(DType type, std::int64_t extent, SortOrder order)
      : type_(type),
        width_(bit_width(type)),
        tag_bits_(std::countr_zero(static_cast<std::uint64_t>(extent)) + 1),
        word_(width_ <= 32 ? u32 : u64),
        is_one_word_(width_ + tag_bits_ <= 32),
        ones_(~std::uint64_t{0} >> (64 - width_)),
        top_(std::uint64_t{1} << (width_ - 1)),
        flip_(order == SortOrder::descending ? ones_ : 0) {}

  /// One that is not real comes last.
  [[nodiscard]] ValueTuple key(const Value& x, const Value& position, const Value& is_real) const {
    const Value bits = x.bitcast(bits_type(type_)).to(word_);
    Value tag = position.to(word_) << 1;
    Value rank = bits ^ (is_signed_integer(type_) ? top_ : 0);
    if (is_signed_float()) {
      tag |= (bits == top_).to(word_);
      rank = where(!(x == x), ones_, where(bits > top_, bits ^ ones_, bits | top_));
    }
    rank = where(is_real, rank ^ flip_, ones_);
    return is_one_word_ ? ValueTuple{(rank << tag_bits_) | tag} : ValueTuple{rank, tag.to(u32)};
  }

  /// The element and its position.
  [[nodiscard]] ValueTuple decoded(const ValueTuple& key) const {
    const Value tag = key.back() & ((1U << tag_bits_) - 1);
    const Value rank = (is_one_word_ ? key[0] >> tag_bits_ : key[0]) ^ flip_;
    Value bits = rank ^ (is_signed_integer(type_) ? top_ : 0);
    if (is_signed_float())
      bits = where((tag & 1) != 0, top_, where(rank >= top_, rank ^ top_, rank ^ ones_));
    return {bits.to(bits_type(type_)).bitcast(type_), (tag >> 1).to(i32)};
  }

 private:
  [[nodiscard]] bool is_signed_float() const { return is_float(type_) && type_ != e8m0; }

  DType type_;
  int width_;
  int tag_bits_;
  DType word_;
  bool is_one_word_;
  std::uint64_t ones_;
  std::uint64_t top_;
  std::uint64_t flip_;
};

/// A key holds its position, so it does not matter where it starts. The network therefore numbers
/// a thread's own keys first, and most of its steps stay in registers.
class BitonicNetwork {
 public:
  BitonicNetwork(const TileLayout& layout, int axis, const std::vector<ValueTuple>& keys)
      : layout_(layout), lines_(lines_of(keys, layout, axis)) {
    for (const AxisDigit& digit : thread_digits_along(layout, axis)) {
      for (std::int64_t bit = 1; bit < digit.extent; bit *= 2)
        thread_bits_.push_back({digit.among, 2, 0, digit.weight * bit});
    }
  }

  /// The least `count` of each line. Runs of that length are sorted, and then the lesser halves of
  /// pairs of runs are kept.
  std::vector<ValueTuple> least(std::size_t count) {
    for (std::size_t run = 2; run <= count; run *= 2) {
      compare(run - 1);
      merge(run / 2);
    }
    while (held() > count) {
      const std::size_t half = held() / 2;
      for (std::vector<ValueTuple>& line : lines_) {
        for (std::size_t i = 0; i < half; ++i)
          line[i] = kept(constant(boolean, true), line[i], line[(i + half) ^ (count - 1)]);
        line.resize(half);
      }
      merge(count);
    }
    for (std::size_t far = count; far < held() << thread_bits_.size(); far *= 2) {
      among_threads(far | (count - 1), constant(boolean, true));
      merge(count);
    }
    if (board_) board_->finish();
    return flattened();
  }

 private:
  [[nodiscard]] std::size_t held() const { return lines_[0].size(); }

  [[nodiscard]] std::vector<ValueTuple> flattened() const {
    std::vector<ValueTuple> all;
    for (const std::vector<ValueTuple>& line : lines_) {
      for (const ValueTuple& key : line) all.push_back(key);
    }
    return all;
  }

  static ValueTuple kept(const Value& keeps_least, const ValueTuple& a, const ValueTuple& b) {
    if (a.size() == 1) return {where(keeps_least, min(a[0], b[0]), max(a[0], b[0]))};
    // Only the comparison joins the words. Whole 64-bit keys would be compared once for each
    // choice.
    const auto whole = [](const ValueTuple& key) { return key[0].to(u64) << 32 | key[1].to(u64); };
    const Value is_less =
        a[0].dtype() == u32 ? whole(a) < whole(b) : where(a[0] == b[0], a[1] < b[1], a[0] < b[0]);
    return chosen(is_less == keeps_least, a, b);
  }

  /// Sorts runs that are bitonic.
  void merge(std::size_t run) {
    for (std::size_t distance = run / 2; distance > 0; distance /= 2) compare(distance);
  }

  /// Orders each pair of places that differ in the bits of `mask`.
  void compare(std::size_t mask) {
    if (mask >= held()) {
      const auto top = static_cast<std::size_t>(std::countr_zero(std::bit_floor(mask / held())));
      return among_threads(mask, thread_bits_[top].of(tile_thread(layout_)) == 0);
    }
    for (std::vector<ValueTuple>& line : lines_) {
      for (std::size_t i = 0; i < line.size(); ++i) {
        if ((i ^ mask) < i) continue;
        ValueTuple least = kept(constant(boolean, true), line[i], line[i ^ mask]);
        line[i ^ mask] = kept(constant(boolean, false), line[i], line[i ^ mask]);
        line[i] = std::move(least);
      }
    }
  }

  void among_threads(std::size_t mask, const Value& keeps_least) {
    const Value thread = tile_thread(layout_);
    Value partner = thread;
    std::int64_t lanes = 0;
    bool is_far = false;
    for (std::size_t bit = 0; bit < thread_bits_.size(); ++bit) {
      if ((mask / held() >> bit & 1U) == 0) continue;
      const AxisDigit& digit = thread_bits_[bit];
      partner += (1 - 2 * digit.of(thread)) * digit.weight;
      lanes += digit.weight;
      is_far = is_far || digit.among != AxisDigit::Among::lanes;
    }
    const std::vector<ValueTuple> own = flattened();
    if (is_far) board_ ? board_->replace(own) : (void)board_.emplace("sort", layout_, own);
    for (std::size_t i = 0; i < own.size(); ++i) {
      const std::size_t other = i ^ (mask % held());
      lines_[i / held()][i % held()] =
          kept(keeps_least, own[i],
               is_far ? board_->read(other, partner)
                      : shuffled(ir::ShuffleMode::butterfly, own[other], lanes));
    }
  }

  const TileLayout& layout_;
  std::vector<std::vector<ValueTuple>> lines_;
  std::vector<AxisDigit> thread_bits_;
  std::optional<Board> board_;
};

/// In which a sort leaves the first `count` along the axis.
inline TileLayout sorted_layout(const TileLayout& layout, int axis, std::int64_t count) {
  const TileLayout across = layout.reduced(axis);
  Shape shape = layout.shape();
  shape[static_cast<std::size_t>(axis)] = count;
  std::int64_t step = std::min<std::int64_t>(layout.value_count() / across.value_count(), count);
  TileLayout::Digits values = across.value_digits();
  values.insert(values.begin(), {step, axis, 1});
  TileLayout::Digits threads;
  for (const TileLayout::Digit& digit : layout.thread_digits()) {
    if (digit.axis != axis || digit.step == 0) {
      threads.push_back(digit);
      continue;
    }
    const std::int64_t moving = std::min(digit.extent, count / step);
    threads.insert(threads.end(), {{moving, axis, step}, {digit.extent / moving, 0, 0}});
    step *= moving;
  }
  return {shape, threads, values};
}

/// The first `count` in this order. Only the first `real` positions hold anything.
inline Sorted<Tile> sort_tile(const Tile& tile, int axis, SortOrder order, std::int64_t count,
                              std::int64_t real) {
  const std::int64_t extent = tile.shape()[checked_axis(axis, tile.layout().rank())];
  if (tile.dtype() == boolean) trace_error("booleans cannot be sorted; convert with .to(u8)");
  if (!std::has_single_bit(static_cast<std::uint64_t>(extent)) || count < 1 || count > extent ||
      !std::has_single_bit(static_cast<std::uint64_t>(count))) {
    trace_error("cannot sort out ", count, " of ", extent,
                ": a Tile needs powers of two, the first ",
                "no greater. Fill it out, or use a Block");
  }
  const SortKeys keys(tile.dtype(), extent, order);
  std::vector<ValueTuple> tuples = tuples_of({tile, Tile::coordinates(tile.layout(), axis)});
  for (ValueTuple& x : tuples)
    x = keys.key(x[0], x[1], real == extent ? constant(boolean, true) : x[1] < real);
  tuples = BitonicNetwork(tile.layout(), axis, tuples).least(static_cast<std::size_t>(count));
  for (ValueTuple& key : tuples) key = keys.decoded(key);
  const std::vector<Tile> both = tiles_of(sorted_layout(tile.layout(), axis, count), tuples);
  return {both[0], both[1]};
}

}  // namespace detail

/// The extent along `axis` is a power of two. The results are in a layout of their own, in which
/// each thread holds consecutive positions.
inline Sorted<Tile> sort(const Tile& tile, int axis, SortOrder order = SortOrder::ascending,
                         CallSite site = {}) {
  detail::at(site);
  const std::int64_t extent = tile.shape()[detail::checked_axis(axis, tile.layout().rank())];
  return detail::sort_tile(tile, axis, order, extent, extent);
}

/// The `k` greatest, greatest first, for less than a whole sort. `k` is a power of two as well.
inline Sorted<Tile> top_k(const Tile& tile, int axis, std::int64_t k, CallSite site = {}) {
  detail::at(site);
  const std::int64_t extent = tile.shape()[detail::checked_axis(axis, tile.layout().rank())];
  return detail::sort_tile(tile, axis, SortOrder::descending, k, extent);
}

}  // namespace lanewise::inline LANEWISE_ABI
