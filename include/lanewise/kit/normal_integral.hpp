#pragma once

#include <lanewise/dsl/tile_math.hpp>

#include <numbers>

namespace lanewise::inline LANEWISE_ABI::kit {

/// Of the normal distribution, within 1e-7: Abramowitz and Stegun's 26.2.17. For a Value or a Tile.
template <class T>
T normal_integral(const T& x) {
  const T t = fast::rcp(fma(abs(x), 0.2316419, 1));
  constexpr double height = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
  T series = fma(t, 1.330274429 * height, -1.821255978 * height);
  for (const double coefficient : {1.781477937, -0.356563782, 0.319381530})
    series = fma(series, t, coefficient * height);
  const T tail = series * t * fast::exp2(x * x * (-std::numbers::log2e / 2));
  return where(x < 0, tail, 1 - tail);
}

}  // namespace lanewise::inline LANEWISE_ABI::kit
