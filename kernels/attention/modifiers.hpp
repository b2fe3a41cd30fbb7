#pragma once

#include <lanewise/ops/attention_scores.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

/// The scores after it, with -infinity where it is a mask that hides them.
Tile with_modifier(const ScoreModifier& modifier, const Tile& scores, const ScoreContext& at);

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
