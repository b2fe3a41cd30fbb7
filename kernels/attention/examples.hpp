#pragma once

#include "api/examples.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

api::Examples examples();

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
