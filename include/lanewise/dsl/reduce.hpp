#pragma once

// Reductions of tiles along an axis, and of scalars across each level of the hierarchy. The order
// is fixed, and every thread involved ends with the same bits.

#include <lanewise/dsl/copy_shared.hpp>
#include <lanewise/dsl/hierarchy.hpp>
#include <lanewise/dsl/tile.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// An associative and commutative function.
using Combine = std::function<Value(const Value&, const Value&)>;

namespace combine {

inline Value sum(const Value& a, const Value& b) { return a + b; }
inline Value max(const Value& a, const Value& b) { return lanewise::max(a, b); }
inline Value min(const Value& a, const Value& b) { return lanewise::min(a, b); }

}  // namespace combine

namespace detail {

/// Pairwise, for accuracy and for short chains of dependent instructions.
inline Value combined(std::span<const Value> values, const Combine& combine) {
  if (values.size() == 1) return values[0];
  const Value first_half = combined(values.first(values.size() / 2), combine);
  return combine(first_half, combined(values.subspan(values.size() / 2), combine));
}

/// Combines across the thread digits that shuffles cannot reach. Each digit is a leaf whose stride
/// is its weight in the thread index. `shuffled` has the lane bits that are already combined.
inline std::vector<Value> combine_through_shared(const std::vector<Value>& partial,
                                                 const TileLayout& layout,
                                                 const std::vector<Layout::Leaf>& digits,
                                                 int shuffled, const Combine& combine) {
  const DType type = partial[0].dtype();
  const int sharing = 1 << std::countr_one(static_cast<unsigned>(shuffled));
  const Exchange exchange(layout);
  const SharedTensor scratch =
      exchange.scratch("reduce", type == boolean ? u8 : type,
                       {std::ssize(partial), layout.thread_count() / sharing});
  const Value thread = tile_thread(layout);
  for (std::size_t i = 0; i < partial.size(); ++i) {
    store(scratch(i, index_div(thread, sharing)), partial[i].to(scratch.dtype()),
          (thread & (sharing - 1)) == 0);
  }
  exchange.publish();

  Value first = thread;
  for (const Layout::Leaf& digit : digits) {
    first -= index_rem(index_div(thread, digit.stride), digit.extent) * digit.stride;
  }
  const Layout partners = Layout::of_leaves(digits);
  std::vector<Value> results;
  for (std::size_t i = 0; i < partial.size(); ++i) {
    std::vector<Value> parts;
    parts.reserve(static_cast<std::size_t>(partners.size()));
    for (std::int64_t k = 0; k < partners.size(); ++k) {
      parts.push_back(load(scratch(i, index_div(first, sharing) + partners(k) / sharing)).to(type));
    }
    results.push_back(combined(parts, combine));
  }
  exchange.finish();
  return results;
}

}  // namespace detail

namespace thread {

/// Combines only what each thread holds along `axis`, leaving one position for each thread there.
inline Tile reduce(const Tile& tile, int axis, const Combine& combine, CallSite site = {}) {
  detail::at(site);
  const TileLayout& layout = tile.layout();
  const TileLayout whole = layout.reduced(axis);
  Shape shape = whole.shape();
  TileLayout::Digits threads = layout.thread_digits();
  for (TileLayout::Digit& digit : threads) {
    if (digit.axis != axis || digit.step == 0) continue;
    digit.step = shape[static_cast<std::size_t>(axis)];
    shape[static_cast<std::size_t>(axis)] *= digit.extent;
  }
  std::vector<std::vector<Value>> groups(static_cast<std::size_t>(whole.value_count()));
  for (int i = 0; i < layout.value_count(); ++i) {
    groups[detail::value_index(whole, [&](int along) { return layout.value_coordinate(i, along); })]
        .push_back(tile.values()[static_cast<std::size_t>(i)]);
  }
  std::vector<Value> values;
  values.reserve(groups.size());
  for (const std::vector<Value>& group : groups) values.push_back(detail::combined(group, combine));
  return {TileLayout(shape, threads, whole.value_digits()), values};
}

}  // namespace thread

/// Reduces `axis` to extent 1: in registers, then by shuffles, then through shared memory, as far
/// as the layout spreads that axis.
inline Tile reduce(const Tile& tile, int axis, const Combine& combine, CallSite site = {}) {
  std::vector<Value> values = thread::reduce(tile, axis, combine, site).values();
  const TileLayout& layout = tile.layout();
  (void)detail::tile_thread(layout);
  std::vector<Layout::Leaf> far_digits;
  int shuffled = 0;
  std::int64_t weight = 1;
  for (const TileLayout::Digit& digit : layout.thread_digits()) {
    Layout::Leaf rest{.extent = digit.extent, .stride = weight};
    weight *= digit.extent;
    if (digit.axis != axis || digit.step == 0) continue;
    while (rest.extent % 2 == 0 && rest.stride < warp_threads &&
           std::has_single_bit(static_cast<std::uint64_t>(rest.stride))) {
      for (Value& value : values) value = combine(value, warp::shuffle_xor(value, rest.stride));
      shuffled |= static_cast<int>(rest.stride);
      rest = {.extent = rest.extent / 2, .stride = rest.stride * 2};
    }
    if (rest.extent > 1) far_digits.push_back(rest);
  }
  if (far_digits.empty()) return {layout.reduced(axis), values};
  return {layout.reduced(axis),
          detail::combine_through_shared(values, layout, far_digits, shuffled, combine)};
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
