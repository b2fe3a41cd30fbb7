#pragma once

#include "mutation/mutants.hpp"

#include <optional>

namespace lanewise::test {

/// Why the kernel is still correct after this mutation, if it is known to be.
std::optional<std::string_view> why_harmless(const Kernel& kernel, const Mutation& mutation);

}  // namespace lanewise::test
