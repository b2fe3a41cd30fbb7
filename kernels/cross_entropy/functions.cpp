#include "cross_entropy/functions.hpp"

#include <cmath>

namespace lanewise::inline LANEWISE_ABI::kernels::cross_entropy {
namespace {

using Integer = TensorScalar<i64>;

Fused losses_of(bool is_weighted, bool smooths, bool is_overwritten = false) {
  return {
      "cross_entropy",
      [=](const Tensor& x, const Tensor& labels, const Tensor& weights, const Integer& ignored,
          const Integer& classes, const Tensor& smoothing) {
        const Tensor label = labels.to(i64);
        const Tensor peak = x.max().detached();
        const Tensor below = x - peak;
        const Tensor log_sum = log(exp(below).sum());
        const Tensor chosen = is_overwritten ? where(x.positions() == label.to(i32), below, 0).sum()
                                             : x.take(label, -1) - peak;
        const Tensor own = (log_sum - chosen) * (is_weighted ? weights.take(label, -1) : weights);
        const Tensor of_all = (weights * (peak - x)).mean() + weights.mean() * log_sum;
        const Tensor loss = smooths ? (1 - smoothing) * own + smoothing * of_all : own;
        return where(label == ignored, 0, where((label >= 0) & (label < classes), loss, NAN));
      }};
}

Fused mean_of(bool is_weighted) {
  return {"mean_loss", [=](const Tensor& terms, const Tensor& labels, const Tensor& weights,
                           const Integer& ignored) {
            const Tensor own = is_weighted ? weights.take(labels, -1) : weights;
            return terms.sum() / where(labels.to(i64) == ignored, 0, own).sum();
          }};
}

}  // namespace

const Fused& row_losses(bool is_weighted, bool smooths) {
  static const std::array all{losses_of(false, false), losses_of(false, true),
                              losses_of(true, false), losses_of(true, true)};
  return all.at((is_weighted ? 2 : 0) + (smooths ? 1 : 0));
}

const Fused& overwritten_row_losses(bool smooths) {
  static const std::array both{losses_of(false, false, true), losses_of(false, true, true)};
  return both.at(smooths ? 1 : 0);
}

const Fused& mean_over_labels(bool is_weighted) {
  static const std::array both{mean_of(false), mean_of(true)};
  return both.at(is_weighted ? 1 : 0);
}

const Fused& total_loss() {
  static const Fused total("total_loss", [](const Tensor& terms) { return terms.sum(); });
  return total;
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::cross_entropy
