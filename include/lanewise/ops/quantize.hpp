#pragma once

#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <cstdint>
#include <optional>

namespace lanewise::inline LANEWISE_ABI {

/// Which elements of a matrix [M,K] share a scale, and so the scales' shape. Counts round up.
enum class Scaling : std::uint8_t {
  tensor,  ///< [1,1]
  row,     ///< [M,1]
  block,   ///< [M,K/128]
  tile,    ///< [M/128,K/128]
  mx,      ///< [M,K/32] in e8m0
  nv,      ///< [M,K/16] in e4m3
};

struct QuantizeOptions {
  Scaling scaling = Scaling::row;
  /// One number, by which every scale is also to be multiplied: NVFP4's tensor scale.
  std::optional<TensorView> global_scale{};
};

/// From x [M,K] in f32, f16 or bf16, perhaps with a batch axis before them, to `out` in e4m3, e5m2,
/// e2m1, i8 or i4. Each scale is its elements' largest magnitude over that type's, so that x is
/// about out * scales. The first four kinds are f32. For a [K,N] matrix, pass three transposes.
LANEWISE_API void quantize(const TensorView& x, const TensorView& out, const TensorView& scales,
                           const Stream& stream, const QuantizeOptions& options = {});

struct DequantizeOptions {
  std::optional<TensorView> global_scale{};
};

/// out = x * scales, whose shape and type say which elements share them.
LANEWISE_API void dequantize(const TensorView& x, const TensorView& scales, const TensorView& out,
                             const Stream& stream, const DequantizeOptions& options = {});

}  // namespace lanewise::inline LANEWISE_ABI
