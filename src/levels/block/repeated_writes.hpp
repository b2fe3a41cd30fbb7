#pragma once

#include <lanewise/ir/module.hpp>

#include <set>

namespace lanewise::inline LANEWISE_ABI::levels {

/// Scalar code in a block kernel runs in every thread. Refuses the surveyed body if they would all
/// make the same store or atomic. `items` are the unknown values that all threads share.
void refuse_repeated_writes(const std::set<detail::ir::ValueId>& items);

}  // namespace lanewise::inline LANEWISE_ABI::levels
