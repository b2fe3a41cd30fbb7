#pragma once

#include "gemm/tuning.hpp"

namespace lanewise::kernels {

/// A tuning that the library may choose.
struct Candidate {
  GemmTuning tuning;
  /// How long its main loop really takes, over what the model gives.
  double correction;
};

/// Roughly; for Hopper's kernels, on an H100. Only the order that it puts candidates in matters.
double estimated_microseconds(const Candidate& candidate, const GemmProblem& problem,
                              int multiprocessors);

}  // namespace lanewise::kernels
