#pragma once

#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <optional>

namespace lanewise {

/// How a row is spread over threads. If the three multiply to less than the width, it is read
/// twice.
struct SoftmaxTuning {
  int threads;  ///< For each row, in each block: a power of two up to 1024.
  int values;   ///< For each thread: a multiple of 8 up to 128.
  int cluster;  ///< Blocks for each row: 1, or up to 16 with at least 128 threads.
  bool operator==(const SoftmaxTuning&) const = default;
};

struct SoftmaxOptions {
  /// Overrides the library's choice.
  std::optional<SoftmaxTuning> tuning{};
};

/// y = softmax(x) along the last axis, in f32, f16 or bf16. `y` may be `x`.
/// A row that is all -infinity, or holds +infinity or NaN, becomes all NaN.
void softmax(const TensorView& x, const TensorView& y, const Stream& stream,
             const SoftmaxOptions& options = {});

}  // namespace lanewise
