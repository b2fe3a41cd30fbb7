#pragma once

#include "differential/numbers.hpp"

namespace lanewise::test::differential {

/// What each Memory must hold afterwards. Throws Undefined if the docs do not say.
std::vector<std::vector<Number>> interpreted(const Program& program);

}  // namespace lanewise::test::differential
