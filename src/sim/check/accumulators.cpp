// A wgmma's registers need a fence before it, and must be left alone until a wait has covered it.

#include "sim/check/checks.hpp"

namespace lanewise::inline LANEWISE_ABI::detail::sim::check {
namespace {

WarpHistory::Register& history_of(const Step& step, Slot slot) {
  std::vector<WarpHistory::Register>& registers = step.warp().history.registers;
  const Program& program = *step.machine().program;
  registers.resize(program.register_count());
  return registers[slot - program.constants().size()];
}

}  // namespace

void variable_touched(const Step& step, Slot slot) {
  if (!step.is_checked()) return;
  WarpHistory::Register& history = history_of(step, slot);
  if (history.products > 0) {
    step.fault(0, "missing wgmma wait: this accumulator is still in use by\n  ",
               history.last_product->location, ": '", ir::row(history.last_product->opcode).name,
               "';\n  no wait so far leaves few enough products pending");
  }
  history.fences_when_touched = step.warp().history.wgmma_fences;
  history.last_touch = &step.op();
}

void wgmma_fence(const Step& step) { ++step.warp().history.wgmma_fences; }

void product_starts(const Step& step, std::size_t first_accumulator) {
  if (!step.is_checked()) return;
  for (std::size_t i = 0; i < step.in_count(); ++i) {
    if (!step.module().is_variable(step.op().operands[i])) continue;
    WarpHistory::Register& history = history_of(step, step.instruction().in[i]);
    if (history.fences_when_touched == step.warp().history.wgmma_fences) {
      step.fault(0, "missing wgmma fence: this product's registers were last touched at\n  ",
                 history.last_touch->location);
    }
    if (i < first_accumulator) continue;
    ++history.products;
    history.last_product = &step.op();
  }
}

void product_completes(const Step& step, std::size_t first_accumulator) {
  if (!step.is_checked()) return;
  for (std::size_t i = first_accumulator; i < step.in_count(); ++i)
    --history_of(step, step.instruction().in[i]).products;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim::check
