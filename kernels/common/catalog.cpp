#include "attention/kernel.hpp"
#include "common/staging.hpp"
#include "gemm/kernel.hpp"
#include "softmax/kernel.hpp"

#include <lanewise/ops/catalog.hpp>

namespace lanewise::catalog {

std::vector<std::function<Kernel()>> variants(Target target) {
  kernels::Variants all;
  kernels::add_softmax_variants(target, all);
  kernels::add_gemm_variants(target, all);
  kernels::add_attention_variants(target, all);
  kernels::add_staging_variants(target, all);
  return all;
}

}  // namespace lanewise::catalog
