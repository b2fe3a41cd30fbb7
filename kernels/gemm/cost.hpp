#pragma once

#include "gemm/tuning.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// A tuning that the library may choose.
struct Candidate {
  GemmTuning tuning;
  /// How long its main loop really takes, over what the model gives.
  double correction;
};

/// Roughly; for Hopper's kernels, on an H100. Only the order that it puts candidates in matters.
double estimated_microseconds(const Candidate& candidate, const GemmShape& shape,
                              int multiprocessors);

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
