#pragma once

#include "api/examples.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

api::Examples examples();
api::Examples swiglu_examples();

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
