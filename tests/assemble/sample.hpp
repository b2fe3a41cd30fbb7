#pragma once

// Choosing kernels to assemble, so that the cost follows what they do and not how many there are.

#include <lanewise/kernel.hpp>

#include <algorithm>
#include <set>
#include <string>
#include <vector>

namespace lanewise::test {

using Features = std::set<std::string>;

/// What a compiler could get wrong: each op in each of its forms, each op on each target, and each
/// kind of kernel on each target.
inline Features features_of(const Kernel& kernel) {
  namespace ir = detail::ir;
  const ir::Module& module = detail::module_of(kernel);
  Features features{detail::text(module.target, ' ', module.name),
                    detail::text(module.name, " in ", module.threads, " by ", module.cluster)};
  std::set<std::vector<std::int64_t>> seen;
  ir::for_each_op(module.body, [&](const ir::Op& op) {
    std::vector<std::int64_t> form{static_cast<std::int64_t>(op.opcode), std::ssize(op.operands),
                                   std::ssize(op.results)};
    for (const auto* values : {&op.operands, &op.results}) {
      if (!values->empty()) form.push_back(static_cast<std::int64_t>(module.type(values->back())));
    }
    if (op.opcode != ir::Opcode::parameter) {
      for (const ir::Attribute& attribute : op.attributes) form.push_back(attribute.value);
    }
    if (!seen.insert(form).second) return;
    features.insert(detail::joined(form, " "));
    features.insert(detail::text(module.target, ' ', ir::row(op.opcode).name));
  });
  return features;
}

/// The indices of a few kernels that have every feature between them; and then of others, evenly
/// spaced, until there are `count`.
inline std::set<std::size_t> covering_sample(std::vector<Features> kernels, std::size_t count) {
  std::set<std::size_t> chosen;
  while (!kernels.empty()) {
    const auto richest = std::ranges::max_element(kernels, {}, &Features::size);
    if (richest->empty()) break;
    chosen.insert(static_cast<std::size_t>(richest - kernels.begin()));
    for (const std::string& covered : Features(*richest)) {
      for (Features& other : kernels) other.erase(covered);
    }
  }
  std::vector<std::size_t> rest;
  for (std::size_t i = 0; i < kernels.size(); ++i) {
    if (!chosen.contains(i)) rest.push_back(i);
  }
  const std::size_t more = std::min(count - std::min(count, chosen.size()), rest.size());
  for (std::size_t i = 0; i < more; ++i) chosen.insert(rest[i * rest.size() / more]);
  return chosen;
}

}  // namespace lanewise::test
