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

namespace lanewise::inline LANEWISE_ABI::catalog {

// The kernel that a call would run on row-major, aligned tensors (weights [N,K]), on a GPU with 132
// multiprocessors.
LANEWISE_API Kernel softmax(Target target, DType dtype, std::int64_t width);
LANEWISE_API Kernel gemm(Target target, DType dtype, std::int64_t m, std::int64_t n,
                         std::int64_t k);
LANEWISE_API Kernel gemm_swiglu(Target target, DType dtype, std::int64_t m, std::int64_t n,
                                std::int64_t k);
LANEWISE_API Kernel attention(Target target, DType dtype, std::int64_t head_dimension,
                              const AttentionOptions& options = {});

// The tunings that the library chooses among for plain calls. Those of sm_80 are the portable ones.
LANEWISE_API std::vector<SoftmaxTuning> softmax_tunings(Target target, DType dtype);
LANEWISE_API std::vector<GemmTuning> gemm_tunings(Target target);
LANEWISE_API std::vector<GemmTuning> gemm_swiglu_tunings(Target target);
LANEWISE_API std::vector<AttentionTuning> attention_tunings(Target target,
                                                            std::int64_t head_dimension);

/// Tracers for every tuning that the library can choose on this target, under a spread of types and
/// options.
LANEWISE_API std::vector<std::function<Kernel()>> variants(Target target);

}  // namespace lanewise::inline LANEWISE_ABI::catalog
