#pragma once

// An extent that would not divide among threads is held in a larger one. The extra elements can
// hold anything, so reductions and memory accesses leave them out.

#include "levels/block/step.hpp"

#include <set>

namespace lanewise::inline LANEWISE_ABI::levels {

/// Within a kernel equal extents stay equal, so padding commutes with broadcasting and transposing.
class Padding {
 public:
  [[nodiscard]] Shape operator()(Shape shape) const;
  /// `use` names what cannot work with padding.
  void require_none(const Shape& shape, const char* use);
  /// Only a tile's factors of two divide it among threads. Where several axes leave too much else,
  /// takes some of them to powers of two. Returns whether it did.
  bool widen_for(const Steps& steps);

 private:
  std::set<std::int64_t> widened_;
  std::set<std::int64_t> exact_;
};

/// Which elements of a padded layout lie within `shape`.
Tile is_real(const TileLayout& layout, const Shape& shape);
/// Less its first axes of extent 1, as far as `rank`.
Shape squeezed(const Shape& shape, int rank);
/// A view for a tile that is padded, whose edges are those of `shape`. They keep to multiples of
/// `vector` along `contiguous_axis`.
GlobalTensor clipped(const GlobalTensor& tensor, const Shape& shape, int contiguous_axis,
                     int vector);

}  // namespace lanewise::inline LANEWISE_ABI::levels
