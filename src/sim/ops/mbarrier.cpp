#include "sim/check/checks.hpp"
#include "sim/step.hpp"

#include <cstring>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

void complete_if_ready(const Step& step, unsigned lane, MBarrier& barrier) {
  if (barrier.pending != 0 || barrier.bytes != 0) return;
  barrier.pending = barrier.arrivals;
  ++barrier.phase;
  check::mbarrier_phase_completes(step, lane, barrier);
}

void require_pending(const Step& step, unsigned lane, const MBarrier& barrier) {
  if (barrier.pending == 0) {
    step.fault(lane, "mbarrier ", barrier.name, " gets more than its ", barrier.arrivals,
               " arrivals in phase ", barrier.phase, ", while ", byte_balance(barrier));
  }
}

void init(Step& step) {
  const std::int64_t arrivals = step.op().attribute(0);
  step.for_each_lane([&](unsigned lane) {
    const SharedPlace place = step.shared(lane, ir::Space::shared, step.in(0)[lane], 8, 8);
    MBarrier& barrier = place.block->mbarriers[place.offset];
    barrier = {.owner = place.block,
               .name = step.module().mbarrier_name(place.offset),
               .arrivals = arrivals,
               .pending = arrivals};
    check::mbarrier_set_up(step, lane, barrier);
  });
}

void mbarrier_arrive(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    MBarrier& barrier = step.mbarrier(lane, step.op().attribute<ir::Space>(0), step.in(0)[lane]);
    check::mbarrier_use(step, lane, barrier);
    require_pending(step, lane, barrier);
    check::mbarrier_arrival(step, lane, barrier);
    if (step.in_count() > 1) barrier.bytes += static_cast<std::int64_t>(step.in(1)[lane]);
    --barrier.pending;
    complete_if_ready(step, lane, barrier);
  });
}

std::string awaited(const MBarrier& barrier) {
  const bool miscounted = barrier.pending == 0 || barrier.bytes != 0;
  return text("waits on mbarrier ", barrier.name, " in phase ", barrier.phase, ", with ",
              barrier.arrivals - barrier.pending, " of ", barrier.arrivals, " arrivals",
              miscounted ? ", " + byte_balance(barrier) : "");
}

/// Lanes that wait on the same phase of the same barrier pass or wait together.
void wait(Step& step) {
  const Bits* addresses = step.in(0).data();
  const Bits* parities = step.in(1).data();
  for (Mask rest = step.lanes(); rest != 0;) {
    const auto first = static_cast<unsigned>(std::countr_zero(rest));
    // A blocked warp comes here again and again, and its lanes nearly always agree.
    const auto is_uniform = [](const Bits* lanes) {
      return std::memcmp(lanes, lanes + 1, (warp_size - 1) * sizeof(Bits)) == 0;
    };
    Mask alike = rest;
    if (!is_uniform(addresses) || !is_uniform(parities)) {
      step.for_each_lane([&](unsigned lane) {
        if (addresses[lane] != addresses[first] || parities[lane] != parities[first])
          alike &= ~(Mask{1} << lane);
      });
    }
    rest &= ~alike;
    MBarrier& barrier = step.mbarrier(first, ir::Space::shared, addresses[first]);
    if (barrier.phase % 2 == parities[first]) {
      step.wait(alike, [&] { return awaited(barrier); });
    } else {
      check::mbarrier_wait_passes(step, alike, barrier);
    }
  }
}

void copy_arrive(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    MBarrier& barrier = step.mbarrier(lane, ir::Space::shared, step.in(0)[lane]);
    check::mbarrier_use(step, lane, barrier);
    Warp& warp = step.warp();
    step.cluster().in_flight.emplace_back([=, &barrier, &warp, copies = warp.copies[lane].take(),
                                           issued = check::snapshot(step, lane)] {
      warp.copies_arrive_on = &barrier;
      for (const Work& copy : copies) copy();
      warp.copies_arrive_on = nullptr;
      deliver_arrival(step, lane, barrier, nullptr, issued);
    });
  });
}

void store_async(Step& step) {
  step.for_each_lane([&](unsigned lane) {
    std::vector<std::uint32_t> words;
    for (std::size_t i = 2; i < step.in_count(); ++i)
      words.push_back(static_cast<std::uint32_t>(step.in(i)[lane]));
    const std::size_t bytes = 4 * words.size();
    MBarrier& barrier = step.mbarrier(lane, ir::Space::cluster, step.in(1)[lane]);
    check::mbarrier_use(step, lane, barrier, true);
    const EventPtr event = check::begin(step, true);
    check::visit(step, event, lane, *barrier.owner);
    check::access(step, event, lane, AccessMode::write, ir::Space::cluster, step.in(0)[lane],
                  bytes);
    step.cluster().in_flight.emplace_back(
        [=, &barrier, to = step.in(0)[lane], issued = check::snapshot(step, lane)] {
          std::memcpy(step.memory(lane, ir::Space::cluster, to, bytes), words.data(), bytes);
          deliver_bytes(step, lane, barrier, static_cast<std::int64_t>(bytes), event, issued);
        });
  });
}

}  // namespace

void deliver_bytes(const Step& step, unsigned lane, MBarrier& barrier, std::int64_t bytes,
                   const EventPtr& event, const Clock& issued) {
  check::complete_on(event, step, barrier);
  barrier.history.gathered.join(issued);
  barrier.bytes -= bytes;
  complete_if_ready(step, lane, barrier);
}

void deliver_arrival(const Step& step, unsigned lane, MBarrier& barrier, const EventPtr& event,
                     const Clock& issued) {
  require_pending(step, lane, barrier);
  --barrier.pending;
  deliver_bytes(step, lane, barrier, 0, event, issued);
}

std::string byte_balance(const MBarrier& barrier) {
  return barrier.bytes < 0 ? text("having had ", -barrier.bytes, " more bytes than it expected")
                           : text("lacking ", barrier.bytes, " bytes");
}

void simulate_mbarrier(HandlerTable& table) {
  table[Opcode::mbarrier_init] = init;
  table[Opcode::mbarrier_arrive] = mbarrier_arrive;
  table[Opcode::mbarrier_wait] = wait;
  table[Opcode::copy_arrive] = copy_arrive;
  table[Opcode::store_async] = store_async;
  table[Opcode::fence_mbarrier_init] = [](Step& step) { check::mbarrier_fence(step); };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
