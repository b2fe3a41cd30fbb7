#pragma once

// What the interpreter does with all the numbers along an axis, or at one address.

#include "differential/array.hpp"

namespace lanewise::test::differential {

using Line = std::vector<Number>;

/// For a verb from `argmax` to `sort_indices`, given a line of each input. A sort gives all of it.
Line along_line(const Statement& s, DType type, std::vector<Line> inputs);

/// What atomics leave, in any order. The first term is what the memory held.
Number after_atomics(Elementwise function, const Line& terms, DType type);

}  // namespace lanewise::test::differential
