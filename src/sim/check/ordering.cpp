#include "sim/check/ordering.hpp"

#include "sim/state.hpp"

#include <bit>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

using Knowledge = WarpHistory::Knowledge;

/// Gives `lanes` clocks of their own, and calls `change` on each.
template <class Change>
void update(Warp& warp, Mask lanes, const Change& change) {
  std::vector<Knowledge>& groups = warp.history.knowledge;
  for (std::size_t i = 0, count = groups.size(); i < count; ++i) {
    const Mask affected = groups[i].lanes & lanes;
    if (affected == 0) continue;
    if (affected != groups[i].lanes) groups.push_back({groups[i].lanes & ~lanes, groups[i].clock});
    groups[i].lanes = affected;
    change(groups[i]);
  }
}

}  // namespace

Ordering::Ordering(const ir::Module& module)
    : warps_((static_cast<std::size_t>(module.threads) + 31) / 32) {
  std::array<bool, 3> fenced{};
  ir::for_each_op(module.body, [&](const ir::Op& op) {
    if (op.opcode == ir::Opcode::mbarrier_init) ++mbarriers_;
    if (op.opcode != ir::Opcode::fence_proxy_async) return;
    fenced.at(static_cast<std::size_t>(fenced_plane(op.attribute<ir::Space>(0)))) = true;
  });
  const auto blocks = static_cast<unsigned>(module.cluster);
  set_up_actors_ = started(blocks);
  first_thread_ = rounds(blocks, 0);
  size_ = actors_ = thread(blocks, 0, 0);
  for (std::size_t plane = 0; plane < fenced.size(); ++plane) {
    if (fenced[plane]) plane_offsets_[plane] = std::exchange(size_, size_ + actors_);
  }
}

void Ordering::set(Clock& clock, std::int64_t cluster, std::size_t actor, Time time) const {
  clock.edit(cluster, size_)[actor] = time;
}

void Ordering::stamp(const Warp& warp, Mask lanes, std::vector<Time>& times,
                     std::size_t plane_offset) const {
  for (Mask rest = lanes; rest != 0; rest &= rest - 1) {
    times[plane_offset + thread(warp.block->rank, warp.index,
                                static_cast<unsigned>(std::countr_zero(rest)))] = warp.history.now;
  }
}

void Ordering::release(Warp& warp, Mask lanes, Clock& into) const {
  for (const Knowledge& group : warp.history.knowledge) {
    if ((group.lanes & lanes) != 0) into.join(group.clock);
  }
  stamp(warp, lanes, into.edit(warp.block->cluster->number, size_), 0);
  ++warp.history.now;
}

void Ordering::release_set_up(const Warp& warp, Clock& into) const {
  const std::int64_t cluster = warp.block->cluster->number;
  std::vector<Time>& times = into.edit(cluster, size_);
  for (const Knowledge& group : warp.history.knowledge) {
    for (std::size_t actor = 0; actor < set_up_actors_; ++actor)
      times[actor] |= group.clock.at(cluster, actor);
  }
}

void Ordering::acquire(Warp& warp, Mask lanes, const Clock& from) {
  if (!from.empty()) update(warp, lanes, [&](Knowledge& group) { group.clock.join(from); });
}

void Ordering::adopt(Warp& warp, const Clock& from) {
  warp.history.knowledge = {{warp.present, from}};
}

void Ordering::fence_proxy(Warp& warp, Mask lanes, Plane plane) const {
  // A lane's fence covers its own writes. Lanes that share a clock are taken to fence together.
  update(warp, lanes, [&](Knowledge& group) {
    group.clock.edit_all([&](std::vector<Time>& times) {
      std::copy_n(times.begin(), actors_,
                  times.begin() + static_cast<std::ptrdiff_t>(offset(plane)));
    });
    stamp(warp, group.lanes, group.clock.edit(warp.block->cluster->number, size_), offset(plane));
  });
  ++warp.history.now;
}

const Clock& Ordering::clock_of(const Warp& warp, unsigned lane) {
  const auto holds_lane = [&](const Knowledge& group) { return (group.lanes >> lane & 1U) != 0; };
  return std::ranges::find_if(warp.history.knowledge, holds_lane)->clock;
}

bool Ordering::precedes(const Event& event, Mask lanes, const Clock& clock, Plane plane) const {
  if (plane != Plane::ordinary && offset(plane) == 0) return false;
  const Time* times = clock.of(event.cluster);
  const auto heard = [&, first = offset(plane)](std::size_t actor) {
    return (times != nullptr ? times[first + actor] : 0) >= event.time;
  };
  if (event.completer) return heard(*event.completer);
  for (Mask rest = lanes; rest != 0; rest &= rest - 1) {
    const bool from_lane =
        heard(thread(event.rank, event.warp, static_cast<unsigned>(std::countr_zero(rest))));
    if (from_lane == event.collective) return from_lane;
  }
  return !event.collective;
}

bool Ordering::precedes(const Event& event, Mask lanes, const Warp& warp, unsigned lane) const {
  if (event.time == Event::in_flight) return false;
  if (!event.completer && warp.executed(event)) {
    if (event.collective && (lanes >> lane & 1U) != 0) return true;
    lanes &= ~(Mask{1} << lane);
  }
  return precedes(event, lanes, clock_of(warp, lane));
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
