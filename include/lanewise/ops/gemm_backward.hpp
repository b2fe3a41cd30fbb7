#pragma once

#include <lanewise/ops/gemm.hpp>

namespace lanewise::inline LANEWISE_ABI {

struct GemmBackwardOptions {
  /// As in the forward call. Only the shapes of `c` and `bias` matter.
  float alpha = 1;
  float beta = 0;
  std::optional<TensorView> c{};
  std::optional<TensorView> bias{};
  /// Each that is given receives its tensor's gradient. The first two have a's type, or f32.
  std::optional<TensorView> d_a{};
  std::optional<TensorView> d_b{};
  std::optional<TensorView> d_c{};
  std::optional<TensorView> d_bias{};
  /// Adds to what they hold, in f32, and rounds once.
  bool accumulate = false;
  bool allow_tf32 = false;
};

/// The gradients of `gemm`. A `d_out` in f32 is rounded to a's type for the products.
LANEWISE_API void gemm_backward(const TensorView& a, const TensorView& b, const TensorView& d_out,
                                const Stream& stream, const GemmBackwardOptions& options);

struct GatedBackwardOptions {
  GateActivation activation = GateActivation::silu;
  /// Each that is given receives its tensor's gradient, in x's type or f32.
  std::optional<TensorView> d_x{};
  std::optional<TensorView> d_w_gate{};
  std::optional<TensorView> d_w_up{};
  bool accumulate = false;
};

/// The gradients of `gemm_swiglu`. It multiplies again, with the gate's derivative as the epilogue.
LANEWISE_API void gemm_swiglu_backward(const TensorView& x, const TensorView& w_gate,
                                       const TensorView& w_up, const TensorView& d_out,
                                       const Stream& stream, const GatedBackwardOptions& options);

}  // namespace lanewise::inline LANEWISE_ABI
