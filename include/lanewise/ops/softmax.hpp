#pragma once

#include <lanewise/ops/workspace.hpp>
#include <lanewise/runtime/autotune.hpp>
#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/row_tuning.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <cstddef>
#include <optional>
#include <string>

namespace lanewise::inline LANEWISE_ABI {

using SoftmaxTuning = RowTuning;

struct SoftmaxOptions {
  /// Any finite number; x is multiplied by it first, in f32.
  float scale = 1;
  /// Gives the logarithm of the softmax.
  bool log = false;
  /// Overrides the library's choice.
  std::optional<SoftmaxTuning> tuning{};
  std::optional<Workspace> workspace{};
  /// Has the library choose among its portable kernels, as LANEWISE_PORTABLE=1 does for every call.
  bool portable = false;
};

/// y = softmax(x) along the last axis, in f32, f16 or bf16. `y` may be `x`.
/// A row that is all -infinity, or holds +infinity or NaN, becomes all NaN.
LANEWISE_API void softmax(const TensorView& x, const TensorView& y, const Stream& stream,
                          const SoftmaxOptions& options = {});

struct SoftmaxBackwardOptions {
  /// As in the forward call.
  float scale = 1;
  bool log = false;
};

/// From the forward call's input, and its output's gradient. `d_x` may be either.
LANEWISE_API void softmax_backward(const TensorView& x, const TensorView& d_out,
                                   const TensorView& d_x, const Stream& stream,
                                   const SoftmaxBackwardOptions& options = {});

/// What a call to `softmax` would do.
struct SoftmaxPlan {
  SoftmaxTuning tuning;
  /// Whether each goes through a copy in the workspace.
  bool repacks_x;
  bool repacks_y;
  std::size_t workspace_bytes;
};

LANEWISE_API SoftmaxPlan plan_softmax(const TensorView& x, const TensorView& y,
                                      const Device& device, const SoftmaxOptions& options = {});

/// Finds that call's fastest tuning, which later calls like it then use. Writes to neither tensor.
LANEWISE_API TuningResult tune_softmax(const TensorView& x, const TensorView& y,
                                       const Device& device, const SoftmaxOptions& options = {},
                                       const AutotuneOptions& tuner = {});

}  // namespace lanewise::inline LANEWISE_ABI
