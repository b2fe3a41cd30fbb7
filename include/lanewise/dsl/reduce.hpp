#pragma once

// Reductions of tiles along an axis, and of scalars across each level of the hierarchy. The order
// is fixed, and every thread involved ends with the same bits.

#include <lanewise/dsl/copy_shared.hpp>
#include <lanewise/dsl/exchange.hpp>
#include <lanewise/dsl/hierarchy.hpp>
#include <lanewise/dsl/tile.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// An associative and commutative function.
using Combine = std::function<Value(const Value&, const Value&)>;
/// The same for tuples, whose members keep their types.
using TupleCombine = std::function<ValueTuple(const ValueTuple&, const ValueTuple&)>;

namespace combine {

inline Value sum(const Value& a, const Value& b) { return a + b; }
inline Value max(const Value& a, const Value& b) { return lanewise::max(a, b); }
inline Value min(const Value& a, const Value& b) { return lanewise::min(a, b); }

/// Of {value, position}. NaN is passed over, and the lower position wins a tie.
inline ValueTuple argmax(const ValueTuple& a, const ValueTuple& b) {
  const Value best = lanewise::max(a[0], b[0]);
  const Value in_a = a[0] == best;
  return detail::chosen(where(in_a == (b[0] == best), a[1] < b[1], in_a), a, b);
}
inline ValueTuple argmin(const ValueTuple& a, const ValueTuple& b) {
  const Value best = lanewise::min(a[0], b[0]);
  const Value in_a = a[0] == best;
  return detail::chosen(where(in_a == (b[0] == best), a[1] < b[1], in_a), a, b);
}

}  // namespace combine

namespace detail {

/// Pairwise, for accuracy and for short chains of dependent instructions.
template <class Item, class Function>
Item pairwise(std::span<const Item> items, const Function& combine) {
  if (items.size() == 1) return items[0];
  const Item first_half = pairwise(items.first(items.size() / 2), combine);
  return combine(first_half, pairwise(items.subspan(items.size() / 2), combine));
}

inline Value combined(std::span<const Value> values, const Combine& combine) {
  return pairwise(values, combine);
}

inline TupleCombine of_one(const Combine& combine) {
  return [combine](const ValueTuple& a, const ValueTuple& b) {
    return ValueTuple{combine(a[0], b[0])};
  };
}

inline TupleCombine keeping_types(const TupleCombine& combine) {
  return [combine](const ValueTuple& a, const ValueTuple& b) {
    ValueTuple result = combine(a, b);
    if (result.size() != a.size())
      trace_error("the combiner takes tuples of ", a.size(), " but returns one of ", result.size());
    for (std::size_t i = 0; i < a.size(); ++i) {
      if (result[i].dtype() != a[i].dtype()) {
        trace_error("the combiner takes ", a[i].dtype(), " as member ", i, " but returns ",
                    result[i].dtype(), "; convert the tile first");
      }
    }
    return result;
  };
}

inline std::vector<ValueTuple> reduce_in_thread(const std::vector<Tile>& tiles, int axis,
                                                const TupleCombine& combine) {
  const std::vector<ValueTuple> tuples = tuples_of(tiles);
  std::vector<ValueTuple> totals;
  for (const std::vector<ValueTuple>& line : lines_of(tuples, tiles[0].layout(), axis))
    totals.push_back(pairwise(std::span(line), combine));
  return totals;
}

/// Combines across the thread digits that shuffles cannot reach.
inline void combine_through_shared(std::vector<ValueTuple>& totals, const TileLayout& layout,
                                   const std::vector<AxisDigit>& digits, std::int64_t shuffled,
                                   const TupleCombine& combine, bool syncs_again) {
  const Board board("reduce", layout, totals, shuffled);
  const Value thread = tile_thread(layout);
  Value first = thread;
  std::vector<Layout::Leaf> leaves;
  for (const AxisDigit& digit : digits) {
    first -= digit.of(thread) * digit.weight;
    leaves.push_back({digit.extent, digit.weight});
  }
  const Layout partners = Layout::of_leaves(leaves);
  for (std::size_t i = 0; i < totals.size(); ++i) {
    std::vector<ValueTuple> parts;
    parts.reserve(static_cast<std::size_t>(partners.size()));
    for (std::int64_t k = 0; k < partners.size(); ++k)
      parts.push_back(board.read(i, first, partners(k)));
    totals[i] = pairwise<ValueTuple>(parts, combine);
  }
  if (!syncs_again) board.finish();
}

/// Unless the combiner `is_symmetric` to the last bit, partners give it their tuples in one order.
/// In a loop, one barrier is saved if the caller `syncs_again` before the next pass comes here.
inline std::vector<Tile> reduce_tiles(const std::vector<Tile>& tiles, int axis,
                                      const TupleCombine& combine, bool is_symmetric,
                                      bool syncs_again = false) {
  std::vector<ValueTuple> totals = reduce_in_thread(tiles, axis, combine);
  const TileLayout& layout = tiles[0].layout();
  (void)tile_thread(layout);
  std::vector<AxisDigit> far_digits;
  std::int64_t lanes = 0;
  for (const AxisDigit& digit : thread_digits_along(layout, axis)) {
    if (digit.among == AxisDigit::Among::threads) {
      far_digits.push_back(digit);
      continue;
    }
    for (std::int64_t bit = digit.weight; bit < digit.weight * digit.extent; bit *= 2) {
      const Value is_first = is_symmetric ? constant(boolean, true) : (thread::lane() & bit) == 0;
      for (ValueTuple& own : totals) {
        const ValueTuple other = shuffled(ir::ShuffleMode::butterfly, own, bit);
        const ValueTuple first = chosen(is_first, own, other);
        own = combine(first, chosen(is_first, other, own));
      }
      lanes |= bit;
    }
  }
  if (!far_digits.empty())
    combine_through_shared(totals, layout, far_digits, lanes, combine, syncs_again);
  return tiles_of(layout.reduced(axis), totals);
}

}  // namespace detail

namespace thread {

/// Combines only what each thread holds along `axis`, leaving one position for each thread there.
inline Tile reduce(const Tile& tile, int axis, const Combine& combine, CallSite site = {}) {
  detail::at(site);
  const TileLayout whole = tile.layout().reduced(axis);
  Shape shape = whole.shape();
  TileLayout::Digits threads = tile.layout().thread_digits();
  for (TileLayout::Digit& digit : threads) {
    if (digit.axis != axis || digit.step == 0) continue;
    digit.step = shape[static_cast<std::size_t>(axis)];
    shape[static_cast<std::size_t>(axis)] *= digit.extent;
  }
  return detail::tiles_of({shape, threads, whole.value_digits()},
                          detail::reduce_in_thread({tile}, axis, detail::of_one(combine)))[0];
}

}  // namespace thread

/// Reduces `axis` to extent 1: in registers, then by shuffles, then through shared memory, as far
/// as the layout spreads that axis.
inline Tile reduce(const Tile& tile, int axis, const Combine& combine, CallSite site = {}) {
  detail::at(site);
  return detail::reduce_tiles({tile}, axis, detail::of_one(combine), true)[0];
}

/// The same for several tiles together, which broadcast to the first one's layout.
inline std::vector<Tile> reduce(const std::vector<Tile>& tiles, int axis,
                                const TupleCombine& combine, CallSite site = {}) {
  detail::at(site);
  return detail::reduce_tiles(tiles, axis, detail::keeping_types(combine), false);
}

namespace detail {

inline Value reduce_threads(const Operand& value, int threads, const Combine& combine) {
  const Tile each(TileLayout::coalesced({threads}, threads), {value.value()});
  return reduce(each, 0, combine).values()[0];
}

}  // namespace detail

namespace warp {
inline Value reduce(const Operand& value, const Combine& combine) {
  return detail::reduce_threads(value, warp_threads, combine);
}
}  // namespace warp

namespace warpgroup {
inline Value reduce(const Operand& value, const Combine& combine) {
  detail::at(value.site());
  detail::require_whole_warpgroups("warpgroup::reduce");
  return detail::reduce_threads(value, warpgroup_threads, combine);
}
}  // namespace warpgroup

namespace role {
inline Value reduce(const Operand& value, const Combine& combine) {
  return detail::reduce_threads(value, threads(value.site()), combine);
}
}  // namespace role

namespace block {
inline Value reduce(const Operand& value, const Combine& combine) {
  detail::at(value.site());
  detail::require_whole_block("block::reduce");
  return role::reduce(value, combine);
}
}  // namespace block

namespace cluster {

/// Costs two cluster barriers; `cluster::Gather` needs none once it is set up.
inline Value reduce(const Operand& value, const Combine& combine) {
  const Value own = block::reduce(value, combine);
  if (blocks() == 1) return own;
  const SharedTensor slot("cluster reduce", own.dtype() == boolean ? u8 : own.dtype(), {1});
  store(slot(0), own.to(slot.dtype()), thread::index() == 0);
  sync();
  std::vector<Value> parts;
  parts.reserve(static_cast<std::size_t>(blocks()));
  for (int rank = 0; rank < blocks(); ++rank)
    parts.push_back(load(slot.on_block(rank)(0)).to(own.dtype()));
  sync();
  return detail::combined(parts, combine);
}

}  // namespace cluster

namespace grid {

/// `scratch` has one axis and an element for each block. Makes the launch cooperative.
inline Value reduce(const Operand& value, const Combine& combine, const GlobalTensor& scratch) {
  const Value own = block::reduce(value, combine);
  store(scratch(detail::linear_block_index()), own, thread::index() == 0);
  sync();
  Var total(load(scratch(0)));
  for (const Value other : range(1, detail::block_count()))
    total = combine(total, load(scratch(other)));
  sync();
  return total;
}

}  // namespace grid
}  // namespace lanewise::inline LANEWISE_ABI
