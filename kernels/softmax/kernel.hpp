#pragma once

#include "common/checks.hpp"

#include <lanewise/kernel.hpp>
#include <lanewise/ops/softmax.hpp>

#include <algorithm>

namespace lanewise::kernels {

struct SoftmaxConfig {
  Target target;
  DType dtype;
  SoftmaxTuning tuning;
  int vector;
  /// The row does not fit in the cluster's registers, so it is read twice.
  bool streaming;

  [[nodiscard]] int block_threads() const { return std::max(tuning.threads, 128); }
  [[nodiscard]] int rows_per_block() const { return block_threads() / tuning.threads; }
  bool operator==(const SoftmaxConfig&) const = default;
};

/// Takes x and y, both [rows, width].
Kernel softmax_kernel(const SoftmaxConfig& config);

void add_softmax_variants(Target target, Variants& variants);

}  // namespace lanewise::kernels
