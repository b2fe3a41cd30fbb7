#include "sim/step.hpp"

#include <lanewise/ir/evaluate.hpp>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

template <Opcode Singly>
void packed(Step& step) {
  for (std::size_t half = 0; half < 2; ++half) {
    const Lanes& last = step.in(step.in_count() - 2 + half);
    step.for_each_lane([&](unsigned lane) {
      step.out(half)[lane] =
          ir::evaluate_float(Singly, {step.in(half)[lane], step.in(2 + half)[lane], last[lane]})
              .value_or(0);
    });
  }
}

}  // namespace

void simulate_packed_math(HandlerTable& table) {
  table[Opcode::add_x2] = packed<Opcode::add>;
  table[Opcode::mul_x2] = packed<Opcode::mul>;
  table[Opcode::fma_x2] = packed<Opcode::fma>;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
