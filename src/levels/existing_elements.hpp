#pragma once

// Threads also hold elements that do not exist: padding, and what lies past the end of a row. Those
// can be anything, so a function that could fault, hang or be seen must not run on them.

#include "levels/scalar_functions.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

/// As `for_each_element`. `exists` is called only if the function needs guarding.
Tile for_each_existing(const ScalarFunction& function, std::vector<TileOperand> operands,
                       const TileLayout& layout, const std::function<Tile()>& exists);

/// The same for one element.
Value if_existing(const ScalarFunction& function, const std::vector<Operand>& operands,
                  const Value& exists);

/// For tuples with one more member, last, that says whether they exist. One that does not is passed
/// over.
TupleCombine of_existing(const TupleCombine& combine);

}  // namespace lanewise::inline LANEWISE_ABI::levels
