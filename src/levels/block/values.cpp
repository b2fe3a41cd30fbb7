// Blocks and what is computed from them, apart from products.

#include "levels/block/values.hpp"

#include "levels/block/layouts.hpp"
#include "levels/existing_elements.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI {
namespace levels {
namespace {

State unsqueezed(const State& state, int axis) {
  Pass& pass = Pass::current();
  Shape shape = state->shape;
  shape.insert(shape.begin() + axis, 1);
  return pass.take_pattern(
      {Kind::unsqueeze, shape, state->type, {pass.step_of(*state)}, axis}, {{state}},
      [state, axis](const TileLayout& layout) {
        return Tile(layout, Pass::current().tile_of(*state, without_axis(layout, axis)).values());
      });
}

/// Only with `may_wait` can the function be called after this returns.
Block elementwise(const ScalarFunction& function, const std::vector<BlockOperand>& given,
                  bool may_wait, bool is_addition = false) {
  const Operands operands(given);
  Pass& pass = Pass::current();
  const Step step{.kind = Kind::elementwise,
                  .shape = operands.shape(),
                  .type = operands.result_type(function),
                  .inputs = operands.steps(),
                  .is_addition = is_addition};
  const auto emit = [&](BlockState& result) {
    if (pass.plan().steps[result.step].kind == Kind::dot) {
      const std::size_t product = operands.state(0)->factors.empty() ? 1 : 0;
      const auto& factors = operands.state(product)->factors;
      multiply(result, *factors[0], *factors[1], operands.state(1 - product));
    } else if (given.size() == 1 && bytes_of(step.type, 2) < bytes_of(operands.state(0)->type, 2) &&
               operands.state(0)->tile) {
      // If elements must change thread, they are smaller afterwards.
      const Tile narrow = operands.apply(function, operands.state(0)->tile->layout());
      result.tile.emplace(pass.converted(narrow, pass.layout_of(result)));
    } else {
      result.tile.emplace(operands.apply(function, pass.layout_of(result)));
    }
  };
  if (!may_wait) return Block(pass.take(step, emit));
  return Block(pass.take_pattern(
      step, operands.sources(),
      [=](const TileLayout& layout) { return operands.apply(function, layout); }, emit));
}

Tile handed_down(const detail::BlockMethods& block, const std::optional<TileLayout>& named,
                 CallSite site) {
  const State state = state_of(block, site);
  Pass& pass = Pass::current();
  pass.padding().require_none(state->shape, "become a Tile");
  if (named && (named->shape() != state->shape || named->thread_count() != pass.threads())) {
    detail::trace_error("a Block of ", detail::shape_text(state->shape), " over ", pass.threads(),
                        " threads cannot take the layout ", *named,
                        "; use block::threads(), or set BlockOptions::threads");
  }
  const State taken = pass.take({.kind = Kind::to_tile,
                                 .shape = state->shape,
                                 .inputs = {pass.step_of(*state)},
                                 .layout = named},
                                [&](BlockState& result) {
                                  result.tile.emplace(pass.tile_of(*state, pass.layout_of(result)));
                                });
  if (taken->tile) return *taken->tile;
  const TileLayout layout = pass.mode() == Pass::Mode::fetch
                                ? pass.layout_of(*taken)
                                : named.value_or(pass.coalesced(state->shape));
  pass.handed_down.emplace_back(taken->step, layout);
  return Tile::full(layout, state->type, unknown_value(state->type));
}

Value computed_item(const Step& step, const BlockState& state) {
  Pass& pass = Pass::current();
  const bool is_posted =
      pass.mode() != Pass::Mode::survey && pass.plan().fetching > 0 && pass.surveyed().is_posted;
  std::optional<Value> item;
  const State taken = pass.take(step, [&](const BlockState& result) {
    item.emplace(pass.tile_of(state, pass.layout_of(result)).values()[0]);
    if (is_posted) pass.storage().post(*item);
  });
  if (!item && is_posted)
    pass.as_fetchers([&] { item.emplace(pass.storage().receive(state.type)); });
  if (item) return *item;
  const Value unknown = unknown_value(u32);
  pass.computed_items[detail::Access::id(unknown)] = taken->step;
  return unknown.to(state.type);
}

/// A tile in a layout that was handed down, or reduced from one, follows that step's layout.
Step handed_up(const Tile& tile) {
  Step step{Kind::from_tile, tile.shape(), tile.dtype()};
  for (const auto& [source, layout] : Pass::current().handed_down) {
    if (layout == tile.layout() ||
        (layout.rank() == tile.layout().rank() && narrowed(layout, tile.shape()) == tile.layout()))
      step.inputs = {source};
  }
  if (step.inputs.empty()) step.layout = tile.layout();
  return step;
}

State read(const detail::BlockVarState& variable) {
  Pass& pass = Pass::current();
  const BlockState& declared = *variable.declared;
  return pass.take({Kind::read, declared.shape, declared.type, {pass.step_of(declared)}},
                   [&](BlockState& result) {
                     if (pass.plan().of[result.step].in_place) return;
                     const std::optional<Product>& product = pass.plan().of[declared.step].product;
                     result.tile.emplace(product ? product->read(pass.storage().sums(declared.step))
                                                 : variable.registers->get());
                   });
}

void write(detail::BlockVarState& variable, int declared, const Tile& tile) {
  const Pass& pass = Pass::current();
  if (const std::optional<Product>& product = pass.plan().of[declared].product) {
    product->write(pass.storage().sums(declared), tile);
  } else if (variable.registers) {
    *variable.registers = tile;
  } else {
    variable.registers.emplace(tile);
  }
}

/// A product that is still running is assigned when it ends, unless that would change its layout.
void assign(const std::shared_ptr<detail::BlockVarState>& variable, const State& value) {
  using Claim = InFlight::Claim;
  Pass& pass = Pass::current();
  InFlight& in_flight = pass.storage().in_flight();
  const int declared = variable->declared->step;
  const TileLayout& layout = pass.layout_of(*variable->declared);
  in_flight.free(Claim::step(declared));
  if (pass.plan().layouts[value->step] != layout) in_flight.free(Claim::step(value->step));
  in_flight.once_free(
      Claim::step(value->step),
      [=, &pass] { write(*variable, declared, pass.tile_of(*value, layout)); },
      Claim::step(declared));
}

State filled(const Shape& shape, const Value& value) {
  return Pass::current().take_pattern(
      {Kind::pattern, shape, value.dtype()}, {.scalars = {value}},
      [=](const TileLayout& layout) { return Tile::full(layout, value.dtype(), value); });
}

}  // namespace

int checked_axis(int axis, const Shape& shape, int added) {
  const int rank = static_cast<int>(shape.size()) + added;
  if (axis < -rank || axis >= rank)
    detail::trace_error("a Block of ", detail::shape_text(shape), " has no axis ", axis);
  return axis < 0 ? axis + rank : axis;
}

Operands::Operands(const std::vector<BlockOperand>& operands) {
  std::size_t rank = 0;
  for (const BlockOperand& operand : operands) {
    Pass::current(operand.site());
    if (state_of(operand)) rank = std::max(rank, state_of(operand)->shape.size());
  }
  if (rank == 0) detail::trace_error("at least one operand must be a Block");
  shape_.assign(rank, 1);
  for (const BlockOperand& operand : operands) {
    if (const std::optional<Operand>& scalar = scalar_of(operand)) {
      // A variable is read now, since a pattern is evaluated later.
      operands_.emplace_back(scalar->is_host_number() ? *scalar : Operand(scalar->value()));
      if (!scalar->is_host_number())
        sources_.scalars.push_back(std::get<Operand>(operands_.back()).value());
      continue;
    }
    const State state = with_rank(state_of(operand), rank);
    for (std::size_t axis = 0; axis < rank; ++axis) {
      if (shape_[axis] != 1 && state->shape[axis] != 1 && shape_[axis] != state->shape[axis]) {
        detail::trace_error("the shapes ", detail::shape_text(shape_), " and ",
                            detail::shape_text(state_of(operand)->shape), " do not broadcast");
      }
    }
    std::ranges::transform(shape_, state->shape, shape_.begin(), std::ranges::max);
    steps_.push_back(Pass::current().step_of(*state));
    sources_.blocks.push_back(state);
    operands_.emplace_back(state);
  }
}

DType Operands::result_type(const ScalarFunction& function) const {
  return Pass::current().result_type([&] {
    std::vector<Operand> samples;
    for (const auto& operand : operands_) {
      const State* state = std::get_if<State>(&operand);
      samples.push_back(state != nullptr ? Operand(unknown_value((*state)->type))
                                         : std::get<Operand>(operand));
    }
    return function(samples);
  });
}

TileOperand Operands::tile(std::size_t i, const TileLayout& layout) const {
  if (state(i) == nullptr) return std::get<Operand>(operands_[i]);
  return Pass::current().tile_of(*state(i), layout);
}

Tile Operands::apply(const ScalarFunction& function, const TileLayout& layout) const {
  std::vector<TileOperand> tiles;
  tiles.reserve(operands_.size());
  for (std::size_t i = 0; i < operands_.size(); ++i) tiles.push_back(tile(i, layout));
  if (!Pass::current().pads(shape_)) return for_each_element(function, tiles);
  return for_each_existing(function, tiles, layout, [&] { return is_real(layout, shape_); });
}

Block positions_along(const Shape& shape, int axis) {
  Block along = arange(shape[static_cast<std::size_t>(axis)]);
  for (int later = axis + 1; later < std::ssize(shape); ++later) along = along.unsqueeze(-1);
  return along;
}

State with_rank(State state, std::size_t rank) {
  while (state->shape.size() < rank) state = unsqueezed(state, 0);
  return state;
}

State broadcast_to(const BlockOperand& value, const Shape& shape, DType scalar_type,
                   const char* what) {
  Pass::current(value.site());
  if (const std::optional<Operand>& scalar = scalar_of(value))
    return filled(shape, scalar->is_host_number() ? scalar->value(scalar_type) : scalar->value());
  State state = with_rank(state_of(value), shape.size());
  if (!std::ranges::equal(state->shape, shape,
                          [](auto own, auto to) { return own == 1 || own == to; })) {
    detail::trace_error("a Block of ", detail::shape_text(state_of(value)->shape),
                        " does not broadcast to ", what, " of ", detail::shape_text(shape));
  }
  return state;
}

}  // namespace levels

using levels::Kind;
using levels::Pass;
using levels::State;

Block apply_elementwise(detail::Elementwise function, const std::vector<BlockOperand>& operands) {
  const bool is_addition =
      function == detail::Elementwise::add && state_of(operands[0]) && state_of(operands[1]);
  return levels::elementwise(levels::scalar_function(function), operands, true, is_addition);
}

Block map_elements(const detail::ScalarFunction& function,
                   const std::vector<BlockOperand>& operands) {
  return levels::elementwise(function, operands, false);
}

Block fast::div(const BlockOperand& a, const BlockOperand& b) {
  return apply_elementwise(detail::Elementwise::fast_divide, {a, b});
}

namespace detail {

State state_of(const BlockMethods& block, CallSite site) {
  Pass::current(site);
  return block.variable_ ? levels::read(*block.variable_) : block.value_;
}

DType BlockMethods::dtype() const { return (variable_ ? variable_->declared : value_)->type; }
const Shape& BlockMethods::shape() const {
  return (variable_ ? variable_->declared : value_)->shape;
}

Block BlockMethods::to(DType type, CallSite site) const {
  if (type == dtype()) return Block(state_of(*this, site));
  return levels::elementwise([=](const std::vector<Operand>& x) { return x[0].value().to(type); },
                             {{*this, site}}, true);
}

Block BlockMethods::map(const std::function<Value(const Value&)>& function, CallSite site) const {
  return levels::elementwise([&](const std::vector<Operand>& x) { return function(x[0].value()); },
                             {{*this, site}}, false);
}

Block BlockMethods::transposed(CallSite site) const {
  const State state = state_of(*this, site);
  if (shape().size() != 2)
    trace_error("only two axes can be transposed, not ", shape_text(shape()));
  Pass& pass = Pass::current();
  const levels::Step step{
      Kind::transpose, {shape()[1], shape()[0]}, state->type, {pass.step_of(*state)}};
  const auto make = [state](const TileLayout& layout) {
    return Pass::current().tile_of(*state, layout.transposed()).transposed();
  };
  const auto emit = [&](BlockState& result) {
    if (state->shared) result.shared.emplace(state->shared->transposed());
    if (state->tile) result.tile.emplace(state->tile->transposed());
    if (state->pattern) result.tile.emplace(make(pass.layout_of(result)));
  };
  if (!state->replay || !state->replay->window)
    return Block(pass.take_pattern(step, {{state}}, make, emit));
  const auto& [view, fill] = *state->replay->window;
  return Block(pass.take(step, emit,
                         levels::Replay{make, state->replay->steps + 1, state->replay->scalars,
                                        std::pair(view.transposed(), fill)}));
}

Block BlockMethods::unsqueeze(int axis, CallSite site) const {
  const State state = state_of(*this, site);
  return Block(levels::unsqueezed(state, levels::checked_axis(axis, shape(), 1)));
}

Value BlockMethods::item(CallSite site) const {
  at(site);
  if (element_count(shape()) != 1)
    trace_error("item() needs a Block of one element, not of ", shape_text(shape()));
  const State state = state_of(*this, site);
  Pass& pass = Pass::current();
  const levels::Step step{Kind::to_tile, state->shape, state->type, {pass.step_of(*state)}};
  if (state->replay) return pass.replayed(*state, pass.coalesced(state->shape)).values()[0];
  const Value only = levels::computed_item(step, *state);
  pass.items.insert(Access::id(only));
  return only;
}

Tile BlockMethods::tile(CallSite site) const { return levels::handed_down(*this, {}, site); }
Tile BlockMethods::tile(const TileLayout& layout, CallSite site) const {
  return levels::handed_down(*this, layout, site);
}

}  // namespace detail

Block::Block(const BlockVar& variable, CallSite site) : Block(state_of(variable, site)) {}

Block::Block(const Tile& tile, CallSite site) {
  Pass& pass = Pass::current(site);
  if (tile.layout().thread_count() != pass.threads()) {
    detail::trace_error("a Block is spread over all ", pass.threads(), " threads, unlike ",
                        tile.layout(), "; use block::threads(), or set BlockOptions::threads");
  }
  pass.padding().require_none(tile.shape(), "come from a Tile");
  value_ = pass.take(levels::handed_up(tile),
                     [&](detail::BlockState& result) { result.tile.emplace(tile); });
}

Block& Block::operator=(const BlockOperand& other) & {
  home_.check_assignment(other.site(), "a BlockVar");
  value_ = state_of(other) ? state_of(other) : levels::broadcast_to(other, shape(), dtype(), "");
  return *this;
}

BlockVar::BlockVar(const Block& initial, CallSite site) {
  const State state = state_of(initial, site);
  Pass& pass = Pass::current();
  variable_ = std::make_shared<detail::BlockVarState>();
  variable_->declared = pass.take(
      {Kind::variable, state->shape, state->type, {pass.step_of(*state)}},
      [&](detail::BlockState& result) {
        levels::write(*variable_, result.step, pass.tile_of(*state, pass.layout_of(result)));
      });
}

BlockVar& BlockVar::operator=(const BlockOperand& value) & {
  const State state = levels::broadcast_to(value, shape(), dtype(), "a BlockVar");
  if (state->type != dtype()) {
    detail::trace_error(
        "this BlockVar holds ", dtype(), " but got ", state->type,
        "; it keeps the type of its first value, so change that, or convert with .to()");
  }
  Pass& pass = Pass::current();
  const detail::BlockState& declared = *variable_->declared;
  pass.take({Kind::write, shape(), dtype(), {pass.step_of(*state), pass.step_of(declared)}},
            [&](const detail::BlockState& result) {
              if (!pass.plan().of[result.step].in_place) levels::assign(variable_, state);
            });
  return *this;
}

Block full(const Shape& shape, const Operand& value) {
  Pass::current(value.site());
  return Block(levels::filled(shape, value.value()));
}

Block zeros(const Shape& shape, DType type, CallSite site) {
  Pass::current(site);
  return Block(levels::filled(shape, constant(type, 0)));
}

Block arange(std::int64_t count, CallSite site) {
  return Block(Pass::current(site).take_pattern(
      {Kind::pattern, {count}, i32}, {},
      [](const TileLayout& layout) { return Tile::coordinates(layout, 0); }));
}

Loop<> pipelined(const Loop<>& loop, int stages, CallSite site) {
  Pass::current(site);
  if (stages < 1 || stages > 16) detail::trace_error("a pipeline has 1 to 16 stages, not ", stages);
  return loop.map([stages](const Value& index) {
    Pass::current().mark_pipelined(stages);
    return index;
  });
}

}  // namespace lanewise::inline LANEWISE_ABI
