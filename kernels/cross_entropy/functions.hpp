#pragma once

#include <lanewise/levels/tensor.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::cross_entropy {

/// Each row's loss, from the logits, a column of labels, the classes' weights or 1, the label to
/// ignore, the number of classes, and the smoothing.
const Fused& row_losses(bool is_weighted, bool smooths);
/// What each label counts for in a mean, from the labels, the weights and the label to ignore.
const Fused& label_weights(bool is_weighted);
/// The sum of one line over that of another.
const Fused& ratio_of_sums();

}  // namespace lanewise::inline LANEWISE_ABI::kernels::cross_entropy
