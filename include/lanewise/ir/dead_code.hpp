#pragma once

#include <lanewise/ir/module.hpp>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::ir {

/// Removes ops whose results nothing needs, variables that are never read, and empty branches.
/// Loops stay, since one may be a wait.
class DeadCodeRemoval {
 public:
  static void run(Module& module) {
    DeadCodeRemoval pass(module);
    // A variable read early in a loop revives writes that come after it, hence the repetition.
    do {
      pass.changed_ = false;
      pass.mark(module.body);
    } while (pass.changed_);
    pass.sweep(module.body);
  }

 private:
  explicit DeadCodeRemoval(const Module& module) : live_(module.values.size(), 0) {}

  [[nodiscard]] bool is_needed(const Op& op) const {
    if (op.opcode == Opcode::write) return live_[op.operands[0]] != 0;
    if (op.opcode == Opcode::branch) {
      return std::ranges::any_of(op.regions, [&](const Region& region) {
        return std::ranges::any_of(region, [&](const Op& inner) { return is_needed(inner); });
      });
    }
    return row(op.opcode).effect == Effect::writes ||
           std::ranges::any_of(op.results, [&](ValueId result) { return live_[result] != 0; });
  }

  void mark(const Region& region) {
    for (std::size_t i = region.size(); i-- > 0;) {
      for (const Region& nested : region[i].regions) mark(nested);
      if (!is_needed(region[i])) continue;
      for (const ValueId operand : region[i].operands) {
        changed_ = changed_ || live_[operand] == 0;
        live_[operand] = 1;
      }
    }
  }

  void sweep(Region& region) const {
    std::erase_if(region, [&](const Op& op) { return !is_needed(op); });
    for (Op& op : region) {
      for (Region& nested : op.regions) sweep(nested);
    }
  }

  std::vector<std::uint8_t> live_;
  bool changed_ = false;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail::ir
