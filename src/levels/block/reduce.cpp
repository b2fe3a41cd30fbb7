// Reductions, scans and sorts.

#include "levels/block/pairing.hpp"
#include "levels/block/values.hpp"
#include "levels/existing_elements.hpp"

#include <lanewise/dsl/tile_math.hpp>

#include <bit>

namespace lanewise::inline LANEWISE_ABI {
namespace levels {
namespace {

/// Leaves one position along the axis for each thread there.
Tile summed_in_thread(const Tile& terms, int axis) {
  std::vector<Value> totals;
  for (const auto& line : detail::lines_of(detail::tuples_of({terms}), terms.layout(), axis)) {
    std::vector<Value> values;
    values.reserve(line.size());
    for (const ValueTuple& one : line) values.push_back(one[0]);
    totals.push_back(sum_of_products(values));
  }
  return {thread::reduce(terms, axis, combine::sum).layout(), totals};
}

Block reduced(const State& state, int axis, Reduction reduction) {
  Pass& pass = Pass::current();
  Step step{Kind::reduce,
            state->shape,
            state->type,
            {pass.step_of(*state)},
            checked_axis(axis, state->shape)};
  const Shape line{std::exchange(step.shape[static_cast<std::size_t>(step.axis)], 1)};
  return Block(pass.take(step, [&](BlockState& result) {
    const Tile own = pass.own_tile(*state);
    const Tile real = !pass.pads(line) ? own
                                       : where(is_before(own.layout(), step.axis, line[0]), own,
                                               identity_of(reduction, own.dtype()));
    const bool fuses = reduction == Reduction::sum && pass.plan().of[state->step].has_one_user;
    result.tile.emplace(
        reduce(fuses ? summed_in_thread(real, step.axis) : real, step.axis, combine_of(reduction)));
  }));
}

/// That of the first operand which is held whole, so that it need not move.
TileLayout layout_to_combine(const Operands& operands) {
  Pass& pass = Pass::current();
  for (const State& state : operands.sources().blocks) {
    if (state->shape == operands.shape() && !state->pattern) return pass.own_tile(*state).layout();
  }
  return pass.coalesced(operands.shape());
}

/// A scan, or with no direction a reduction, by the author's own combiner.
std::vector<Block> combined(const std::vector<Block>& blocks, int axis, const TupleCombine& combine,
                            std::optional<ScanDirection> direction, CallSite site) {
  Pass& pass = Pass::current(site);
  const Operands operands(std::vector<BlockOperand>(blocks.begin(), blocks.end()));
  Step step{direction ? Kind::scan : Kind::reduce, operands.shape(), f32, operands.steps(),
            checked_axis(axis, operands.shape())};
  if (!direction) step.shape[static_cast<std::size_t>(step.axis)] = 1;
  std::vector<DType> types;
  types.reserve(blocks.size());
  for (const Block& block : blocks) types.push_back(block.dtype());
  if (pass.mode() == Pass::Mode::survey && detail::at().pairing) {
    detail::at().open_region();
    ValueTuple unknown;
    for (const DType type : types) unknown.push_back(unknown_value(type));
    combine(unknown, unknown);
    note_effects(detail::at().close_region());
  }
  return pass.take_several(step, types, [&](const BlockState& result) {
    const TileLayout layout = direction ? pass.layout_of(result) : layout_to_combine(operands);
    std::vector<Tile> tiles;
    for (const State& state : operands.sources().blocks)
      tiles.push_back(pass.tile_of(*state, layout));
    const bool pads = pass.pads(operands.shape());
    if (pads) tiles.push_back(is_real(layout, operands.shape()));
    const TupleCombine join = pads ? of_existing(combine) : combine;
    return direction ? scan(tiles, step.axis, join, *direction) : reduce(tiles, step.axis, join);
  });
}

Block position_of(const Block& values, int axis, const TupleCombine& best, CallSite site) {
  const Block positions = positions_along(values.shape(), checked_axis(axis, values.shape()));
  return combined({values.dtype() == boolean ? values.to(u8) : values, positions}, axis, best, {},
                  site)[1];
}

/// The first `count` in this order. The network needs powers of two.
Sorted<Block> sorted(const State& state, int axis, SortOrder order,
                     std::optional<std::int64_t> count) {
  Pass& pass = Pass::current();
  const int along = checked_axis(axis, state->shape);
  const std::int64_t extent = state->shape[static_cast<std::size_t>(along)];
  const std::int64_t kept = count.value_or(extent);
  if (kept < 1 || kept > extent)
    detail::trace_error("axis ", axis, " of ", detail::shape_text(state->shape), " has no top ",
                        kept);
  const auto rounded = [](std::int64_t n) {
    return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(n)));
  };
  const State whole = state_of(slice_of(state, along, 0, rounded(extent)), {});
  Step step{Kind::sort, whole->shape, whole->type, {pass.step_of(*whole)}, along};
  step.shape[static_cast<std::size_t>(along)] = rounded(kept);
  const std::vector<Block> both =
      pass.take_several(step, {whole->type, i32}, [&](const BlockState&) {
        const Sorted<Tile> tiles =
            detail::sort_tile(pass.own_tile(*whole), along, order, rounded(kept), extent);
        return std::vector{tiles.values, tiles.indices};
      });
  return {both[0].slice(along, 0, kept), both[1].slice(along, 0, kept)};
}

}  // namespace
}  // namespace levels

std::vector<Block> reduce(const std::vector<Block>& blocks, int axis, const TupleCombine& combine,
                          CallSite site) {
  return levels::combined(blocks, axis, combine, {}, site);
}

std::vector<Block> scan(const std::vector<Block>& blocks, int axis, const TupleCombine& combine,
                        ScanDirection direction, CallSite site) {
  return levels::combined(blocks, axis, combine, direction, site);
}

namespace detail {

using levels::Reduction;

Block BlockMethods::sum(int axis, CallSite site) const {
  return levels::reduced(state_of(to(levels::type_to_sum(dtype()), site), site), axis,
                         Reduction::sum);
}

Block BlockMethods::mean(int axis, CallSite site) const {
  const Block total = to(f32, site).sum(axis, site);
  return total / shape()[static_cast<std::size_t>(levels::checked_axis(axis, shape()))];
}

Block BlockMethods::max(int axis, CallSite site) const {
  return levels::reduced(state_of(*this, site), axis, Reduction::max);
}

Block BlockMethods::min(int axis, CallSite site) const {
  return levels::reduced(state_of(*this, site), axis, Reduction::min);
}

Block BlockMethods::reduce(int axis, const Combine& combine, CallSite site) const {
  return levels::combined({Block(state_of(*this, site))}, axis, of_one(combine), {}, site)[0];
}

Block BlockMethods::argmax(int axis, CallSite site) const {
  return levels::position_of(Block(state_of(*this, site)), axis, combine::argmax, site);
}

Block BlockMethods::argmin(int axis, CallSite site) const {
  return levels::position_of(Block(state_of(*this, site)), axis, combine::argmin, site);
}

Block BlockMethods::scan(int axis, const Combine& combine, ScanDirection direction,
                         CallSite site) const {
  return levels::combined({Block(state_of(*this, site))}, axis, of_one(combine), direction,
                          site)[0];
}

Block BlockMethods::cumsum(int axis, ScanDirection direction, CallSite site) const {
  return to(levels::type_to_sum(dtype()), site).scan(axis, combine::sum, direction, site);
}

Sorted<Block> BlockMethods::sort(int axis, SortOrder order, CallSite site) const {
  return levels::sorted(state_of(*this, site), axis, order, {});
}

Sorted<Block> BlockMethods::top_k(int axis, std::int64_t k, CallSite site) const {
  return levels::sorted(state_of(*this, site), axis, SortOrder::descending, k);
}

}  // namespace detail
}  // namespace lanewise::inline LANEWISE_ABI
