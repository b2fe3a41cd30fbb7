#pragma once

#include <lanewise/ops/gemm.hpp>

namespace lanewise::inline LANEWISE_ABI {

struct MlpOptions {
  GateActivation activation = GateActivation::silu;
  /// [M,N], in x's type. Together they receive the two products, which the backward pass needs.
  std::optional<TensorView> gate{};
  std::optional<TensorView> up{};
};

/// out [M,E] = gemm_swiglu(x, w_gate, w_up) w_down', for x [M,K], those weights [N,K] and w_down
/// [E,N], all in f16 or bf16.
LANEWISE_API void swiglu_mlp(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                             const TensorView& w_down, const TensorView& out, const Stream& stream,
                             const MlpOptions& options = {});

struct MlpBackwardOptions {
  GateActivation activation = GateActivation::silu;
  /// Each that is given receives its tensor's gradient, in x's type or f32.
  std::optional<TensorView> d_x{};
  std::optional<TensorView> d_w_gate{};
  std::optional<TensorView> d_w_up{};
  std::optional<TensorView> d_w_down{};
  /// Adds to what they hold.
  bool accumulate = false;
};

/// The gate's derivative is the epilogue of d_out w_down, so no product is repeated.
LANEWISE_API void swiglu_mlp_backward(const TensorView& x, const TensorView& w_gate,
                                      const TensorView& w_up, const TensorView& w_down,
                                      const TensorView& gate, const TensorView& up,
                                      const TensorView& d_out, const Stream& stream,
                                      const MlpBackwardOptions& options);

}  // namespace lanewise::inline LANEWISE_ABI
