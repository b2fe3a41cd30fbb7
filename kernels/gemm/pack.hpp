#pragma once

#include <lanewise/kernel.hpp>
#include <lanewise/kit/gemm/weight_packing.hpp>

#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

struct PackConfig {
  Target target;
  kit::WeightPacking packing;
  DType weights;
  DType scales;
  std::optional<DType> zeros;

  bool operator==(const PackConfig&) const = default;
};

/// Takes the weights, the scales, any zeros, the group size, and the u32s of the units
/// [N/16,K/128,words], with a block for each unit.
Kernel pack_kernel(const PackConfig& config);

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
