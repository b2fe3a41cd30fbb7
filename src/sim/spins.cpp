#include "sim/spins.hpp"

#include "sim/step.hpp"

#include <set>
#include <span>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

bool reads_memory(Opcode opcode) { return opcode == Opcode::load || opcode == Opcode::atomic; }

/// The values that decide when a loop ends, or with `effects` anything else that it does.
std::set<ir::ValueId> steering_values(std::span<const Instruction> loop, bool effects) {
  std::set<ir::ValueId> steering;
  const auto matters = [&](const ir::Op& op) {
    if (op.opcode == Opcode::write) return steering.contains(op.operands[0]);
    return op.opcode == Opcode::exit_unless ||
           (effects && ir::row(op.opcode).effect == ir::Effect::writes && op.regions.empty() &&
            op.opcode != Opcode::fence) ||
           std::ranges::any_of(op.results, [&](auto value) { return steering.contains(value); });
  };
  for (std::size_t known = SIZE_MAX; std::exchange(known, steering.size()) != steering.size();) {
    for (std::size_t i = loop.size(); i-- > 0;) {
      bool steers = matters(*loop[i].op);
      if (loop[i].opcode == Opcode::branch) {
        for (const ir::Region& arm : loop[i].op->regions)
          ir::for_each_op(arm, [&](const ir::Op& op) { steers = steers || matters(op); });
      }
      if (steers) steering.insert(loop[i].in.begin(), loop[i].in.end());
    }
  }
  return steering;
}

}  // namespace

void find_polling_loops(const ir::Module& module, std::vector<Instruction>& code) {
  for (std::size_t pc = 0; pc < code.size(); ++pc) {
    if (code[pc].opcode != Opcode::loop || code[pc].target > pc) continue;
    const std::span loop = std::span(code).subspan(code[pc].target, pc + 1 - code[pc].target);
    if (std::ranges::any_of(loop, &Instruction::polls)) continue;
    std::set<ir::ValueId> steering = steering_values(loop, false);
    const auto steers = [&](const Instruction& instruction) {
      return ir::row(instruction.opcode).effect != ir::Effect::pure &&
             std::ranges::any_of(instruction.out, [&](ir::ValueId value) {
               return steering.contains(value) && !module.is_variable(value);
             });
    };
    if (std::ranges::none_of(
            loop, [&](const auto& each) { return reads_memory(each.opcode) && steers(each); }))
      continue;
    steering = steering_values(loop, true);
    for (Instruction& instruction : loop) {
      instruction.polls = true;
      instruction.steers = steers(instruction);
    }
    code[pc].ends_pass = true;
  }
}

bool Spins::note(const Step& step) {
  const Instruction& instruction = step.instruction();
  if (!instruction.polls) {
    spinning_ &= ~step.lanes();
    return true;
  }
  for (std::size_t i = 0; instruction.steers && i < step.out_count(); ++i) {
    step.for_each_lane([&](unsigned lane) {
      seen_[lane] = std::rotl((seen_[lane] ^ step.out(i)[lane]) * 0x9e3779b97f4a7c15U + 1, 31);
    });
  }
  if (instruction.steers && reads_memory(instruction.opcode)) {
    step.for_each_lane([&](unsigned lane) {
      if (instruction.opcode == Opcode::load && step.in(1)[lane] == 0) return;
      // Of two, the one in global memory is the likelier to be awaited.
      if (poll_ != nullptr && (spinning_ >> lane & 1U) != 0 &&
          step.op().attribute<ir::Space>(0) != ir::Space::global &&
          poll_->attribute<ir::Space>(0) == ir::Space::global)
        return;
      poll_ = &step.op();
      address_ = step.in(0)[lane];
    });
  }
  if (instruction.ends_pass) {
    step.for_each_lane([&](unsigned lane) {
      const bool repeats = std::exchange(seen_before_[lane], seen_[lane]) == seen_[lane];
      spinning_ = (spinning_ & ~(Mask{1} << lane)) | Mask{repeats} << lane;
      seen_[lane] = 0;
    });
  }
  return (step.lanes() & ~spinning_) != 0;
}

std::string Spins::last_poll(const Step& step) const {
  if (poll_ == nullptr) return "";
  return text(", and last polled ", step.place_name(poll_->attribute<ir::Space>(0), address_),
              " at ", poll_->location);
}

std::string Spins::describe(const Step& step) const {
  if (poll_ == nullptr) return text(step.op().location, ": spins");
  return text(poll_->location, ": spins on ",
              step.place_name(poll_->attribute<ir::Space>(0), address_),
              ", which no running thread changes");
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
