#pragma once

#include <lanewise/levels/tensor.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::norm {

/// From x, the residual, the weight, the bias and eps, to the output and perhaps x + residual.
const Fused& norm_function(bool centres, bool gives_sum);

}  // namespace lanewise::inline LANEWISE_ABI::kernels::norm
