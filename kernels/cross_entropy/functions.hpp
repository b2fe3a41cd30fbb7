#pragma once

#include <lanewise/levels/tensor.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::cross_entropy {

/// Each row's loss, from the logits, a column of labels, the classes' weights or 1, the label to
/// ignore, the number of classes, and the smoothing.
const Fused& row_losses(bool is_weighted, bool smooths);
/// The same with no weights, where the gradient replaces the logits while the losses are found.
const Fused& overwritten_row_losses(bool smooths);
/// A line's sum over what the labels count for, from it, the labels, the weights and the label to
/// ignore.
const Fused& mean_over_labels(bool is_weighted);
const Fused& total_loss();

}  // namespace lanewise::inline LANEWISE_ABI::kernels::cross_entropy
