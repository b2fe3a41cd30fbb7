#pragma once

// The library's kernels, for inspection and for compiling without a GPU.

#include <lanewise/dtype.hpp>
#include <lanewise/kernel.hpp>
#include <lanewise/ops/attention.hpp>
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

/// Tracers for every tuning that the library can choose on this target, under a spread of types and
/// options.
std::vector<std::function<Kernel()>> variants(Target target);

}  // namespace lanewise::catalog
