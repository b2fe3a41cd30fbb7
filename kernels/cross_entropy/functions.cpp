#include "cross_entropy/functions.hpp"

#include <cmath>

namespace lanewise::inline LANEWISE_ABI::kernels::cross_entropy {
namespace {

using Integer = TensorScalar<i64>;

Fused losses_of(bool is_weighted, bool smooths) {
  return {"cross_entropy",
          [=](const Tensor& x, const Tensor& labels, const Tensor& weights, const Integer& ignored,
              const Integer& classes, const Tensor& smoothing) {
            const Tensor label = labels.to(i64);
            const Tensor peak = x.max().detached();
            const Tensor log_sum = log(exp(x - peak).sum());
            const Tensor own = (log_sum - (x.take(label, -1) - peak)) *
                               (is_weighted ? weights.take(label, -1) : weights);
            const Tensor of_all = (weights * (peak - x)).mean() + weights.mean() * log_sum;
            const Tensor loss = smooths ? (1 - smoothing) * own + smoothing * of_all : own;
            return where(label == ignored, 0, where((label >= 0) & (label < classes), loss, NAN));
          }};
}

Fused weights_of(bool is_weighted) {
  return {"label_weights",
          [=](const Tensor& labels, const Tensor& weights, const Integer& ignored) {
            return where(labels.to(i64) == ignored, 0,
                         is_weighted ? weights.take(labels, -1) : weights);
          }};
}

}  // namespace

const Fused& row_losses(bool is_weighted, bool smooths) {
  static const std::array all{losses_of(false, false), losses_of(false, true),
                              losses_of(true, false), losses_of(true, true)};
  return all.at((is_weighted ? 2 : 0) + (smooths ? 1 : 0));
}

const Fused& label_weights(bool is_weighted) {
  static const std::array both{weights_of(false), weights_of(true)};
  return both.at(is_weighted ? 1 : 0);
}

const Fused& ratio_of_sums() {
  static const Fused ratio("total_loss",
                           [](const Tensor& a, const Tensor& b) { return a.sum() / b.sum(); });
  return ratio;
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::cross_entropy
