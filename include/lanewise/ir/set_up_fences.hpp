#pragma once

#include <lanewise/ir/module.hpp>

#include <algorithm>
#include <cstddef>

namespace lanewise::inline LANEWISE_ABI::detail::ir {

/// Thread 0 sets up each mbarrier at the top level, and then fences. Where several are made with
/// nothing in between that could use them, the last fence serves for all.
inline void merge_set_up_fences(Module& module) {
  const auto is_fence = [](const Op& op) { return op.opcode == Opcode::fence_mbarrier_init; };
  bool fenced_later = false;
  for (std::size_t i = module.body.size(); i-- > 0;) {
    Op& op = module.body[i];
    const bool sets_up =
        op.opcode == Opcode::branch && std::ranges::any_of(op.regions[0], is_fence);
    if (sets_up && fenced_later) std::erase_if(op.regions[0], is_fence);
    fenced_later = sets_up || (fenced_later && row(op.opcode).effect != Effect::writes);
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::ir
