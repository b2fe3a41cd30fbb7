#pragma once

// Scaling numbers into a narrow type's range.

#include <lanewise/dsl/reduce.hpp>
#include <lanewise/dsl/tile_math.hpp>

#include <cstdint>
#include <limits>

namespace lanewise::inline LANEWISE_ABI::kit {

/// What takes numbers up to this f32 magnitude into `type`, as an f32, e8m0 or e4m3. It is finite,
/// and as an f32 also normal.
inline Value scale_for(const Value& magnitude, DType type, DType scale_type = f32) {
  using Limits = std::numeric_limits<float>;
  const Value exact = min(magnitude, Limits::max()) * (1 / detail::ir::largest_value(type));
  return (scale_type == f32 ? max(exact, Limits::min()) : exact).to(scale_type);
}

/// An f32 over its scale, rounded to nearest. It saturates, for integers to a symmetric range.
inline Value quantized(const Value& x, const Value& scale, DType type) {
  // Finite, so that a block of zeros stays so.
  const Value scaled = x * min(fast::rcp(scale.to(f32)), 0x1p127);
  if (is_float(type)) return scaled.to(type);
  const float most = detail::ir::largest_value(type);
  return where(scaled < -most, -most, rint(scaled)).to(type);
}

struct QuantizedTile {
  Tile values;
  /// One column for each block.
  Tile scales;
};

/// An f32 matrix, with a scale for each `block` columns of each row.
inline QuantizedTile quantize(const Tile& x, std::int64_t block, DType type, DType scale_type = f32,
                              CallSite site = {}) {
  detail::at(site);
  const Shape blocks{x.shape()[0], x.shape()[1] / block, block};
  const Tile parts = x.reshaped(blocks);
  const Tile scales = reduce(abs(parts), 2, combine::max).map([&](const Value& magnitude) {
    return scale_for(magnitude, type, scale_type);
  });
  const auto each = [&](const Value& value, const Value& scale) {
    return quantized(value, scale, type);
  };
  return {map(each, parts, scales).reshaped(x.shape()), scales.reshaped({blocks[0], blocks[1]})};
}

}  // namespace lanewise::inline LANEWISE_ABI::kit
