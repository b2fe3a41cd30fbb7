#pragma once

// A block kernel's accesses to global memory happen in the order written, whichever threads make
// them. Barriers are placed from the traced code, so no kind of access can be overlooked.

#include "levels/block/step.hpp"

#include <functional>
#include <set>

namespace lanewise::inline LANEWISE_ABI::levels {

/// Marks what `emit` traces as one step, whose accesses need no order among themselves.
void as_one_step(const std::function<void()>& emit);

/// At the end of the trace: puts `barrier` between accesses that could conflict, and drops the
/// marks. Code at the hierarchy level is ordered against steps and scalar accesses, but within
/// itself is the author's affair.
void order_accesses(const std::vector<TensorFacts>& tensors,
                    const std::set<detail::ir::ValueId>& items, const detail::ir::Op& barrier);

}  // namespace lanewise::inline LANEWISE_ABI::levels
