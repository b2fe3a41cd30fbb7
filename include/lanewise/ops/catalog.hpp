#pragma once

// The library's kernels, for inspection and for compiling without a GPU.

#include <lanewise/dtype.hpp>
#include <lanewise/kernel.hpp>
#include <lanewise/ops/attention.hpp>
#include <lanewise/ops/gemm.hpp>
#include <lanewise/ops/softmax.hpp>
#include <lanewise/target.hpp>

#include <cstdint>
#include <functional>
#include <vector>

namespace lanewise::catalog {

// The kernel that a call would run on row-major, aligned tensors (weights [N,K]), on a GPU with 132
// multiprocessors.
Kernel softmax(Target target, DType dtype, std::int64_t width);
Kernel gemm(Target target, DType dtype, std::int64_t m, std::int64_t n, std::int64_t k);
Kernel gemm_swiglu(Target target, DType dtype, std::int64_t m, std::int64_t n, std::int64_t k);
Kernel attention(Target target, DType dtype, std::int64_t head_dimension,
                 const AttentionOptions& options = {});

// The tunings that the library chooses among for plain calls. Those of sm_80 are the portable ones.
std::vector<SoftmaxTuning> softmax_tunings(Target target, DType dtype);
std::vector<GemmTuning> gemm_tunings(Target target);
std::vector<GemmTuning> gemm_swiglu_tunings(Target target);
std::vector<AttentionTuning> attention_tunings(Target target, std::int64_t head_dimension);

/// Tracers for every tuning that the library can choose on this target, under a spread of types and
/// options.
std::vector<std::function<Kernel()>> variants(Target target);

}  // namespace lanewise::catalog
