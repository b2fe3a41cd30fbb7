// The order that barriers, fences and atomics establish.

#include "sim/check/checks.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::detail::sim::check {
namespace {

/// How many of the nested scopes, from the block outwards, `scope` includes.
std::size_t levels(Scope scope) {
  return std::min<std::size_t>(static_cast<std::size_t>(scope) + 1, 3);
}

Releases::key_type audience(const Step& step, std::size_t level) {
  return {level, level < 2 ? step.cluster().number : 0, level < 1 ? step.block().rank : 0};
}

void acquire_through(const Step& step, unsigned lane, const Releases& releases, bool acquires) {
  for (std::size_t level = 0; level < levels(step.op().attribute<Scope>(3)); ++level) {
    const auto released = releases.find(audience(step, level));
    if (released == releases.end()) continue;
    if (acquires) {
      Ordering::acquire(step.warp(), Mask{1} << lane, released->second);
    } else {
      step.warp().history.fences[lane].observed.at(level).join(released->second);
    }
  }
}

}  // namespace

void warp_sync(const Step& step) {
  if (!step.is_checked()) return;
  Clock together;
  step.machine().ordering.release(step.warp(), step.lanes(), together);
  Ordering::adopt(step.warp(), together);
}

void barrier_arrival(const Step& step, std::size_t number, bool waits) {
  if (!step.is_checked()) return;
  const Ordering& ordering = step.machine().ordering;
  NamedBarrier& barrier = step.block().barriers.at(number);
  Time& needed = step.warp().history.barrier_rounds.at(number);
  const auto knows = [&](const WarpHistory::Knowledge& group) {
    return group.clock.at(step.cluster().number, ordering.rounds(step.block().rank, number)) >=
           needed;
  };
  if (needed > 0 && std::ranges::none_of(step.warp().history.knowledge, knows)) {
    step.fault(0, "this warp can arrive at barrier '", step.module().barrier_names[number],
               "' twice in one round: nothing makes it wait for its last arrival to be used");
  }
  needed = waits ? 0 : static_cast<Time>(barrier.round + 1);
  ordering.release(step.warp(), step.lanes(), barrier.gathered);
  if (waits) barrier.waiters.push_back(&step.warp());
}

void barrier_opens(const Step& step, std::size_t number) {
  if (!step.is_checked()) return;
  const Ordering& ordering = step.machine().ordering;
  NamedBarrier& barrier = step.block().barriers.at(number);
  ordering.set(barrier.gathered, step.cluster().number, ordering.rounds(step.block().rank, number),
               static_cast<Time>(barrier.round + 1));
  for (Warp* warp : barrier.waiters) Ordering::adopt(*warp, barrier.gathered);
}

void cluster_arrival(const Step& step, bool relaxed) {
  if (!step.is_checked()) return;
  Clock& round = step.cluster().gathered.at(step.cluster().barrier_round % 2);
  if (relaxed) {
    step.machine().ordering.release_set_up(step.warp(), round);
  } else {
    step.machine().ordering.release(step.warp(), step.lanes(), round);
  }
}

void cluster_departure(const Step& step) {
  if (!step.is_checked()) return;
  Ordering::acquire(step.warp(), step.lanes(),
                    step.cluster().gathered.at(step.warp().cluster_waits % 2));
}

void fence(const Step& step) {
  if (!step.is_checked()) return;
  const std::size_t count = levels(step.op().attribute<Scope>(0));
  step.for_each_lane([&](unsigned lane) {
    WarpHistory::Fences& fences = step.warp().history.fences[lane];
    for (std::size_t level = 0; level < count; ++level) {
      Ordering::acquire(step.warp(), Mask{1} << lane, std::exchange(fences.observed.at(level), {}));
    }
    std::fill_n(fences.released.begin(), count, snapshot(step, lane));
  });
}

void proxy_fence(const Step& step) {
  if (!step.is_checked()) return;
  step.machine().ordering.fence_proxy(step.warp(), step.lanes(),
                                      fenced_plane(step.op().attribute<ir::Space>(0)));
}

void atomic(const Step& step, unsigned lane, const std::byte* location) {
  if (!step.is_checked()) return;
  const auto space = step.op().attribute<ir::Space>(0);
  const auto operation = step.op().attribute<ir::AtomicOperation>(1);
  const auto order = step.op().attribute<MemoryOrder>(2);
  auto& locations = space == ir::Space::global
                        ? step.machine().history.releases
                        : step.shared(lane, space, step.in(0)[lane], 1, 1).block->history.releases;
  if (const auto found = locations.find(location);
      found != locations.end() && operation != ir::AtomicOperation::store) {
    acquire_through(step, lane, found->second,
                    order == MemoryOrder::acquire || order == MemoryOrder::acq_rel);
  }
  if (operation == ir::AtomicOperation::load) return;

  const bool releases = order == MemoryOrder::release || order == MemoryOrder::acq_rel;
  const auto fenced = step.warp().history.fences.find(lane);
  if (!releases && fenced == step.warp().history.fences.end()) return;
  const Clock present = releases ? snapshot(step, lane) : Clock();
  for (std::size_t level = 0; level < levels(step.op().attribute<Scope>(3)); ++level) {
    locations[location][audience(step, level)].join(releases ? present
                                                             : fenced->second.released.at(level));
  }
}

Clock snapshot(const Step& step, unsigned lane) {
  Clock clock;
  if (step.is_checked()) step.machine().ordering.release(step.warp(), Mask{1} << lane, clock);
  return clock;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim::check
