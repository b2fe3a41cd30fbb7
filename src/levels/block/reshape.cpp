// Slices, concatenations and new shapes: in registers where no element must change thread, and
// otherwise through shared memory.

#include "levels/block/layouts.hpp"
#include "levels/block/values.hpp"

#include <algorithm>
#include <bit>

namespace lanewise::inline LANEWISE_ABI {
namespace levels {
namespace {

/// Each element of the layout is the tile's at `source(its coordinate)`, or the nearest one.
Tile remapped(const Tile& tile, const TileLayout& layout,
              const std::function<ValueTuple(const ValueTuple&)>& source) {
  const SharedTensor shared = Pass::current().passed_through_shared(tile);
  std::vector<Tile> coordinates;
  coordinates.reserve(layout.shape().size());
  for (int axis = 0; axis < layout.rank(); ++axis)
    coordinates.push_back(Tile::coordinates(layout, axis));
  std::vector<Value> values;
  for (const ValueTuple& own : detail::tuples_of(coordinates)) {
    Coordinate at;
    for (const Value& position : source(own))
      at.emplace_back(min(max(position, 0), tile.shape()[at.size()] - 1));
    values.push_back(load(shared.at(at)).to(tile.dtype()));
  }
  return {layout, values};
}

/// One position along the axis, if the threads that share it are lanes of a warp.
std::optional<Tile> taken_from_lane(const Tile& tile, int axis, std::int64_t position) {
  const TileLayout& layout = tile.layout();
  std::int64_t bits = 0;
  std::int64_t lane = 0;
  std::int64_t within_thread = position;
  for (const detail::AxisDigit& digit : detail::thread_digits_along(layout, axis)) {
    if (digit.among != detail::AxisDigit::Among::lanes) return std::nullopt;
    const std::int64_t place = position / digit.step % digit.extent;
    bits |= (digit.extent - 1) * digit.weight;
    lane |= place * digit.weight;
    within_thread -= place * digit.step;
  }
  const TileLayout result = layout.reduced(axis);
  std::vector<Value> values;
  for (int i = 0; i < result.value_count(); ++i) {
    const Value& own = tile.values()[detail::value_index(layout, [&](int along) {
      return along == axis ? within_thread : result.value_coordinate(i, along);
    })];
    values.push_back(bits == 0 ? own : warp::shuffle(own, (thread::lane() & ~bits) | lane));
  }
  return Tile(result, values);
}

Tile sliced_tile(const Tile& tile, int axis, std::int64_t start, const TileLayout& layout) {
  const auto place = static_cast<std::size_t>(axis);
  const std::int64_t extent = layout.shape()[place];
  if (sliced_in_place(tile.layout(), axis, start, extent)) return tile.slice(axis, start, extent);
  const std::int64_t whole = tile.shape()[place];
  if (extent == 1) {
    if (const std::optional<Tile> taken = taken_from_lane(tile, axis, start)) return *taken;
    // Only the thread that holds it adds any bits.
    const DType word = bit_width(tile.dtype()) == 64 ? u64 : u32;
    const Tile bits =
        where(Tile::coordinates(tile.layout(), axis) == start, tile.map(to_word).to(word), 0);
    return reduce(bits, axis, std::bit_or()).map([&](const Value& x) {
      return from_word(x, tile.dtype());
    });
  }
  // A whole part of the buffer can be read in vectors.
  if (std::has_single_bit(static_cast<std::uint64_t>(extent)) && whole % extent == 0 &&
      start >= 0 && start < whole && start % extent == 0) {
    Coordinate which(layout.shape().size(), 0);
    which[place] = start / extent;
    return load(Pass::current().passed_through_shared(tile).tile(layout.shape(), which), layout)
        .to(tile.dtype());
  }
  return remapped(tile, layout, [&](ValueTuple at) {
    at[place] += start;
    return at;
  });
}

Tile reshaped_tile(const BlockState& state, const BlockState& result) {
  Pass& pass = Pass::current();
  const Tile tile = pass.own_tile(state);
  const TileLayout& layout = pass.layout_of(result);
  if (!pass.pads(state.shape) && !pass.pads(result.shape)) {
    if (tile.layout().reshaped(result.shape)) return tile.reshaped(result.shape);
    if (const std::optional<TileLayout> before = layout.reshaped(state.shape))
      return pass.converted(tile, *before).reshaped(result.shape);
  }
  return remapped(tile, layout, [&](const ValueTuple& at) {
    Value index = constant(i32, 0);
    for (std::size_t axis = 0; axis < at.size(); ++axis)
      index = index * result.shape[axis] + at[axis];
    ValueTuple source;
    std::int64_t stride = detail::element_count(state.shape);
    for (const std::int64_t extent : state.shape)
      source.push_back(detail::index_rem(detail::index_div(index, stride /= extent), extent));
    return source;
  });
}

/// Of parts with one shape, and no padding along the axis.
Block joined_in_registers(const std::vector<State>& parts, const Shape& shape, int axis) {
  Pass& pass = Pass::current();
  Step step{Kind::concatenate, shape, parts[0]->type, {}, axis};
  for (const State& part : parts) step.inputs.push_back(pass.step_of(*part));
  return Block(pass.take(step, [&](BlockState& result) {
    const std::optional<TileLayout> wanted = sliced_in_place(
        pass.layout_of(result), axis, 0, parts[0]->shape[static_cast<std::size_t>(axis)]);
    const TileLayout layout = wanted ? *wanted : pass.own_tile(*parts[0]).layout();
    std::vector<Tile> tiles;
    tiles.reserve(parts.size());
    for (const State& part : parts) tiles.push_back(pass.tile_of(*part, layout));
    result.tile.emplace(concatenate(tiles, axis));
  }));
}

}  // namespace

Block slice_of(const State& state, int axis, std::int64_t start, std::int64_t extent) {
  Pass& pass = Pass::current();
  const auto place = static_cast<std::size_t>(axis);
  Step step{Kind::slice, state->shape, state->type, {pass.step_of(*state)}, axis};
  step.shape[place] = extent;
  step.start = start;
  if (start == 0 && step.shape == state->shape) return Block(state);
  // Part of a load is a load of that part.
  if (state->replay && state->replay->window && start >= 0 &&
      start + extent <= state->shape[place]) {
    Coordinate origin(step.shape.size(), 0);
    origin[place] = start;
    const auto& [view, fill] = *state->replay->window;
    return load(view.window(step.shape, origin), fill);
  }
  return Block(pass.take(step, [&](BlockState& result) {
    result.tile.emplace(sliced_tile(pass.own_tile(*state), axis, start, pass.layout_of(result)));
  }));
}

}  // namespace levels

namespace detail {

Block BlockMethods::slice(int axis, std::int64_t start, std::int64_t extent, CallSite site) const {
  const levels::State state = state_of(*this, site);
  const int along = levels::checked_axis(axis, shape());
  if (start < 0 || extent < 1 || extent > shape()[static_cast<std::size_t>(along)] - start) {
    trace_error("a Block of ", shape_text(shape()), " has no ", extent, " positions from ", start,
                " along axis ", axis);
  }
  return levels::slice_of(state, along, start, extent);
}

std::vector<Block> BlockMethods::split(int axis, int parts, CallSite site) const {
  const Block whole(state_of(*this, site));
  const std::vector<std::int64_t> cuts =
      even_cuts(shape(), levels::checked_axis(axis, shape()), parts);
  std::vector<Block> slices;
  slices.reserve(cuts.size());
  for (std::size_t i = 1; i < cuts.size(); ++i)
    slices.push_back(whole.slice(axis, cuts[i - 1], cuts[1]));
  return slices;
}

Block BlockMethods::reshaped(const Shape& shape, CallSite site) const {
  const levels::State state = state_of(*this, site);
  if (shape.empty() || std::ranges::min(shape) < 1 ||
      element_count(shape) != element_count(state->shape))
    trace_error("a Block of ", shape_text(state->shape), " cannot be reshaped to ",
                shape_text(shape));
  levels::Pass& pass = levels::Pass::current();
  return Block(pass.take(
      {levels::Kind::reshape, shape, state->type, {pass.step_of(*state)}},
      [&](BlockState& result) { result.tile.emplace(levels::reshaped_tile(*state, result)); }));
}

}  // namespace detail

Block concatenate(const std::vector<Block>& blocks, int axis, CallSite site) {
  const levels::Pass& pass = levels::Pass::current(site);
  if (blocks.empty()) detail::trace_error("there is nothing to concatenate");
  Shape shape = blocks[0].shape();
  const int along = levels::checked_axis(axis, shape);
  const auto place = static_cast<std::size_t>(along);
  std::vector<levels::State> parts;
  std::int64_t total = 0;
  bool are_alike = true;
  for (const Block& block : blocks) {
    if (block.shape().size() == shape.size()) shape[place] = block.shape()[place];
    if (block.shape() != shape || block.dtype() != blocks[0].dtype()) {
      detail::trace_error("Blocks of ", blocks[0].dtype(), detail::shape_text(blocks[0].shape()),
                          " and ", block.dtype(), detail::shape_text(block.shape()),
                          " cannot be concatenated along axis ", axis);
    }
    are_alike = are_alike && shape == blocks[0].shape() && !pass.pads({shape[place]});
    total += shape[place];
    parts.push_back(state_of(block, site));
  }
  shape[place] = total;
  if (are_alike && !pass.pads({total})) return levels::joined_in_registers(parts, shape, along);
  const Block positions = levels::positions_along(shape, along);
  Block whole = levels::slice_of(parts[0], along, 0, total);
  std::int64_t start = parts[0]->shape[place];
  for (const levels::State& part : std::span(parts).subspan(1)) {
    const Block placed = levels::slice_of(part, along, -start, total);
    whole = where(positions < start, whole, placed);
    start += part->shape[place];
  }
  return whole;
}

}  // namespace lanewise::inline LANEWISE_ABI
