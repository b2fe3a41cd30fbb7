#pragma once

// An extent that would not divide among threads is held in a larger one. The extra elements can
// hold anything, so reductions and memory accesses leave them out.

#include <lanewise/dsl/global_tensor.hpp>
#include <lanewise/dsl/tile.hpp>

namespace lanewise::inline LANEWISE_ABI::levels {

/// Equal extents stay equal, so padding commutes with broadcasting and transposing.
Shape padded(Shape shape);
/// `use` names what cannot work with padding.
void require_unpadded(const Shape& shape, const char* use);

/// Which elements of a padded layout lie within `shape`.
Tile is_real(const TileLayout& layout, const Shape& shape);
/// Less its first axes of extent 1, as far as `rank`.
Shape squeezed(const Shape& shape, int rank);
/// A view for a padded tile, whose edges are those of `shape`. They keep to multiples of `vector`
/// along `contiguous_axis`.
GlobalTensor clipped(const GlobalTensor& tensor, const Shape& shape, int contiguous_axis,
                     int vector);

}  // namespace lanewise::inline LANEWISE_ABI::levels
