#include "sim/program.hpp"

#include "sim/spins.hpp"

#include <algorithm>
#include <limits>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

using ir::Opcode;

Program::Program(const ir::Module& module) : module_(&module) {
  std::vector<std::uint32_t> exits;
  flatten(module.body, exits);
  find_polling_loops(module, code_);
  assign_slots();
}

void Program::flatten(const ir::Region& region, std::vector<std::uint32_t>& exits) {
  const auto here = [&] { return static_cast<std::uint32_t>(code_.size()); };
  for (const ir::Op& op : region) {
    const std::uint32_t start = here();
    if (op.opcode == Opcode::loop) {
      std::vector<std::uint32_t> own_exits;
      flatten(op.regions[0], own_exits);
      code_.push_back({.opcode = Opcode::loop, .op = &op, .target = start});
      for (const std::uint32_t exit : own_exits) code_[exit].target = here();
      continue;
    }
    // Operands and results are value ids until `assign_slots`.
    code_.push_back({.opcode = op.opcode, .op = &op, .in = op.operands, .out = op.results});
    if (op.opcode == Opcode::exit_unless) exits.push_back(start);
    if (op.opcode != Opcode::branch) continue;
    flatten(op.regions[0], exits);
    const std::uint32_t skip = here();
    if (!op.regions[1].empty()) code_.push_back({.opcode = Opcode::loop, .op = &op});
    code_[start].target = here();
    flatten(op.regions[1], exits);
    if (!op.regions[1].empty()) code_[skip].target = here();
  }
}

/// A value made before a loop and used inside it lives to that loop's end.
std::vector<std::uint32_t> Program::last_uses() const {
  std::vector<std::uint32_t> defined(module_->values.size(), 0);
  std::vector<std::uint32_t> last(module_->values.size(), 0);
  for (std::uint32_t pc = 0; pc < code_.size(); ++pc) {
    const Instruction& instruction = code_[pc];
    for (const ir::ValueId value : instruction.out) defined[value] = last[value] = pc;
    for (const ir::ValueId value : instruction.in) last[value] = pc;
    if (instruction.opcode != Opcode::loop || instruction.target > pc) continue;
    for (std::uint32_t inside = instruction.target; inside < pc; ++inside) {
      for (const ir::ValueId value : code_[inside].in) {
        if (defined[value] < instruction.target) last[value] = pc;
      }
    }
  }
  return last;
}

/// Reusing slots keeps a warp's registers in the host's cache. Variables keep theirs, since a wgmma
/// writes to them after its instruction.
void Program::assign_slots() {
  const std::vector<std::uint32_t> last = last_uses();
  std::vector<Slot> slots(module_->values.size());
  for (ir::ValueId value = 0; value < slots.size(); ++value) {
    if (!module_->is_constant(value)) continue;
    slots[value] = static_cast<Slot>(constants_.size());
    constants_.emplace_back().fill(module_->values[value].bits);
  }

  std::vector<Slot> free;
  std::vector<std::vector<Slot>> freed_after(code_.size());
  for (std::size_t pc = 0; pc < code_.size(); ++pc) {
    for (Slot& operand : code_[pc].in) operand = slots[operand];
    for (Slot& result : code_[pc].out) {
      const ir::ValueId value = result;
      const bool is_variable = module_->is_variable(value);
      if (free.empty() || is_variable) {
        result = static_cast<Slot>(constants_.size()) + register_count_++;
      } else {
        result = free.back();
        free.pop_back();
      }
      slots[value] = result;
      if (!is_variable) freed_after[last[value]].push_back(result);
    }
    free.insert(free.end(), freed_after[pc].begin(), freed_after[pc].end());
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
