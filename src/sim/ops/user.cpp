#include "sim/step.hpp"

#include <lanewise/ir/print.hpp>

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

/// The format has only %%, %g, %lld and %llu.
std::string printed(const Step& step, unsigned lane) {
  const std::string& format = step.op().text;
  std::string line;
  std::size_t next = 0;
  for (std::size_t at = 0; at < format.size(); ++at) {
    const bool escaped = format[at] == '%';
    if (escaped) ++at;
    if (!escaped || format[at] == '%') {
      line += format[at];
      continue;
    }
    const DType type = step.in_type(next);
    const Bits bits = step.in(next++)[lane];
    line +=
        type == f32 ? fmt::format("{:g}", ir::as_float(f32, bits)) : ir::scalar_text(type, bits);
    if (type != f32) at += 2;
  }
  return line;
}

void inline_ptx(Step& step) {
  const ir::PtxCallback& model = step.module().callbacks[step.op().attribute<std::size_t>(0)];
  step.for_each_lane([&](unsigned lane) {
    if (!model)
      step.fault(lane, "this inline PTX has no model to simulate; pass one to inline_ptx");
    std::vector<Bits> operands(step.in_count());
    std::vector<Bits> results(step.out_count());
    for (std::size_t i = 0; i < operands.size(); ++i) operands[i] = step.in(i)[lane];
    model(operands, results);
    for (std::size_t i = 0; i < results.size(); ++i)
      step.out(i)[lane] = ir::truncated(step.out_type(i), results[i]);
  });
}

}  // namespace

void simulate_user(HandlerTable& table) {
  table[Opcode::print] = [](Step& step) {
    step.for_each_lane(
        [&](unsigned lane) { step.machine().launch->options->print(printed(step, lane)); });
  };
  table[Opcode::assertion] = [](Step& step) {
    step.for_each_lane([&](unsigned lane) {
      if (step.in(0)[lane] == 0) step.fault(lane, "assertion failed: ", step.op().text);
    });
  };
  table[Opcode::inline_ptx] = inline_ptx;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
