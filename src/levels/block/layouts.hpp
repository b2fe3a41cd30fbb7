#pragma once

// Choosing which thread holds which element.

#include "levels/block/step.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

/// With a new axis of extent 1, and without one.
TileLayout with_axis(const TileLayout& layout, int axis);
TileLayout without_axis(const TileLayout& layout, int axis);
/// For an operand of this shape that broadcasts to the layout.
TileLayout narrowed(TileLayout layout, const Shape& shape);

/// Where no element need change thread.
std::optional<TileLayout> sliced_in_place(const TileLayout& layout, int axis, std::int64_t start,
                                          std::int64_t extent);
std::optional<TileLayout> reshaped_in_place(const TileLayout& layout, const Shape& shape);

/// As `coalesced_for`, but never in shorter vectors to give more threads a share.
TileLayout in_vectors(const Shape& shape, int threads, int axis, int vector);
/// For a padded shape. Neighbouring threads hold neighbouring vectors of the access, or else of the
/// last axis.
TileLayout coalesced_for(const Shape& shape, int threads, const std::optional<Access>& access);
/// Whether a warp would touch runs of memory, rather than scattered elements.
bool suits(const TileLayout& layout, const Access& access);

/// For a kernel with no products.
int threads_for(const Steps& steps);

/// Fills in the layouts that are missing, so that few elements have to change thread. Any choice
/// gives the right answer, since each step converts its inputs if it must.
void spread_layouts(const Steps& steps, int threads, ByStep<std::optional<TileLayout>>& layouts);

}  // namespace lanewise::inline LANEWISE_ABI::levels
