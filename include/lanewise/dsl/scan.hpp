#pragma once

// Inclusive scans of tiles along an axis. Nothing is ever subtracted, and no identity is needed.

#include <lanewise/dsl/reduce.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

enum class ScanDirection : std::uint8_t { forward, backward };

namespace detail {

/// Takes the layout's digits along the axis from the finest up: each joins runs into longer ones,
/// and on the way back hands each run all that comes before it.
class Scanner {
 public:
  Scanner(const TileLayout& layout, int axis, const TupleCombine& combine, ScanDirection direction)
      : layout_(layout),
        combine_(combine),
        is_backward_(direction == ScanDirection::backward),
        digits_(thread_digits_along(layout, axis)) {
    std::int64_t weight = 1;
    for (const TileLayout::Digit& digit : layout.value_digits()) {
      if (digit.axis == axis)
        digits_.push_back({AxisDigit::Among::values, digit.extent, digit.step, weight});
      weight *= digit.extent;
    }
    std::ranges::sort(digits_, {}, &AxisDigit::step);
  }

  [[nodiscard]] std::vector<ValueTuple> inclusive(const std::vector<ValueTuple>& tuples) const {
    Runs runs;
    for (const ValueTuple& tuple : tuples) runs.emplace(std::ssize(runs), tuple);
    std::vector<ValueTuple> results;
    for (const auto& [i, prefix] : before(runs, digits_, 0))
      results.push_back(joined(prefix, runs.at(i)));
    return results;
  }

 private:
  struct Prefix {
    ValueTuple total;
    Value exists;
  };
  /// By the index of a run's first value in this thread.
  using Runs = std::map<std::int64_t, ValueTuple>;
  using Prefixes = std::map<std::int64_t, Prefix>;

  [[nodiscard]] ValueTuple joined(const Prefix& prefix, const ValueTuple& next) const {
    if (known(prefix.exists) == 0) return next;
    return chosen(prefix.exists, combine_(prefix.total, next), next);
  }

  /// A digit's value, in the order of the scan; and back again.
  template <class T>
  [[nodiscard]] T turn(const AxisDigit& digit, const T& place) const {
    return is_backward_ ? digit.extent - 1 - place : place;
  }

  /// `alike` has the bits of the lane in which threads hold the same runs.
  [[nodiscard]] Prefixes before(const Runs& runs, std::span<const AxisDigit> digits,
                                std::int64_t alike) const {
    Prefixes inner;
    if (digits.empty()) {
      for (const auto& [i, run] : runs) inner.emplace(i, Prefix{run, constant(boolean, false)});
      return inner;
    }
    const AxisDigit& digit = digits[0];
    if (digit.among == AxisDigit::Among::values) return among_values(runs, digits, alike);
    const bool by_shuffles = digit.among == AxisDigit::Among::lanes;
    const Runs totals =
        by_shuffles ? among_lanes(runs, digit, inner) : among_threads(runs, digit, alike, inner);
    if (by_shuffles) alike |= (digit.extent - 1) * digit.weight;
    Prefixes all;
    for (const auto& [i, outer] : before(totals, digits.subspan(1), alike)) {
      const Prefix& own = inner.at(i);
      if (known(outer.exists) == 0) {
        all.emplace(i, own);
      } else {
        all.emplace(i, Prefix{chosen(own.exists, joined(outer, own.total), outer.total),
                              own.exists | outer.exists});
      }
    }
    return all;
  }

  [[nodiscard]] Prefixes among_values(const Runs& runs, std::span<const AxisDigit> digits,
                                      std::int64_t alike) const {
    const AxisDigit& digit = digits[0];
    Runs totals;
    for (const auto& [first, run] : runs) {
      if (first / digit.weight % digit.extent != 0) continue;
      std::vector<ValueTuple> parts;
      parts.reserve(static_cast<std::size_t>(digit.extent));
      for (std::int64_t k = 0; k < digit.extent; ++k)
        parts.push_back(runs.at(first + turn(digit, k) * digit.weight));
      totals.emplace(first, pairwise<ValueTuple>(parts, combine_));
    }
    Prefixes all;
    for (auto [first, prefix] : before(totals, digits.subspan(1), alike)) {
      for (std::int64_t k = 0; k < digit.extent; ++k) {
        const std::int64_t i = first + turn(digit, k) * digit.weight;
        all.emplace(i, prefix);
        prefix.total = joined(prefix, runs.at(i));
        prefix.exists = constant(boolean, true);
      }
    }
    return all;
  }

  /// These two give the longer runs, and add what comes before this thread within each.
  Runs among_lanes(const Runs& runs, const AxisDigit& digit, Prefixes& inner) const {
    const auto mode = is_backward_ ? ir::ShuffleMode::down : ir::ShuffleMode::up;
    const Value place = turn(digit, digit.of(thread::lane()));
    const std::int64_t bits = (digit.extent - 1) * digit.weight;
    const Value last = is_backward_ ? thread::lane() & ~bits : thread::lane() | bits;
    Runs totals;
    for (auto [i, run] : runs) {
      for (std::int64_t distance = 1; distance < digit.extent; distance *= 2)
        run = joined({shuffled(mode, run, distance * digit.weight), place >= distance}, run);
      inner.emplace(i, Prefix{shuffled(mode, run, digit.weight), place > 0});
      totals.emplace(i, shuffled(ir::ShuffleMode::index, run, last));
    }
    return totals;
  }

  Runs among_threads(const Runs& runs, const AxisDigit& digit, std::int64_t alike,
                     Prefixes& inner) const {
    std::vector<ValueTuple> own;
    for (const auto& [i, run] : runs) own.push_back(run);
    const Board board("scan", layout_, own, alike);
    const Value thread = tile_thread(layout_);
    const Value first = thread - digit.of(thread) * digit.weight;
    const Value place = turn(digit, digit.of(thread));
    Runs totals;
    for (const auto& [i, run] : runs) {
      const auto part = [&](std::int64_t k) {
        return board.read(totals.size(), first, turn(digit, k) * digit.weight);
      };
      ValueTuple total = part(0);
      ValueTuple prefix = total;
      for (std::int64_t k = 1; k < digit.extent; ++k) {
        prefix = chosen(place >= k, total, prefix);
        total = combine_(total, part(k));
      }
      inner.emplace(i, Prefix{prefix, place > 0});
      totals.emplace(i, total);
    }
    board.finish();
    return totals;
  }

  const TileLayout& layout_;
  const TupleCombine& combine_;
  bool is_backward_;
  std::vector<AxisDigit> digits_;
};

}  // namespace detail

/// Each position combines those up to it along `axis`, or with `backward` those from it on. The
/// combiner need only be associative: its first operand is the one that the scan meets first.
inline std::vector<Tile> scan(const std::vector<Tile>& tiles, int axis, const TupleCombine& combine,
                              ScanDirection direction = ScanDirection::forward,
                              CallSite site = {}) {
  detail::at(site);
  const std::vector<ValueTuple> tuples = detail::tuples_of(tiles);
  const TileLayout& layout = tiles[0].layout();
  detail::checked_axis(axis, layout.rank());
  (void)detail::tile_thread(layout);
  const TupleCombine checked = detail::keeping_types(combine);
  return detail::tiles_of(layout,
                          detail::Scanner(layout, axis, checked, direction).inclusive(tuples));
}

inline Tile scan(const Tile& tile, int axis, const Combine& combine,
                 ScanDirection direction = ScanDirection::forward, CallSite site = {}) {
  return scan(std::vector{tile}, axis, detail::of_one(combine), direction, site)[0];
}

}  // namespace lanewise::inline LANEWISE_ABI
