#pragma once

#include <lanewise/ir/module.hpp>

#include <cstddef>
#include <utility>

namespace lanewise::inline LANEWISE_ABI::detail::ir {

/// Has the last thread start fetching every tensor map, so that the first copies need not wait.
inline void prefetch_tensor_maps(Module& module) {
  if (module.tensor_maps.empty()) return;
  Region fetches;
  for (std::size_t i = 0; i < module.parameters.size(); ++i) {
    if (module.parameters[i].kind != Parameter::Kind::tensor_map) continue;
    const ValueId map = module.add_value(u64);
    fetches.push_back({.opcode = Opcode::parameter, .results = {map}, .attributes = {i}});
    fetches.push_back({.opcode = Opcode::prefetch_map, .operands = {map}});
  }
  const ValueId thread = module.add_value(i32);
  const ValueId last =
      module.add_value(i32, ValueKind::constant, static_cast<Bits>(module.threads - 1));
  const ValueId is_last = module.add_value(boolean);
  module.body.insert(
      module.body.begin(),
      {{.opcode = Opcode::special, .results = {thread}, .attributes = {Special::thread}},
       {.opcode = Opcode::eq, .operands = {thread, last}, .results = {is_last}},
       {.opcode = Opcode::branch, .operands = {is_last}, .regions = {std::move(fetches), {}}}});
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::ir
