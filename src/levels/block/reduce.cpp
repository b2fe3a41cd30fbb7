#include "levels/block/values.hpp"

#include <lanewise/dsl/tile_math.hpp>

namespace lanewise::inline LANEWISE_ABI {
namespace levels {
namespace {

/// Only a `known` reduction has an identity to put in the padding.
Block reduced(const State& state, int axis, const Combine& combine,
              std::optional<Reduction> known) {
  Pass& pass = Pass::current();
  Step step{Kind::reduce,
            state->shape,
            state->type,
            {pass.step_of(*state)},
            checked_axis(axis, state->shape)};
  const Shape line{std::exchange(step.shape[static_cast<std::size_t>(step.axis)], 1)};
  if (!known) pass.padding().require_none(line, "be reduced by a function of your own");
  return Block(pass.take(step, [&](BlockState& result) {
    const Tile own = pass.own_tile(*state);
    const Tile real = !pass.pads(line) ? own
                                       : where(is_before(own.layout(), step.axis, line[0]), own,
                                               identity_of(*known, own.dtype()));
    result.tile.emplace(reduce(real, step.axis, combine));
  }));
}

Block reduced(const State& state, int axis, Reduction reduction) {
  return reduced(state, axis, combine_of(reduction), reduction);
}

}  // namespace
}  // namespace levels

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
  return levels::reduced(state_of(*this, site), axis, combine, std::nullopt);
}

}  // namespace detail
}  // namespace lanewise::inline LANEWISE_ABI
