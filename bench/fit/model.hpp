#pragma once

#include "timings.hpp"

#include <span>

namespace lanewise::bench {

struct Model {
  kernels::gemm::CostConstants constants;
  std::vector<kernels::gemm::Candidate> candidates;
  std::vector<kernels::gemm::CorrectionTree> trees;
};

/// By least squares from `start`; and then the `count` candidates with which it chooses best.
Model fit_model(std::span<const Timings> timings, const kernels::gemm::CostConstants& start,
                std::size_t count);

/// For each problem, the fastest trial's time over that of the one that the model prefers.
std::vector<double> shares_of_best(const Model& model, std::span<const Timings> timings);

}  // namespace lanewise::bench
