#include "sim/check/checks.hpp"
#include "sim/step.hpp"

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

std::size_t barrier_number(const Step& step) {
  const Bits number = step.uniform(0);
  if (number >= step.module().barrier_names.size()) step.fault(0, "there is no barrier ", number);
  return number;
}

void arrive(Step& step) {
  const std::size_t number = barrier_number(step);
  NamedBarrier& barrier = step.block().barriers[number];
  const std::int64_t threads = step.op().attribute(0);
  if (barrier.arrived > 0 && barrier.expected != threads) {
    step.fault(0, "barrier '", step.module().barrier_names[number], "' is used for both ",
               barrier.expected, " and ", threads, " threads at once");
  }
  barrier.expected = threads;
  barrier.arrived += warp_size;
  check::barrier_arrival(step, number, step.op().opcode == Opcode::barrier_sync);
  if (barrier.arrived < threads) return;
  check::barrier_opens(step, number);
  barrier = {.round = barrier.round + 1};
}

void sync(Step& step) {
  const std::size_t number = barrier_number(step);
  const NamedBarrier& barrier = step.block().barriers[number];
  Warp& warp = step.warp();
  if (!warp.barrier_round) {
    warp.barrier_round = barrier.round;
    arrive(step);
  }
  if (warp.barrier_round != barrier.round) {
    warp.barrier_round.reset();
    return;
  }
  step.wait(step.lanes(), [&] {
    return text("waits on barrier '", step.module().barrier_names[number], "', which has ",
                barrier.arrived, " of ", barrier.expected, " threads");
  });
}

std::size_t cluster_warps(const Step& step) {
  return step.cluster().blocks.size() * step.block().warps.size();
}

void cluster_arrive(Step& step) {
  Warp& warp = step.warp();
  Cluster& cluster = step.cluster();
  if (warp.cluster_arrivals++ != warp.cluster_waits) {
    step.fault(0, "a second cluster::arrive comes before the first one's cluster::wait");
  }
  check::cluster_arrival(step, step.op().attribute<bool>(0));
  if (++cluster.barrier_arrivals == cluster_warps(step)) {
    cluster.barrier_arrivals = 0;
    ++cluster.barrier_round;
  }
}

void cluster_wait(Step& step) {
  if (step.cluster().barrier_round > step.warp().cluster_waits) {
    check::cluster_departure(step);
    ++step.warp().cluster_waits;
    return;
  }
  step.wait(step.lanes(), [&] {
    return text("waits on the cluster barrier, which has ", step.cluster().barrier_arrivals, " of ",
                cluster_warps(step), " warps");
  });
}

void set_registers(Step& step) {
  const int growth = step.op().attribute<int>(0) - step.warp().register_budget;
  if (growth != 0 && (growth > 0) != step.op().attribute<bool>(1)) {
    step.fault(0, "a register budget of ", step.op().attribute(0), " cannot follow one of ",
               step.warp().register_budget);
  }
  if (growth > step.block().spare_registers) {
    step.wait(step.lanes(), [&] { return text("waits for ", growth, " more registers a thread"); });
    return;
  }
  step.block().spare_registers -= growth;
  step.warp().register_budget += growth;
}

}  // namespace

void simulate_barrier(HandlerTable& table) {
  table[Opcode::barrier_sync] = sync;
  table[Opcode::barrier_arrive] = arrive;
  table[Opcode::cluster_arrive] = cluster_arrive;
  table[Opcode::cluster_wait] = cluster_wait;
  table[Opcode::set_registers] = set_registers;
  table[Opcode::wait_for_previous] = [](Step& step) { step.warp().waited_for_previous = true; };
  table[Opcode::allow_next] = [](Step&) {};
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
