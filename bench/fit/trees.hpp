#pragma once

#include "gemm/cost.hpp"

#include <vector>

namespace lanewise::bench {

struct Example {
  /// Only the differences within a problem are learnt.
  std::size_t problem;
  kernels::gemm::Features features;
  /// The logarithm of the time over its estimate.
  double error;
  double weight;
};

/// By gradient boosting.
std::vector<kernels::gemm::CorrectionTree> fit_trees(std::vector<Example> examples);

}  // namespace lanewise::bench
