#pragma once

#include <lanewise/kernel.hpp>

#include <cstddef>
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
std::string to_string(const Kernel& kernel, const Mutation& mutation);

/// The name of the mbarrier that an op uses, or empty.
std::string barrier_of(const Kernel& kernel, const detail::ir::Op& op);

}  // namespace lanewise::test
