#pragma once

#include <lanewise/ir/module.hpp>

#include <cstddef>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::ir {

/// Drops the addresses, extents and strides that no op reads, since each costs time in every
/// launch. A scalar stays, so that launches still check it.
inline void drop_unused_parameters(Module& module) {
  std::vector<Parameter> kept;
  std::vector<std::vector<Op*>> readers(module.parameters.size());
  const auto collect = [&](const auto& self, Region& region) -> void {
    for (Op& op : region) {
      if (op.opcode == Opcode::parameter) readers[op.attribute<std::size_t>(0)].push_back(&op);
      for (Region& nested : op.regions) self(self, nested);
    }
  };
  collect(collect, module.body);
  for (std::size_t i = 0; i < readers.size(); ++i) {
    if (readers[i].empty() && module.parameters[i].kind != Parameter::Kind::scalar) continue;
    for (Op* reader : readers[i]) reader->attributes = {kept.size()};
    kept.push_back(module.parameters[i]);
  }
  module.parameters = kept;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::ir
