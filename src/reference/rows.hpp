#pragma once

// The ops on rows that training adds, with their default options.

#include "reference/reference.hpp"

namespace lanewise::inline LANEWISE_ABI::reference {

/// The bias may be empty.
Numbers reference_norm(const Numbers& x, const Numbers& weight, const Numbers& bias, bool centres);
/// The mean loss.
Numbers reference_cross_entropy(const Numbers& logits, const Numbers& labels);
/// Each row has its own angles, for all of its pairs.
Numbers reference_rotary(const Numbers& x, const Numbers& cos, const Numbers& sin,
                         std::size_t width);

}  // namespace lanewise::inline LANEWISE_ABI::reference
