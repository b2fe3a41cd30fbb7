#pragma once

#include "levels/block/plan.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

/// Adds to the kernel being traced what the plan chose for each line, for `explain`.
void note_plan(const Plan& plan, const std::vector<TensorFacts>& tensors, bool threads_were_given);

}  // namespace lanewise::inline LANEWISE_ABI::levels
