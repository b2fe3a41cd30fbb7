#pragma once

#include "reference/narrow.hpp"
#include "support/numerics.hpp"

#include <lanewise/ir/bits.hpp>
#include <lanewise/layout/int_tuple.hpp>

#include <algorithm>
#include <cmath>
#include <optional>

namespace lanewise::test {

/// The rows and columns that share a scale, where 0 is all of them.
struct Scaled {
  std::int64_t rows;
  std::int64_t columns;
  DType dtype = f32;
};

/// Random matrices [?,rows,K] of any type, and what they stand for.
struct ScaledMatrix {
  ScaledMatrix(const Device& device, DType dtype, const Dims& shape, std::optional<Scaled> scaled,
               std::uint64_t seed, const Dims& strides = {})
      : real(elements(dtype, TensorView(nullptr, dtype, shape).size(), seed)),
        view(device, dtype, shape, strides, real) {
    if (!scaled) return;
    Dims counts = shape;
    const auto count = [&](int axis, std::int64_t each) {
      counts[shape.size() + axis] = each == 0 ? 1 : ceil_div(view.extent(axis), each);
    };
    count(-2, scaled->rows);
    count(-1, scaled->columns);
    const Numbers factors = sequence(TensorView(nullptr, f32, counts).size(), [&](std::int64_t i) {
      const auto step = static_cast<int>((static_cast<std::uint64_t>(i * i + i / 3) + seed) % 5);
      return scaled->dtype == e8m0 ? std::ldexp(1, step - 5) : (1 + step) / 16.0;
    });
    scales.emplace(device, scaled->dtype, counts, Dims(), factors);
    real = reference::reference_dequantize(real, factors, {view.extent(-2), view.extent(-1)},
                                           {scaled->rows, scaled->columns});
  }

  static Numbers elements(DType dtype, std::int64_t count, std::uint64_t seed) {
    if (is_float(dtype)) return normal(count, dtype == f32 ? tf32 : dtype, seed);
    Numbers all = normal(count, f32, seed, 40);
    for (double& x : all)
      x = std::round(std::clamp(x, -128.0, 127.0)) + (is_signed_integer(dtype) ? 0 : 128);
    return all;
  }

  [[nodiscard]] std::optional<TensorView> scale() const { return scales; }
  [[nodiscard]] std::optional<TensorView> transposed_scale() const {
    return scales ? std::optional(scales->transposed()) : std::nullopt;
  }

  Numbers real;
  GuardedTensor view;
  std::optional<GuardedTensor> scales;
};

/// Whether [M,N] elements and their scales are these numbers, quantised along the rows.
inline testing::AssertionResult is_quantized(const GuardedTensor& out, const GuardedTensor& scales,
                                             const Numbers& expected, Scaled scaled,
                                             double slack = 1e-6) {
  const Numbers codes = out.read();
  const Numbers factors = reference::reference_dequantize(Numbers(codes.size(), 1), scales.read(),
                                                          {out.extent(-2), out.extent(-1)},
                                                          {scaled.rows, scaled.columns});
  const double largest = detail::ir::largest_value(out.dtype());
  double fullest = 0;
  for (std::size_t i = 0; i < codes.size(); ++i) {
    if (std::isnan(expected[i]) && std::isnan(codes[i])) continue;
    const double wanted = expected[i] / factors[i];
    const double rounding =
        !is_float(out.dtype()) ? 0.5
                               : unit_roundoff(out.dtype()) *
                                     std::max(std::abs(wanted), out.dtype() == e2m1 ? 1.0 : 0x1p-6);
    if (!(std::abs(codes[i] - wanted) <= rounding + slack * largest))
      return testing::AssertionFailure()
             << "element " << i << " is " << codes[i] << ", not " << wanted;
    fullest = std::max(fullest, std::abs(codes[i]));
  }
  return fullest >= largest / 2 ? testing::AssertionSuccess()
                                : testing::AssertionFailure() << "the scales waste the range";
}

}  // namespace lanewise::test
