#include "sim/check/checks.hpp"
#include "sim/step.hpp"

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

void copy(const Step& step, const Lanes& from, Lanes& to) {
  if (step.lanes() == ~Mask{0}) {
    to = from;
  } else {
    step.for_each_lane([&](unsigned lane) { to[lane] = from[lane]; });
  }
}

void jump_unless(Step& step) {
  const Lanes& conditions = step.in(0);
  step.for_each_lane([&](unsigned lane) { step.jumping |= Mask{conditions[lane] == 0} << lane; });
}

}  // namespace

void simulate_control(HandlerTable& table) {
  table[Opcode::variable] = [](Step& step) {
    check::variable_touched(step, step.instruction().out[0]);
    copy(step, step.in(0), step.out(0));
  };
  table[Opcode::read] = [](Step& step) {
    check::variable_touched(step, step.instruction().in[0]);
    copy(step, step.in(0), step.out(0));
  };
  table[Opcode::write] = [](Step& step) {
    check::variable_touched(step, step.instruction().in[0]);
    copy(step, step.in(1), step.variable(0));
  };
  table[Opcode::branch] = jump_unless;
  table[Opcode::exit_unless] = jump_unless;
  table[Opcode::loop] = [](Step& step) { step.jumping = step.lanes(); };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
