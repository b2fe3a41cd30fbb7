#pragma once

#include <lanewise/levels.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::rescale {

inline constexpr std::int64_t tile_elements = 8192;

/// Takes x, which has one axis, and the factor [1]; and any grid.
const BlockKernel& in_place();
const Fused& product();

}  // namespace lanewise::inline LANEWISE_ABI::kernels::rescale
