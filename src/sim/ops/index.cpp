#include "sim/step.hpp"

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

void fill(const Step& step, Bits bits) {
  step.for_each_lane([&](unsigned lane) { step.out(0)[lane] = bits; });
}

void special(Step& step) {
  const auto which = step.op().attribute<ir::Special>(0);
  const auto from = [&](ir::Special first, const std::array<std::int64_t, 3>& axes) {
    return static_cast<Bits>(
        axes.at(static_cast<std::size_t>(which) - static_cast<std::size_t>(first)));
  };
  if (which == ir::Special::thread) {
    step.for_each_lane(
        [&](unsigned lane) { step.out(0)[lane] = step.warp().index * warp_size + lane; });
  } else if (which == ir::Special::cluster_rank) {
    fill(step, step.block().rank);
  } else if (which >= ir::Special::grid_x) {
    fill(step, from(ir::Special::grid_x, step.machine().launch->grid));
  } else {
    fill(step, from(ir::Special::block_x, step.block().index));
  }
}

}  // namespace

void simulate_index(HandlerTable& table) {
  table[Opcode::parameter] = [](Step& step) {
    fill(step, step.machine().launch->parameters[step.op().attribute<std::size_t>(0)]);
  };
  table[Opcode::special] = special;
  table[Opcode::clock] = [](Step& step) {
    fill(step, static_cast<std::uint32_t>(step.cluster().steps));
  };
  table[Opcode::span_mark] = table[Opcode::mark] = [](Step&) {};
  table[Opcode::pin] = [](Step&) {};
  table[Opcode::undefined] = [](Step& step) { fill(step, 0); };
  table[Opcode::shared_base] = [](Step& step) {
    fill(step, (step.block().rank << rank_shift) + first_shared_address);
  };
  table[Opcode::grid_workspace] = [](Step& step) {
    fill(step, std::bit_cast<Bits>(step.machine().grid_workspace.data()));
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
