#pragma once

#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tensor_view.hpp>

namespace lanewise::inline LANEWISE_ABI {

struct RotaryOptions {
  /// Pairs neighbours, as GPT-J does. Otherwise element i pairs with i + P, as in Llama.
  bool interleaved = false;
};

/// Turns P pairs (a, b) from the first 2 P elements of each row of x [...,D] into
/// (a cos - b sin, b cos + a sin), and copies the rest. `cos` and `sin` broadcast to [...,P]. All
/// are f32, f16 or bf16, and `out` has x's type. It may be `x`.
LANEWISE_API void rotary(const TensorView& x, const TensorView& cos, const TensorView& sin,
                         const TensorView& out, const Stream& stream,
                         const RotaryOptions& options = {});

/// `d_x` may be `d_out`.
LANEWISE_API void rotary_backward(const TensorView& d_out, const TensorView& cos,
                                  const TensorView& sin, const TensorView& d_x,
                                  const Stream& stream, const RotaryOptions& options = {});

}  // namespace lanewise::inline LANEWISE_ABI
