// Blocks to and from global memory.

#include "levels/block/values.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI {
namespace levels {
namespace {

using Mode = Access::Mode;

Access scattered_access(const GlobalTensor& tensor, Mode mode) {
  const int argument = view_of(tensor).argument;
  if (argument < 0) detail::trace_error("a Block cannot use a view made by assume_vectors");
  return {argument, mode};
}

/// For a tile of `shape` at the view's origin.
Access tiled_access(const GlobalTensor& tensor, const Shape& shape, Mode mode) {
  Access access = scattered_access(tensor, mode);
  const detail::GlobalView& view = view_of(tensor);
  const TensorFacts& facts =
      Pass::current().tensors().at(static_cast<std::size_t>(access.argument));
  const auto found =
      std::ranges::find(view.visible, static_cast<std::size_t>(facts.contiguous_axis));
  if (found == view.visible.end() || shape.size() != view.visible.size()) return access;
  const auto axis = static_cast<std::size_t>(found - view.visible.begin());
  const Value& origin = view.axes[*found].origin;
  access.contiguous_axis = static_cast<int>(axis);
  access.vector = facts.vector;
  while (access.vector > 1 &&
         (!detail::is_multiple(origin, access.vector) || shape[axis] % access.vector != 0))
    access.vector /= 2;
  const int chunk = 16 / byte_width(facts.type);
  access.suits_tma = facts.suits_tma && shape.size() == 2 && !Pass::current().pads(shape) &&
                     detail::is_multiple(origin, chunk) && shape[axis] % chunk == 0 &&
                     shape[1 - axis] % 8 == 0;
  return access;
}

Value is_inside(const GlobalTensor& tensor, const Coordinate& at) {
  Value inside = constant(boolean, true);
  for (const detail::GlobalAxis& axis : view_of(tensor).moved(at).axes) inside &= axis.is_inside();
  return inside;
}

/// TMA fills with zeros.
Tile refilled(const GlobalTensor& from, const Tile& tile, const Value& fill) {
  const Tile rows = Tile::coordinates(tile.layout(), 0);
  const Tile columns = Tile::coordinates(tile.layout(), 1);
  std::vector<Value> values;
  values.reserve(tile.values().size());
  for (std::size_t i = 0; i < tile.values().size(); ++i) {
    values.push_back(
        where(is_inside(from, {rows.values()[i], columns.values()[i]}), tile.values()[i], fill));
  }
  return {tile.layout(), values};
}

GlobalTensor without_padding(const GlobalTensor& view, const Shape& shape, const Access& access) {
  if (!Pass::current().pads(shape)) return view;
  return clipped(view, shape, access.contiguous_axis, access.vector);
}

TileLayout layout_to_copy(const BlockState& state) {
  const Pass& pass = Pass::current();
  const std::optional<Access>& access = pass.plan().steps[state.step].access;
  return pass.plan().of[state.step].coalesces ? pass.coalesced(state.shape, access)
                                              : pass.layout_of(state);
}

/// Each warp passes its bands through a buffer of its own, to write them in whole vectors.
void store_bands(const GlobalTensor& to, const Tile& tile, int step) {
  const Pass& pass = Pass::current();
  const Product& product = *pass.plan().of[step].product;
  const SharedTensor buffer = pass.storage().band_buffer(pass.plan().band_buffer(step));
  const Shape piece = buffer.shape();
  const TileLayout vectors =
      TileLayout::coalesced(piece, warp_threads, 16 / byte_width(to.dtype()));
  for (int i = 0; i < product.bands(); ++i) {
    const Tile band = product.band(tile, i);
    for (std::int64_t column = 0; column < band.shape()[1]; column += piece[1]) {
      warp::sync();
      store(buffer, band.slice(1, column, piece[1]));
      warp::sync();
      store(to.window(piece, {product.first_row(i), product.first_column() + column}),
            load(buffer, vectors));
    }
  }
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

/// Each element's position in the view.
std::vector<BlockOperand> positions_in(const GlobalTensor& to, const Shape& shape) {
  std::vector<BlockOperand> positions;
  std::ptrdiff_t spare_axes = std::ssize(shape) - to.rank();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1 && spare_axes-- > 0) continue;
    Block along = arange(shape[axis]);
    for (std::size_t later = axis + 1; later < shape.size(); ++later) along = along.unsqueeze(-1);
    positions.emplace_back(along);
  }
  return positions;
}

/// `operands` are the coordinates, the value and the mask.
void write_elements(const GlobalTensor& to, const std::vector<BlockOperand>& operands,
                    Access access) {
  const Operands all(operands);
  detail::require_rank("the coordinate", operands.size() - 2, to.rank());
  Pass& pass = Pass::current();
  const Step step{
      .kind = Kind::scatter, .shape = all.shape(), .inputs = all.steps(), .access = access};
  pass.take(step, [&](const BlockState& result) {
    const TileLayout& layout = pass.layout_of(result);
    const Value is_original = detail::holds_original(layout);
    (void)all.apply_knowing_padding(
        [&](const std::vector<Operand>& x) {
          const Coordinate at(x.begin(), x.end() - 3);
          const Value value = stored_as(x[at.size()], to.dtype());
          const Value writes =
              is_original & x[at.size() + 1].value(boolean) & x.back().value() & is_inside(to, at);
          if (access.mode == Mode::add) {
            when(writes, [&] { atomic::add(to.at(at), value); });
          } else {
            store(to.at(at), value, writes);
          }
          return value;
        },
        layout);
  });
}

void write_window(const GlobalTensor& to, const BlockOperand& value, const BlockOperand& mask,
                  Mode mode) {
  const Shape shape = stored_shape(to, value);
  std::vector<BlockOperand> operands = positions_in(to, shape);
  operands.emplace_back(Block(broadcast_to(value, shape, to.dtype(), "a view")));
  operands.emplace_back(Block(broadcast_to(mask, shape, boolean, "a view")));
  Access access = tiled_access(to, shape, mode);
  access.vector = 1;
  write_elements(to, operands, access);
}

void write_at(const GlobalTensor& to, std::vector<BlockOperand> coordinates,
              const BlockOperand& value, Mode mode) {
  Pass::current(value.site());
  coordinates.push_back(value);
  coordinates.emplace_back(true);
  write_elements(to, coordinates, scattered_access(to, mode));
}

}  // namespace
}  // namespace levels

using levels::Kind;
using levels::Pass;
using Mode = levels::Access::Mode;

Block load(const GlobalTensor& from, const Operand& fill, CallSite site) {
  Pass& pass = Pass::current(site);
  const Shape& shape = view_of(from).window;
  if (shape.empty())
    detail::trace_error("a load needs a shape; take a view with tile() or window() first");
  const Value outside = fill.value(from.dtype());
  levels::Access access = levels::tiled_access(from, shape, Mode::read);
  access.refills = detail::known(outside) != 0;
  const levels::State state = pass.take(
      {.kind = Kind::load, .shape = shape, .type = from.dtype(), .access = access},
      [&](detail::BlockState& result) {
        const std::optional<std::size_t> ring = pass.plan().of[result.step].ring;
        if (!ring) {
          const Tile tile = load(levels::without_padding(from, shape, access),
                                 levels::layout_to_copy(result), outside);
          result.tile.emplace(pass.converted(tile, pass.layout_of(result)));
          return;
        }
        const SharedTensor stage = pass.storage().wait(*ring);
        if (!pass.plan().steps[result.step].access->refills) {
          result.shared.emplace(stage);
        } else {
          result.tile.emplace(levels::refilled(from, load(stage, pass.layout_of(result)), outside));
        }
      });
  if (pass.mode() == Pass::Mode::survey && access.suits_tma) levels::mark_fetch(from, state->step);
  if (pass.mode() == Pass::Mode::fetch && pass.plan().of[state->step].ring)
    pass.storage().fetch(*pass.plan().of[state->step].ring, from);
  return Block(state);
}

void store(const GlobalTensor& to, const BlockOperand& value) {
  const Shape shape = levels::stored_shape(to, value);
  const levels::State state = levels::broadcast_to(value, shape, to.dtype(), "a view");
  Pass& pass = Pass::current();
  const levels::Step step{.kind = Kind::store,
                          .shape = shape,
                          .type = to.dtype(),
                          .inputs = {pass.step_of(*state)},
                          .access = levels::tiled_access(to, shape, Mode::write)};
  pass.take(step, [&](const detail::BlockState& result) {
    const Tile tile = pass.tile_of(*state, pass.layout_of(result)).map([&](const Value& element) {
      return levels::stored_as(element, to.dtype());
    });
    if (pass.plan().stores_bands && pass.plan().of[result.step].product && !pass.pads(shape)) {
      levels::store_bands(to, tile, result.step);
    } else {
      store(levels::without_padding(to, shape, *step.access),
            pass.converted(tile, levels::layout_to_copy(result)));
    }
  });
}

void store(const GlobalTensor& to, const BlockOperand& value, const BlockOperand& mask) {
  levels::write_window(to, value, mask, Mode::write);
}

Block gather(const GlobalTensor& from, const std::vector<BlockOperand>& coordinates,
             const Operand& fill, CallSite site) {
  Pass& pass = Pass::current(site);
  detail::require_rank("the coordinate", coordinates.size(), from.rank());
  const levels::Operands places(coordinates);
  const levels::Step step{.kind = Kind::gather,
                          .shape = places.shape(),
                          .type = from.dtype(),
                          .inputs = places.steps(),
                          .access = levels::scattered_access(from, Mode::read)};
  return Block(pass.take(step, [&](detail::BlockState& result) {
    const auto element = [&](const std::vector<Operand>& x) {
      const Coordinate at(x.begin(), x.end() - 1);
      return load(from.at(at), levels::is_inside(from, at) & x.back().value(), fill);
    };
    result.tile.emplace(places.apply_knowing_padding(element, pass.layout_of(result)));
  }));
}

void scatter(const GlobalTensor& to, const std::vector<BlockOperand>& coordinates,
             const BlockOperand& value) {
  levels::write_at(to, coordinates, value, Mode::write);
}

void atomic::add(const GlobalTensor& to, const BlockOperand& value) {
  levels::write_window(to, value, true, Mode::add);
}

void atomic::add(const GlobalTensor& to, const std::vector<BlockOperand>& coordinates,
                 const BlockOperand& value) {
  levels::write_at(to, coordinates, value, Mode::add);
}

}  // namespace lanewise::inline LANEWISE_ABI
