#pragma once

#include <lanewise/kernel.hpp>

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lanewise::test {

bool synchronises(const detail::ir::Op& op);

/// One change to one synchronising op.
struct Mutation {
  std::size_t position;  ///< Among the kernel's synchronising ops.
  const detail::ir::Op* op;
  std::string_view change;
};

std::vector<Mutation> mutations(const Kernel& kernel);
Kernel mutated(const Kernel& kernel, const Mutation& mutation);
std::string to_string(const Mutation& mutation);

/// Why the kernel is still correct after this mutation, if it is known to be.
std::optional<std::string_view> why_harmless(const Kernel& kernel, const Mutation& mutation);

}  // namespace lanewise::test
