#pragma once

#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <optional>

namespace lanewise::inline LANEWISE_ABI {

/// Every tensor is f32, f16 or bf16.
struct NormOptions {
  /// [N]: the normalised row is multiplied by one, and the other is added.
  std::optional<TensorView> weight{};
  std::optional<TensorView> bias{};
  /// Of x's shape. It is added to x first, in f32.
  std::optional<TensorView> residual{};
  /// Added to the mean square or the variance; by default 1e-5.
  std::optional<float> eps{};
  /// Receives x + residual.
  std::optional<TensorView> sum{};
};

/// Along the last axis of x [...,N]. `out` and `sum` may each be `x` or the residual.
LANEWISE_API void rms_norm(const TensorView& x, const TensorView& out, const Stream& stream,
                           const NormOptions& options = {});
LANEWISE_API void layer_norm(const TensorView& x, const TensorView& out, const Stream& stream,
                             const NormOptions& options = {});

struct NormBackwardOptions {
  /// As in the forward call. In place of x and the residual, its `sum` will do as x.
  std::optional<TensorView> weight{};
  std::optional<TensorView> bias{};
  std::optional<TensorView> residual{};
  std::optional<float> eps{};
  /// The gradient of `sum`, if it has one.
  std::optional<TensorView> d_sum{};
  /// These receive the gradients of the weight and the bias.
  std::optional<TensorView> d_weight{};
  std::optional<TensorView> d_bias{};
};

/// `d_x` is the residual's gradient too.
LANEWISE_API void rms_norm_backward(const TensorView& x, const TensorView& d_out,
                                    const TensorView& d_x, const Stream& stream,
                                    const NormBackwardOptions& options = {});
LANEWISE_API void layer_norm_backward(const TensorView& x, const TensorView& d_out,
                                      const TensorView& d_x, const Stream& stream,
                                      const NormBackwardOptions& options = {});

}  // namespace lanewise::inline LANEWISE_ABI
