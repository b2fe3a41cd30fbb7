#pragma once

#include "common/checks.hpp"

#include <lanewise/kernel.hpp>
#include <lanewise/ops/gemm.hpp>

#include <functional>
#include <string>
#include <vector>

namespace lanewise {
class Tile;
}

namespace lanewise::kernels {

struct GemmConfig {
  DType dtype;
  GemmTuning tuning;
  /// The contiguous axis of A [M,K] and of each B [N,K].
  int a_axis = 1;
  int b_axis = 1;
  bool operator==(const GemmConfig&) const = default;
};

/// Makes an output tile from A's products with each B, all in f32 and in one layout.
using Epilogue = std::function<Tile(const std::vector<Tile>& products)>;

/// Takes A, then one B for each name, then the output [M,N].
Kernel gemm_with_epilogue(const std::string& name, const GemmConfig& config,
                          const std::vector<std::string>& b_names, const Epilogue& epilogue);

Kernel gemm_kernel(const GemmConfig& config);
Kernel gemm_swiglu_kernel(const GemmConfig& config);

void add_gemm_variants(Variants& variants);

}  // namespace lanewise::kernels
