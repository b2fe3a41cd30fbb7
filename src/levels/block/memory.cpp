// Blocks to and from global memory.

#include "levels/block/bands.hpp"
#include "levels/block/fetching_code.hpp"
#include "levels/block/pairing.hpp"
#include "levels/block/places.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI {
namespace levels {
namespace {

using Mode = Access::Mode;
/// None for a plain write.
using Update = std::optional<detail::ir::AtomicOperation>;

TileLayout layout_to_copy(const BlockState& state) {
  const Pass& pass = Pass::current();
  const std::optional<Access>& access = pass.plan().steps[state.step].access;
  return pass.plan().of[state.step].coalesces ? pass.coalesced(state.shape, access)
                                              : pass.layout_of(state);
}

Step step_for(Kind kind, const Places& places) {
  Step step{.kind = kind,
            .shape = places.shape(),
            .type = places.tensor().dtype(),
            .access = places.access()};
  for (const State& source : places.sources().blocks)
    step.inputs.push_back(Pass::current().step_of(*source));
  return step;
}

void read_now(BlockState& result, const Places& places, const Value& fill) {
  Pass& pass = Pass::current();
  const std::optional<std::size_t> ring = pass.plan().of[result.step].ring;
  if (pass.plan().moves_bands(result.step) && !pass.pads(places.shape())) {
    result.tile.emplace(load_bands(places.tensor(), fill, result.step));
    return;
  }
  if (!ring) {
    result.tile.emplace(
        pass.converted(places.read(layout_to_copy(result), fill), pass.layout_of(result)));
    return;
  }
  const SharedTensor stage = pass.storage().wait(*ring);
  if (!pass.plan().steps[result.step].access->refills) {
    result.shared.emplace(stage);
    return;
  }
  const Tile fetched = load(stage, pass.layout_of(result));
  result.tile.emplace(where(places.are_live(fetched.layout()), fetched, fill));
}

void fetch(const Places& places, std::size_t ring) {
  Pass& pass = Pass::current();
  const Filler filler = pass.plan().rings[ring].filler;
  pass.as_fetchers([&] {
    pass.storage().fetch(ring, [&](const SharedTensor& stage, const MBarrier& full) {
      if (filler == Filler::cp_async) return places.copy_to(stage);
      tma::load(stage, places.tensor(), full, {.multicast = filler == Filler::multicast});
    });
  });
}

Block read_places(Kind kind, const Places& places, const Operand& fill) {
  Pass& pass = Pass::current();
  const Value outside = fill.value(places.tensor().dtype());
  Step step = step_for(kind, places);
  step.access->refills = detail::known(outside) != 0;
  Sources sources = places.sources();
  sources.scalars.push_back(outside);
  const bool is_written =
      pass.tensors()[static_cast<std::size_t>(step.access->argument)].is_written;
  std::optional<Replay> replay =
      is_written
          ? std::nullopt
          : sources.replay([=](const TileLayout& layout) { return places.read(layout, outside); });
  if (replay && places.is_whole_window()) replay->window.emplace(places.tensor(), outside);
  const State state =
      pass.take(step, [&](BlockState& result) { read_now(result, places, outside); }, replay);
  if (pass.mode() == Pass::Mode::survey && replay) mark_fetch(replay->scalars, state->step);
  if (pass.mode() == Pass::Mode::fetch && pass.plan().of[state->step].ring)
    fetch(places, *pass.plan().of[state->step].ring);
  return Block(state);
}

Shape loaded_shape(const GlobalTensor& from) {
  if (view_of(from).window.empty())
    detail::trace_error("a load needs a shape; take a view with tile() or window() first");
  return view_of(from).window;
}

State mask_for(const BlockOperand& mask, const Shape& shape) {
  State state = broadcast_to(mask, shape, boolean, "a view");
  if (state->type != boolean)
    detail::trace_error("a mask is boolean, not ", state->type, "; compare it, as in mask != 0");
  return state;
}

Value stored_as(const Operand& value, DType type) {
  if (value.is_host_number()) return value.value(type);
  if (value.dtype() != type && !(is_float(type) && is_float(value.dtype())))
    detail::trace_error("cannot store ", value.dtype(), " in ", type, "; convert with .to(", type,
                        ")");
  return value.value().to(type);
}

/// The view's window, or the value's shape if that only has more axes of extent 1.
Shape stored_shape(const GlobalTensor& to, const BlockOperand& value) {
  Pass::current(value.site());
  const Shape& window = view_of(to).window;
  if (!state_of(value)) {
    if (window.empty())
      detail::trace_error("storing a scalar needs a view from tile() or window()");
    return window;
  }
  const Shape& own = state_of(value)->shape;
  if (std::ssize(own) <= to.rank() && !window.empty()) return window;
  view_of(to).require_window(squeezed(own, to.rank()));
  return own;
}

/// `value_in` gives what to write, in any layout.
void write_places(const Step& step, const Places& places, Update update,
                  const std::function<TileOperand(const TileLayout&)>& value_in) {
  Pass& pass = Pass::current();
  const GlobalTensor& to = places.tensor();
  if (update) detail::require_atomic(*update, to.dtype());
  pass.take(step, [&](const BlockState& result) {
    const TileLayout& layout = pass.layout_of(result);
    std::vector<Value> values;
    for (const Operand& element : value_in(layout).elements(layout))
      values.push_back(stored_as(element, to.dtype()));
    const Tile tile(layout, values);
    if (pass.plan().moves_bands(result.step) && !pass.pads(places.shape()))
      return update ? add_bands(to, tile, result.step) : store_bands(to, tile, result.step);
    places.write(pass.converted(tile, layout_to_copy(result)),
                 [&](const Pointer& pointer, std::span<const Value> run, const Value& writes) {
                   update ? detail::reduce_vector(*update, pointer, run, writes, {})
                          : detail::store_vector(pointer, run, writes);
                 });
  });
}

void write_window(const GlobalTensor& to, const BlockOperand& value, const BlockOperand* mask,
                  Update update) {
  const Shape shape = stored_shape(to, value);
  const State state = broadcast_to(value, shape, to.dtype(), "a view");
  const Places places(unless_spare(to), shape, update ? Mode::update : Mode::write,
                      mask != nullptr ? mask_for(*mask, shape) : nullptr);
  Step step = step_for(Kind::store, places);
  step.inputs.insert(step.inputs.begin(), Pass::current().step_of(*state));
  step.is_addition = update == detail::ir::AtomicOperation::add;
  write_places(step, places, update,
               [&](const TileLayout& layout) { return Pass::current().tile_of(*state, layout); });
}

void write_at(const GlobalTensor& to, std::vector<BlockOperand> coordinates,
              const BlockOperand& value, Update update) {
  Pass::current(value.site());
  detail::require_rank("the coordinate", coordinates.size(), to.rank());
  coordinates.push_back(value);
  const Operands all(coordinates);
  const Places places(to, all, update ? Mode::update : Mode::write);
  write_places(step_for(Kind::scatter, places), places, update,
               [&](const TileLayout& layout) { return all.tile(coordinates.size() - 1, layout); });
}

}  // namespace
}  // namespace levels

using levels::Kind;
using levels::Pass;
using Mode = levels::Access::Mode;

Block load(const GlobalTensor& from, const Operand& fill, CallSite site) {
  Pass::current(site);
  // No tensor holds booleans, so this is no fill.
  if (!fill.is_host_number() && fill.dtype() == boolean) return load(from, fill, 0, site);
  return levels::read_places(Kind::load, {from, levels::loaded_shape(from), Mode::read}, fill);
}

Block load(const GlobalTensor& from, const Operand& mask, const Operand& fill, CallSite site) {
  Pass::current(site);
  return load(from, full({1}, mask), fill, site);
}

Block load(const GlobalTensor& from, const Block& mask, const Operand& fill, CallSite site) {
  Pass::current(site);
  const Shape shape = levels::loaded_shape(from);
  return levels::read_places(Kind::load, {from, shape, Mode::read, levels::mask_for(mask, shape)},
                             fill);
}

Block gather(const GlobalTensor& from, const std::vector<BlockOperand>& coordinates,
             const Operand& fill, CallSite site) {
  Pass::current(site);
  detail::require_rank("the coordinate", coordinates.size(), from.rank());
  const levels::Operands places(coordinates);
  detail::at(site);
  return levels::read_places(Kind::gather, {from, places, Mode::read}, fill);
}

void store(const GlobalTensor& to, const BlockOperand& value) {
  levels::write_window(to, value, nullptr, {});
}

void store(const GlobalTensor& to, const BlockOperand& value, const BlockOperand& mask) {
  levels::write_window(to, value, &mask, {});
}

void scatter(const GlobalTensor& to, const std::vector<BlockOperand>& coordinates,
             const BlockOperand& value) {
  levels::write_at(to, coordinates, value, {});
}

// clang-format off
void atomic::add(const GlobalTensor& to, const BlockOperand& value) { levels::write_window(to, value, nullptr, detail::ir::AtomicOperation::add); }
void atomic::min(const GlobalTensor& to, const BlockOperand& value) { levels::write_window(to, value, nullptr, detail::ir::AtomicOperation::min); }
void atomic::max(const GlobalTensor& to, const BlockOperand& value) { levels::write_window(to, value, nullptr, detail::ir::AtomicOperation::max); }
void atomic::add(const GlobalTensor& to, const std::vector<BlockOperand>& coordinates, const BlockOperand& value) { levels::write_at(to, coordinates, value, detail::ir::AtomicOperation::add); }
void atomic::min(const GlobalTensor& to, const std::vector<BlockOperand>& coordinates, const BlockOperand& value) { levels::write_at(to, coordinates, value, detail::ir::AtomicOperation::min); }
void atomic::max(const GlobalTensor& to, const std::vector<BlockOperand>& coordinates, const BlockOperand& value) { levels::write_at(to, coordinates, value, detail::ir::AtomicOperation::max); }
// clang-format on

}  // namespace lanewise::inline LANEWISE_ABI
