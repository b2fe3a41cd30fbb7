#include "sim/check/checks.hpp"
#include "sim/step.hpp"

#include <cstring>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

/// The hardware's is opaque. Here the index is hidden too, so that only a query finds it.
using Reply = std::array<std::uint32_t, 4>;
constexpr std::uint32_t reply_mark = 0xc1c0ffee;

Reply cancel_next(Machine& machine, int cluster_blocks) {
  const std::array<std::int64_t, 3>& grid = machine.launch->grid;
  // A GPU that is shared between processes can refuse while clusters remain.
  const bool refuses = machine.next_cluster * cluster_blocks == grid[0] * grid[1] * grid[2] ||
                       machine.random() % 32 == 0;
  const std::int64_t block = refuses ? -1 : machine.next_cluster++ * cluster_blocks % grid[0];
  return {reply_mark, 0, 0, static_cast<std::uint32_t>(block) ^ reply_mark};
}

void try_cancel(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    if (step.block().saw_failed_cancel)
      step.fault(lane, "a block that has seen a cancellation fail cannot try another");
    // Decided when the first block hears of it.
    const auto reply = std::make_shared<std::optional<Reply>>();
    for (Block& receiver : step.cluster().blocks) {
      if (&receiver != &step.block() && !step.op().attribute<bool>(0)) continue;
      const Bits to = step.on_block(step.in(0)[lane], receiver.rank);
      MBarrier& barrier =
          step.mbarrier(lane, ir::Space::cluster, step.on_block(step.in(1)[lane], receiver.rank));
      check::mbarrier_use(step, lane, barrier, true);
      const EventPtr event = check::begin(step, true);
      check::visit(step, event, lane, receiver);
      check::access(step, event, lane, AccessMode::write, ir::Space::cluster, to, sizeof(Reply));
      step.cluster().in_flight.emplace_back([=, &barrier, issued = check::snapshot(step, lane)] {
        std::optional<Reply>& words = *reply;
        if (!words) words = cancel_next(step.machine(), step.module().cluster);
        std::memcpy(step.memory(lane, ir::Space::cluster, to, sizeof(Reply)), words->data(),
                    sizeof(Reply));
        deliver_bytes(step, lane, barrier, sizeof(Reply), event, issued);
      });
    }
  });
}

void query_cancel(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    if (step.in(0)[lane] != reply_mark) step.fault(lane, "this is not a cancellation's reply");
    step.out(0)[lane] = step.in(3)[lane] ^ reply_mark;
    if (ir::as_integer(i32, step.out(0)[lane]) < 0) step.block().saw_failed_cancel = true;
  });
}

}  // namespace

void simulate_launch_control(HandlerTable& table) {
  table[Opcode::try_cancel] = try_cancel;
  table[Opcode::query_cancel] = query_cancel;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
