#pragma once

#include "api/registry.hpp"

#include <lanewise/c_api.h>

namespace lanewise::inline LANEWISE_ABI::api {

/// The body of an op's C function. `tensors` are the required ones, in their rows' order.
lanewise_status call_from_c(const Registration& registered,
                            std::initializer_list<const DLTensor*> tensors, const void* options,
                            const lanewise_context* context) noexcept;

}  // namespace lanewise::inline LANEWISE_ABI::api
