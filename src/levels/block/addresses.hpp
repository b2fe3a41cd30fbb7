#pragma once

#include "levels/block/divergence.hpp"
#include "levels/block/step.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

/// A bit for each `TensorFacts::storage`. Past 64 they share bits, which only costs speed.
using Storages = std::uint64_t;

inline Storages storages_of(const TensorFacts& tensor) {
  return Storages{1} << tensor.storage % 64;
}

/// Which tensors' storage each value of a traced body may point into.
class Addresses {
 public:
  Addresses(const ir::Region& body, const std::vector<TensorFacts>& tensors)
      : into_(detail::at().module.values.size()) {
    const ir::Module& module = detail::at().module;
    // Again and again, for variables that a loop carries.
    for (bool changed = true; std::exchange(changed, false);) {
      ir::for_each_op(body, [&](const ir::Op& op) {
        if (op.opcode == ir::Opcode::parameter) {
          const ir::Parameter& parameter = module.parameters[op.attribute<std::size_t>(0)];
          if (parameter.kind == ir::Parameter::Kind::address)
            into_[op.results[0]] = storages_of(tensors[static_cast<std::size_t>(parameter.source)]);
        } else if (op.opcode == ir::Opcode::write) {
          changed = changed || into_[op.operands[0]] != of(op);
          into_[op.operands[0]] = of(op);
        } else if (is_uniform(op) && op.opcode != ir::Opcode::load) {
          for (const ir::ValueId result : op.results) into_[result] |= of(op);
        }
      });
    }
  }

  /// Through any of its operands.
  [[nodiscard]] Storages of(const ir::Op& op) const {
    Storages all = 0;
    for (const ir::ValueId operand : op.operands) all |= into_[operand];
    return all;
  }

 private:
  std::vector<Storages> into_;
};

}  // namespace lanewise::inline LANEWISE_ABI::levels
