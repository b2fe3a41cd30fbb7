#pragma once

// The small kernels that the benchmarks need besides the contenders. Tensors are contiguous.

#include <lanewise/runtime.hpp>

#include <cstdint>

namespace lanewise::bench {

DeviceTensor random_normal(const Stream& stream, DType dtype, const Dims& shape,
                           std::uint32_t seed);

/// The copy ceiling: a vectorised elementwise kernel, which is faster than a memcpy node.
void copy(const TensorView& from, const TensorView& to, const Stream& stream);

/// out [M,N] = silu(left half of `products` [M,2N]) * its right half.
void swiglu_activation(const TensorView& products, const TensorView& out, const Stream& stream);

/// x [M,N] = max(x + bias, 0) + residual; rows that the residual lacks count as zeros.
void add_bias_and_residual(const TensorView& x, const TensorView& bias, const TensorView& residual,
                           const Stream& stream);

/// Slowly and plainly, y = the RMS norm of x + residual, times the weight.
void plain_rms_norm(const TensorView& x, const TensorView& residual, const TensorView& weight,
                    const TensorView& y, const Stream& stream);

/// The norm of the difference over the norm of `expected`; NaN if either holds one.
double relative_error(const TensorView& actual, const TensorView& expected, const Stream& stream);

}  // namespace lanewise::bench
