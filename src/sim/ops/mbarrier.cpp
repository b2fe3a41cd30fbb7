#include "sim/step.hpp"

#include <cstring>

namespace lanewise::detail::sim {
namespace {

void init(Step& step) {
  const std::int64_t arrivals = step.op().attribute(0);
  step.for_each_lane([&](unsigned lane) {
    const SharedPlace place = step.shared(lane, ir::Space::shared, step.in(0)[lane], 8, 8);
    place.block->mbarriers[place.offset] = {.arrivals = arrivals, .pending = arrivals};
  });
}

void arrive(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    const Bits address = step.in(0)[lane];
    MBarrier& barrier = step.mbarrier(lane, step.op().attribute<ir::Space>(0), address);
    if (barrier.pending == 0) {
      step.fault(lane, "mbarrier ", step.mbarrier_name(address), " gets more than its ",
                 barrier.arrivals, " arrivals in phase ", barrier.phase);
    }
    if (step.in_count() > 1) barrier.bytes += static_cast<std::int64_t>(step.in(1)[lane]);
    --barrier.pending;
    barrier.complete_if_ready();
  });
}

void wait(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    const Bits address = step.in(0)[lane];
    const MBarrier& barrier = step.mbarrier(lane, ir::Space::shared, address);
    if (barrier.phase % 2 != step.in(1)[lane]) return;
    step.wait(Mask{1} << lane, [&] {
      return text("waits on mbarrier ", step.mbarrier_name(address), " in phase ", barrier.phase,
                  ", which lacks ", barrier.pending, " of ", barrier.arrivals, " arrivals and ",
                  barrier.bytes, " bytes");
    });
  });
}

void store_async(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    std::vector<std::uint32_t> words;
    for (std::size_t i = 2; i < step.in_count(); ++i)
      words.push_back(static_cast<std::uint32_t>(step.in(i)[lane]));
    step.cluster().in_flight.emplace_back(
        [step, lane, words, to = step.in(0)[lane], signal = step.in(1)[lane]] {
          const std::size_t bytes = 4 * words.size();
          std::memcpy(step.memory(lane, ir::Space::cluster, to, bytes), words.data(), bytes);
          MBarrier& barrier = step.mbarrier(lane, ir::Space::cluster, signal);
          barrier.bytes -= static_cast<std::int64_t>(bytes);
          barrier.complete_if_ready();
        });
  });
}

}  // namespace

void simulate_mbarrier(HandlerTable& table) {
  table[Opcode::mbarrier_init] = init;
  table[Opcode::mbarrier_arrive] = arrive;
  table[Opcode::mbarrier_wait] = wait;
  table[Opcode::store_async] = store_async;
  table[Opcode::fence_mbarrier_init] = [](Step&) {};
}

}  // namespace lanewise::detail::sim
