// The order that mbarriers establish, and the ways to misuse one that need not hang in this run.

#include "sim/check/checks.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::detail::sim::check {

void mbarrier_set_up(const Step& step, unsigned lane, MBarrier& barrier) {
  barrier.history.ordinal = step.block().mbarriers.size() - 1;
  barrier.history.set_up = {begin(step), Mask{1} << lane};
}

void mbarrier_fence(const Step& step) {
  if (!step.is_checked()) return;
  const Ordering& ordering = step.machine().ordering;
  step.for_each_lane([&](unsigned lane) {
    Clock published;
    for (const auto& [offset, barrier] : step.block().mbarriers) {
      const Participation& set_up = barrier.history.set_up;
      if (!ordering.precedes(*set_up.event, set_up.lanes, step.warp(), lane)) continue;
      ordering.set(published, step.cluster().number,
                   ordering.published(step.block().rank, barrier.history.ordinal), 1);
    }
    Ordering::acquire(step.warp(), Mask{1} << lane, published);
  });
}

void mbarrier_use(const Step& step, unsigned lane, const MBarrier& barrier, bool asynchronous) {
  if (!step.is_checked()) return;
  const Ordering& ordering = step.machine().ordering;
  const std::size_t published = ordering.published(barrier.owner->rank, barrier.history.ordinal);
  if (Ordering::clock_of(step.warp(), lane).at(step.cluster().number, published) != 0) return;
  const Participation& set_up = barrier.history.set_up;
  const bool ordered = ordering.precedes(*set_up.event, set_up.lanes, step.warp(), lane);
  if (ordered && !asynchronous) return;
  step.fault(lane, "mbarrier ", barrier.name, " is used before its set-up is visible:\n  ",
             describe(*set_up.event, set_up.lanes), ";\n  ",
             ordered ? "asynchronous use needs the fence that follows set-up"
                     : text("synchronise the ",
                            barrier.owner == &step.block() ? "block" : "cluster", " in between"));
}

void mbarrier_arrival(const Step& step, unsigned lane, MBarrier& barrier) {
  if (!step.is_checked()) return;
  if (barrier.owner != &step.block()) visit(step, begin(step), lane, *barrier.owner);
  step.machine().ordering.release(step.warp(), Mask{1} << lane, barrier.history.gathered);
}

void mbarrier_phase_completes(const Step& step, unsigned lane, MBarrier& barrier) {
  if (!step.is_checked()) return;
  const Ordering& ordering = step.machine().ordering;
  MBarrierHistory& history = barrier.history;
  for (const Participation& wait : history.waits) {
    if (ordering.precedes(*wait.event, wait.lanes | wait.event->witnesses, history.gathered))
      continue;
    step.fault(lane, "mbarrier ", barrier.name, " can complete phase ", barrier.phase - 1,
               " before\n  ", describe(*wait.event, wait.lanes),
               "\n  has seen the phase before, and that would then wait forever");
  }
  history.waits.clear();
  ordering.set(history.gathered, step.cluster().number,
               ordering.phases(barrier.owner->rank, history.ordinal),
               static_cast<Time>(barrier.phase));
  history.completed = history.gathered;
}

void mbarrier_wait_passes(const Step& step, Mask lanes, MBarrier& barrier) {
  if (!step.is_checked()) return;
  step.for_each_lane([&](unsigned lane) {
    if ((lanes >> lane & 1U) != 0) mbarrier_use(step, lane, barrier);
  });
  const std::size_t actor =
      step.machine().ordering.phases(step.block().rank, barrier.history.ordinal);
  for (const WarpHistory::Knowledge& group : step.warp().history.knowledge) {
    if ((group.lanes & lanes) == 0 ||
        group.clock.at(step.cluster().number, actor) + 1 >= barrier.phase)
      continue;
    step.fault(static_cast<unsigned>(std::countr_zero(group.lanes & lanes)),
               "this wait on mbarrier ", barrier.name,
               " can pass two phases early: nothing orders it after phase ", barrier.phase - 2,
               ", and parity tells only one phase from the next");
  }
  const EventPtr wait = begin(step);
  barrier.history.waits.push_back({wait, lanes});
  if (lanes != step.warp().present) {
    // Those of phases gone by are held by nothing else.
    std::erase_if(step.warp().history.partial_waits,
                  [](const EventPtr& old) { return old.use_count() == 1; });
    step.warp().history.partial_waits.push_back(wait);
  }
  Ordering::acquire(step.warp(), lanes, barrier.history.completed);
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim::check
