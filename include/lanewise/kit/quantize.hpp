#pragma once

// Scaling numbers into a narrow type's range.

#include <lanewise/dsl/reduce.hpp>
#include <lanewise/dsl/tile_math.hpp>

#include <cstdint>
#include <limits>

namespace lanewise::inline LANEWISE_ABI::kit {

/// Of an f32. NaN counts as infinite, so that a maximum keeps it.
inline Value magnitude_of(const Value& x) {
  return min(abs(x), std::numeric_limits<float>::infinity());
}

/// What takes numbers up to this f32 magnitude into `type`, as an f32, e8m0 or e4m3. It is never
/// 0. For an infinite magnitude it is NaN, since most narrow types have no other way to show that.
inline Value scale_for(const Value& magnitude, DType type, DType scale_type = f32) {
  using Limits = std::numeric_limits<float>;
  const Value exact = where(
      magnitude <= Limits::max(),
      max(magnitude * (1 / detail::ir::largest_value(type)), scale_type == e4m3  ? 0x1p-9F
                                                             : scale_type == f32 ? Limits::min()
                                                                                 : 0),
      Limits::quiet_NaN());
  return exact.to(scale_type);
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
  const Tile scales =
      reduce(parts.map(magnitude_of), 2, combine::max).map([&](const Value& magnitude) {
        return scale_for(magnitude, type, scale_type);
      });
  const auto each = [&](const Value& value, const Value& scale) {
    return quantized(value, scale, type);
  };
  return {map(each, parts, scales).reshaped(x.shape()), scales.reshaped({blocks[0], blocks[1]})};
}

}  // namespace lanewise::inline LANEWISE_ABI::kit
