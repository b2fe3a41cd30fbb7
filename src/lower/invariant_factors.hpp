#pragma once

#include <lanewise/ir/module.hpp>

namespace lanewise::inline LANEWISE_ABI::detail::lower {

/// ptxas 12.8 to 13.0 can reuse the registers of a wgmma's A although the loop's next pass reads
/// them again. This has every pass write them anew, by a move that ptxas keeps.
ir::Module with_invariant_factors_renewed(ir::Module module);

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
