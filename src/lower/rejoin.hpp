#pragma once

#include <lanewise/ir/module.hpp>

namespace lanewise::inline LANEWISE_ABI::detail::lower {

/// Lanes that leave a loop of atomics early do not wait for the rest, in case they hold a lock.
/// ptxas 13.0 can forget to rejoin them before a barrier, which then lets the first lanes through
/// for their whole warp. This rejoins them before whatever a warp next does together.
ir::Module with_warps_rejoined(ir::Module module);

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
