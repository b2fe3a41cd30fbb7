#include "levels/block/padding.hpp"

#include "levels/scalar_functions.hpp"

#include <lanewise/dsl/tile_math.hpp>

#include <bit>
#include <cmath>

namespace lanewise::inline LANEWISE_ABI::levels {

namespace {

std::int64_t next_power_of_two(std::int64_t extent) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(extent)));
}

std::int64_t odd_part(const Shape& shape) {
  const std::int64_t count = detail::element_count(shape);
  return count >> std::countr_zero(static_cast<std::uint64_t>(count));
}

}  // namespace

Shape Padding::operator()(Shape shape) const {
  for (std::int64_t& extent : shape) {
    // The shapes of products stay as they are.
    if (extent > 8 && (extent > 128 || extent % 8 != 0) && (extent > 256 || extent % 16 != 0)) {
      const auto unit =
          static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(extent))) / 4;
      extent = detail::checked_product(ceil_div(extent, unit), unit);
    }
    if (widened_.contains(extent)) extent = next_power_of_two(extent);
  }
  return shape;
}

void Padding::require_none(const Shape& shape, const char* use) {
  if ((*this)(shape) != shape) {
    detail::trace_error("a Block of ", detail::shape_text(shape), " is held as ",
                        detail::shape_text((*this)(shape)), ", so it cannot ", use,
                        "; give it that shape yourself");
  }
  exact_.insert(shape.begin(), shape.end());
}

bool Padding::widen_for(const Steps& steps) {
  constexpr std::int64_t most_undivided = 128;
  const auto waste = [&](std::int64_t extent) {
    const std::int64_t wider = next_power_of_two(extent);
    return wider == extent || exact_.contains(extent)
               ? HUGE_VAL
               : static_cast<double>(wider) / static_cast<double>(extent);
  };
  for (const Step& step : steps) {
    if (step.kind == Kind::unused) continue;
    for (Shape shape = (*this)(step.shape); odd_part(shape) > most_undivided;
         shape = (*this)(shape)) {
      const std::int64_t cheapest = std::ranges::min(shape, {}, waste);
      if (waste(cheapest) == HUGE_VAL) break;
      widened_.insert(cheapest);
    }
  }
  return !widened_.empty();
}

Tile is_real(const TileLayout& layout, const Shape& shape) {
  std::vector<TileOperand> tests{Tile::full(layout, boolean, true)};
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const std::int64_t extent = shape[static_cast<std::size_t>(axis)];
    if (extent != layout.shape()[static_cast<std::size_t>(axis)])
      tests.emplace_back(is_before(layout, axis, extent));
  }
  const auto all = [](const std::vector<Operand>& each) {
    Value result = constant(boolean, true);
    for (const Operand& test : each) result &= test.value();
    return result;
  };
  return for_each_element(all, tests);
}

Shape squeezed(const Shape& shape, int rank) {
  std::ptrdiff_t spare = std::ssize(shape) - rank;
  Shape kept;
  for (const std::int64_t extent : shape) {
    if (extent != 1 || spare-- <= 0) kept.push_back(extent);
  }
  return kept;
}

GlobalTensor clipped(const GlobalTensor& tensor, const Shape& shape, int contiguous_axis,
                     int vector) {
  const Shape own = squeezed(shape, tensor.rank());
  detail::GlobalView view = view_of(tensor);
  view.require_window(own);
  view.window.clear();
  std::vector<detail::GlobalAxis> axes;
  for (const detail::GlobalAxis& axis : view.axes) {
    const auto place = std::ranges::find(view.visible, axes.size()) - view.visible.begin();
    if (place == tensor.rank()) {
      axes.push_back(axis);
      continue;
    }
    const Value end = min(max(axis.origin.to(i64) + own[static_cast<std::size_t>(place)], 0),
                          axis.extent.to(i64));
    const bool is_aligned = place == contiguous_axis && detail::is_multiple(axis.extent, vector);
    axes.push_back({axis.origin,
                    assume_multiple(end.to(axis.extent.dtype()), is_aligned ? vector : 1),
                    axis.stride});
  }
  view.axes.swap(axes);
  return GlobalTensor(std::move(view));
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
