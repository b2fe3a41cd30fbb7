#include "sim/check/checks.hpp"
#include "sim/step.hpp"

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

unsigned source_lane(ir::ShuffleMode mode, unsigned lane, unsigned operand) {
  switch (mode) {
    case ir::ShuffleMode::butterfly:
      return lane ^ operand;
    case ir::ShuffleMode::up:
      return operand <= lane ? lane - operand : lane;
    case ir::ShuffleMode::down:
      return lane + operand < warp_size ? lane + operand : lane;
    default:
      return operand;
  }
}

void shuffle(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    const auto operand = static_cast<unsigned>(step.in(1)[lane] % warp_size);
    const unsigned from = source_lane(step.op().attribute<ir::ShuffleMode>(0), lane, operand);
    if ((step.lanes() >> from & 1U) == 0) {
      step.fault(lane, "a shuffle reads lane ", from, ", which this partial warp does not have");
    }
    step.out(0)[lane] = step.in(0)[from];
  });
}

}  // namespace

void simulate_warp(HandlerTable& table) {
  table[Opcode::shuffle] = shuffle;
  table[Opcode::ballot] = [](Step& step) {
    Bits votes = 0;
    step.for_each_lane([&](unsigned lane) { votes |= step.in(0)[lane] << lane; });
    step.out(0).fill(votes);
  };
  table[Opcode::elect] = [](Step& step) { step.out(0) = {1}; };
  // The scheduler has already gathered the warp.
  table[Opcode::warp_sync] = [](Step& step) { check::warp_sync(step); };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
