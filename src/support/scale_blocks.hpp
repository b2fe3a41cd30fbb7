#pragma once

// Which elements of a quantised matrix share a scale.

#include "support/checks.hpp"

#include <lanewise/layout/int_tuple.hpp>

namespace lanewise::inline LANEWISE_ABI::support {

/// The rows and columns of a matrix [M,K] that one scale covers. 0 is all of them.
struct ScaleBlock {
  static constexpr int side = 128;

  int rows = 0;
  int columns = 0;

  /// The MX formats' and NVFP4's scales have types of their own.
  static constexpr bool is_micro(DType scale) { return scale == e8m0 || scale == e4m3; }
  /// Of the scales that have this type and vary along both axes.
  static constexpr int columns_of(DType scale) {
    return scale == e8m0 ? 32 : scale == e4m3 ? 16 : side;
  }
  static constexpr std::int64_t count(std::int64_t extent, int each) {
    return each == 0 ? 1 : ceil_div(extent, each);
  }
};

/// From the shape of the scales, whose last two axes count blocks, if they have any. The caller's
/// own matrix and scales are the transposes of these if it `is_transposed`.
ScaleBlock scale_block_of(const Checks& checks, Named scales, std::int64_t rows,
                          std::int64_t columns, bool is_transposed = false);

/// Whether such scales can be made for elements of `type`.
void check_scales_reach(const Checks& checks, Named scales, DType type);

}  // namespace lanewise::inline LANEWISE_ABI::support
