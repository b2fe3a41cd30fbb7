#include "sim/check/checks.hpp"
#include "sim/fragment.hpp"
#include "sim/shared_operand.hpp"
#include "sim/step.hpp"

#include <cstring>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

SharedOperand shared_operand(const Step& step, std::size_t first_word, DType type, bool transposed,
                             Bits first_row, Bits rows) {
  return {step.uniform(first_word) | step.uniform(first_word + 1) << 32,
          {.type = type,
           .transposed = transposed,
           .rank = step.block().rank,
           .first_row = first_row,
           .rows = rows}};
}

/// Each warp computes its own 16 rows. `b_operand` is followed by the flag and the accumulators.
void start_product(const Step& step, std::size_t b_operand, const EventPtr& event,
                   std::function<Matrix()> read_a) {
  const std::size_t first = b_operand + 3;
  const std::size_t registers = step.in_count() - first;
  const SharedOperand b_source = shared_operand(step, b_operand, step.op().attribute<DType>(1),
                                                step.op().attribute<bool>(2), 0, 2 * registers);
  const bool accumulates = step.uniform(b_operand + 2) != 0;
  b_source.check(step, event);
  check::product_starts(step, first);
  step.warp().products.add([=, read_a = std::move(read_a)] {
    const Matrix a = read_a();
    const Matrix b = b_source.read(step);
    const DotProduct dot(a, b, is_fp8(a.type()));
    for (std::size_t i = 0; i < registers; ++i) {
      Lanes& sums = step.variable(first + i);
      for (std::size_t lane = 0; lane < warp_size; ++lane) {
        sums[lane] = accumulated(accumulates ? sums[lane] : 0, dot, i, lane);
      }
    }
    check::complete_by_wait(event, step.warp());
    check::product_completes(step, first);
  });
}

}  // namespace

void simulate_wgmma(HandlerTable& table) {
  table[Opcode::wgmma_fence] = [](Step& step) { check::wgmma_fence(step); };
  table[Opcode::wgmma_shared] = [](Step& step) {
    const SharedOperand a =
        shared_operand(step, 0, step.op().attribute<DType>(0), step.op().attribute<bool>(3),
                       Bits{step.warp().index} % 4 * 16, 16);
    const EventPtr event = check::begin(step, true);
    a.check(step, event);
    start_product(step, 2, event, [step, a] { return a.read(step); });
  };
  table[Opcode::wgmma_registers] = [](Step& step) {
    start_product(step, 4, check::begin(step, true),
                  [a = read_fragment(step, 0, step.op().attribute<DType>(0), 16)] { return a; });
  };
  table[Opcode::wgmma_commit] = [](Step& step) { step.warp().products.commit(); };
  table[Opcode::wgmma_wait] = [](Step& step) {
    step.warp().products.wait(step.op().attribute<std::size_t>(0));
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
