// What must hold when a block starts and when it exits.

#include "sim/check/checks.hpp"

namespace lanewise::inline LANEWISE_ABI::detail::sim::check {
namespace {

constexpr unsigned warpgroup_warps = 4;

void require_visitors_gone(const Machine& machine, const Block& block) {
  for (const auto& [key, visitor] : block.history.visitors) {
    const Event& event = *visitor.event;
    if (machine.ordering.precedes(event, visitor.lanes, block.history.at_exit)) continue;
    report(machine, *event.op, event.block, std::get<2>(key),
           text(block_name(block.index), " can exit while this still uses its shared memory; ",
                event.rank == block.rank ? "wait for it first"
                                         : "synchronise the cluster before exiting"));
  }
}

void require_bytes_settled(const Machine& machine, const Block& block) {
  for (const auto& [offset, barrier] : block.mbarriers) {
    if (barrier.bytes == 0) continue;
    report(machine, *barrier.history.set_up.event->op, block.index, 0,
           text("wrong byte count: the block exits with mbarrier ", barrier.name, ' ',
                byte_balance(barrier)));
  }
}

void require_warpgroups_together(const Machine& machine, const Block& block) {
  for (const Warp& warp : block.warps) {
    const std::vector<const ir::Op*>& ops =
        block.history.warpgroup_ops.at(warp.index / warpgroup_warps);
    if (warp.history.warpgroup_ops == ops.size()) continue;
    report(machine, *ops[warp.history.warpgroup_ops], block.index, warp.index * warp_size,
           text("this needs the whole warpgroup, but warp ", warp.index, " never gets here"));
  }
}

}  // namespace

void cluster_starts(Machine& machine, Cluster& cluster) {
  if (!machine.launch->options->checks) return;
  for (Block& block : cluster.blocks) {
    Clock initial;
    machine.ordering.set(initial, cluster.number, machine.ordering.started(block.rank), 1);
    for (Warp& warp : block.warps) Ordering::adopt(warp, initial);
  }
}

void require_started(const Step& step, unsigned lane, const Block& owner) {
  if (!step.is_checked()) return;
  if (Ordering::clock_of(step.warp(), lane)
          .at(step.cluster().number, step.machine().ordering.started(owner.rank)) == 0) {
    step.fault(lane, block_name(owner.index), " may not have started when this reaches its ",
               step.op().opcode == Opcode::tmem_allocate ? "tensor" : "shared",
               " memory; synchronise the cluster first");
  }
}

void visit(const Step& step, const EventPtr& event, unsigned lane, Block& owner) {
  if (!event) return;
  require_started(step, lane, owner);
  owner.history.visitors[{event->op, event->rank, event->warp * warp_size + lane}] = {
      event, Mask{1} << lane};
}

void warp_exits(Machine& machine, Warp& warp) {
  if (!machine.launch->options->checks) return;
  Block& block = *warp.block;
  if (machine.program->module().cluster > 1 || !block.history.visitors.empty()) {
    machine.ordering.release(warp, warp.present, block.history.at_exit);
  }
  if (block.running_warps > 1) return;
  require_warpgroups_together(machine, block);
  require_visitors_gone(machine, block);
  require_bytes_settled(machine, block);
}

void collective(const Step& step) {
  if (!step.is_checked()) return;
  for (const EventPtr& wait : std::exchange(step.warp().history.partial_waits, {})) {
    wait->witnesses = step.lanes();
  }
  if (ir::row(step.op().opcode).group != ir::Group::warpgroup) return;
  std::vector<const ir::Op*>& ops =
      step.block().history.warpgroup_ops.at(step.warp().index / warpgroup_warps);
  const std::size_t position = step.warp().history.warpgroup_ops++;
  if (position == ops.size()) ops.push_back(&step.op());
  if (ops[position] != &step.op()) {
    step.fault(0, "this needs the whole warpgroup, but another of its warps goes to\n  ",
               ops[position]->location, ": '", ir::row(ops[position]->opcode).name, "' instead");
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim::check
