#pragma once

#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <cstdint>
#include <optional>

namespace lanewise::inline LANEWISE_ABI {

enum class LossReduction : std::uint8_t {
  mean,  ///< The sum over the labels' total weight, which is NaN if all are ignored.
  sum,
  none,  ///< A loss for each label.
};

/// As in PyTorch.
struct CrossEntropyOptions {
  /// [C], in f32, f16 or bf16: each class's weight.
  std::optional<TensorView> weight{};
  /// A row with this label has no loss and no gradient.
  std::int64_t ignore_index = -100;
  LossReduction reduction = LossReduction::mean;
  /// From 0 to 1.
  float label_smoothing = 0;
};

/// For logits [...,C] in f32, f16 or bf16, and labels [...] in i32 or i64. `out` is a float with no
/// axes, or with no reduction, those of the labels. Any other label that is no class has a loss of
/// NaN, and no gradient.
LANEWISE_API void cross_entropy(const TensorView& logits, const TensorView& labels,
                                const TensorView& out, const Stream& stream,
                                const CrossEntropyOptions& options = {});

/// With no class weights, `d_logits` may be `logits`.
LANEWISE_API void cross_entropy_backward(const TensorView& logits, const TensorView& labels,
                                         const TensorView& d_out, const TensorView& d_logits,
                                         const Stream& stream,
                                         const CrossEntropyOptions& options = {});

struct LinearCrossEntropyOptions {
  std::int64_t ignore_index = -100;
  LossReduction reduction = LossReduction::mean;
  float label_smoothing = 0;
  /// The loss's own gradient, of its shape; by default 1.
  std::optional<TensorView> d_out{};
  /// These receive the gradients, in their tensors' type or f32. They need the logits too, so one
  /// call for everything saves a product.
  std::optional<TensorView> d_x{};
  std::optional<TensorView> d_weight{};
  /// The logits of as many rows as fit in this are held at a time.
  std::int64_t logits_bytes = std::int64_t{1008} << 20;
};

/// The cross-entropy of x weight', for x [M,K] and weight [C,K] in f16 or bf16, and labels [M].
LANEWISE_API void linear_cross_entropy(const TensorView& x, const TensorView& weight,
                                       const TensorView& labels, const TensorView& out,
                                       const Stream& stream,
                                       const LinearCrossEntropyOptions& options = {});

}  // namespace lanewise::inline LANEWISE_ABI
