// Compares each access with the earlier ones to the same bytes.

#include "sim/check/checks.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::detail::sim::check {
namespace {

using Record = Cell::Record;

/// Unordered readers pile up; beyond this many for the same bytes, the oldest is forgotten.
constexpr std::size_t most_shared_readers = 64;
constexpr std::size_t most_global_readers = 8;

bool is_atomic(AccessMode mode) {
  return mode == AccessMode::atomic_read || mode == AccessMode::atomic_write;
}
bool is_write(AccessMode mode) {
  return mode == AccessMode::write || mode == AccessMode::atomic_write;
}

bool uses_async_proxy(const ir::Op& op) {
  const ir::Family family = ir::row(op.opcode).family;
  return family == ir::Family::tma || family == ir::Family::wgmma ||
         family == ir::Family::tcgen05 || family == ir::Family::launch_control;
}

/// A store of half a byte is atomics with PTX's default scope.
Scope scope_of_atomic(const ir::Op& op) {
  return op.opcode == ir::Opcode::store_nibble ? Scope::device : op.attribute<Scope>(3);
}

/// Whether each of two atomics has the other within its scope.
bool are_mutually_atomic(const Event& a, const Event& b) {
  const Scope scope = std::min(scope_of_atomic(*a.op), scope_of_atomic(*b.op));
  return scope >= Scope::device ||
         (a.cluster == b.cluster && (scope == Scope::cluster || a.rank == b.rank));
}

class Comparison {
 public:
  Comparison(const Step& step, const Record& current, ir::Space space, Bits address)
      : step_(step),
        ordering_(step.machine().ordering),
        current_(current),
        lane_(static_cast<unsigned>(std::countr_zero(current.lanes))),
        space_(space),
        address_(address) {}

  void add_to(Cell& cell) const {
    std::size_t kept = 0;
    bool merged = false;
    for (Record& earlier : cell.records) {
      if ((earlier.bytes & current_.bytes) == 0) continue;
      if (conflicts(earlier)) require_order(earlier);
      if (earlier.event == current_.event && earlier.bytes == current_.bytes &&
          earlier.mode == current_.mode) {
        earlier.lanes |= current_.lanes;
        merged = true;
      } else if (supersedes(earlier)) {
        earlier.bytes &= static_cast<std::uint16_t>(~current_.bytes);
      } else {
        ++kept;
      }
    }
    if (kept > (space_ == ir::Space::global ? most_global_readers : most_shared_readers))
      forget_oldest(cell);
    std::erase_if(cell.records, [](const Record& record) { return record.bytes == 0; });
    if (!merged) cell.records.push_back(current_);
  }

  [[nodiscard]] std::string place() const { return step_.place_name(space_, address_); }

 private:
  [[nodiscard]] bool conflicts(const Record& earlier) const {
    if (!is_write(earlier.mode) && !is_write(current_.mode)) return false;
    return !is_atomic(earlier.mode) || !is_atomic(current_.mode) ||
           !are_mutually_atomic(*earlier.event, *current_.event);
  }

  /// Whether anything that races with `earlier` would race with the current access too.
  [[nodiscard]] bool supersedes(const Record& earlier) const {
    if (current_.mode == AccessMode::write) return true;
    if (earlier.mode != current_.mode || !step_.warp().executed(*earlier.event)) return false;
    // An ordinary read still needs its proxy fence.
    if (uses_async_proxy(*current_.event->op) && !uses_async_proxy(*earlier.event->op))
      return false;
    // A warp's products complete in order.
    if (earlier.event->collective && current_.event->collective) return true;
    return ordering_.precedes(*earlier.event, earlier.lanes, step_.warp(), lane_);
  }

  void forget_oldest(Cell& cell) const {
    const auto oldest = std::ranges::find_if(cell.records, [&](const Record& record) {
      return record.mode == current_.mode && (record.bytes & current_.bytes) != 0;
    });
    if (oldest != cell.records.end()) oldest->bytes &= static_cast<std::uint16_t>(~current_.bytes);
  }

  void require_order(const Record& earlier) const {
    const Event& event = *earlier.event;
    const bool needs_fence = (is_write(earlier.mode) || space_ != ir::Space::global) &&
                             uses_async_proxy(step_.op()) && !uses_async_proxy(*event.op);
    const Plane plane = fenced_plane(space_);
    for (const WarpHistory::Knowledge& group : step_.warp().history.knowledge) {
      const Mask lanes = group.lanes & current_.lanes;
      if (lanes == 0) continue;
      const auto lane = static_cast<unsigned>(std::countr_zero(lanes));
      if (!ordering_.precedes(event, earlier.lanes, step_.warp(), lane)) report_race(earlier);
      if (needs_fence && !ordering_.precedes(event, earlier.lanes, group.clock, plane)) {
        step_.fault(lane_, "missing proxy fence: this asynchronous access to ", place(),
                    is_write(earlier.mode) ? " may not see\n  " : " may overtake\n  ",
                    describe(event, earlier.lanes), ";\n  call ",
                    plane == Plane::fenced_shared ? "fence_async_shared()" : "fence_async_global()",
                    is_write(earlier.mode) ? " in the writing" : " in the reading",
                    " threads, before they synchronise");
      }
    }
  }

  [[noreturn]] void report_race(const Record& earlier) const {
    const auto verb = [](AccessMode mode) { return is_write(mode) ? "write" : "read"; };
    const bool in_flight = earlier.event->time == Event::in_flight ||
                           ir::row(earlier.event->op->opcode).family == ir::Family::tcgen05;
    const bool narrow_scope = is_atomic(earlier.mode) && is_atomic(current_.mode);
    step_.fault(lane_, "race on ", place(), ": this ", verb(current_.mode),
                " is not ordered after the ", verb(earlier.mode), " in\n  ",
                describe(*earlier.event, earlier.lanes),
                in_flight ? ",\n  which may still be in flight" : "",
                narrow_scope ? ";\n  the scope of these atomics does not cover both threads"
                             : hint_at_relaxed_atomic(*earlier.event));
  }

  /// The usual way for blocks to get this wrong.
  [[nodiscard]] std::string hint_at_relaxed_atomic(const Event& earlier) const {
    std::string hint;
    if (space_ != ir::Space::global || earlier.block == step_.block().index) return hint;
    ir::for_each_op(step_.module().body, [&](const ir::Op& op) {
      if (!hint.empty() || op.opcode != Opcode::atomic ||
          op.attribute<ir::Space>(0) != ir::Space::global ||
          op.attribute<MemoryOrder>(2) != MemoryOrder::relaxed)
        return;
      hint = text(
          ";\n  if the relaxed atomic at ", op.location,
          " is meant to order them, make it MemoryOrder::acq_rel, with a block::sync() on each "
          "side.\n  A fence() orders only through an atomic of the same thread, so it would have "
          "to "
          "come after the barrier");
    });
    return hint;
  }

  const Step& step_;
  const Ordering& ordering_;
  const Record& current_;
  unsigned lane_;
  ir::Space space_;
  Bits address_;
};

}  // namespace

EventPtr begin(const Step& step, bool asynchronous) {
  if (!step.is_checked()) return nullptr;
  return std::make_shared<Event>(
      Event{.op = &step.op(),
            .block = step.block().index,
            .cluster = step.cluster().number,
            .rank = step.block().rank,
            .warp = step.warp().index,
            .time = asynchronous ? Event::in_flight : step.warp().history.now,
            .collective = ir::row(step.op().opcode).family == ir::Family::wgmma ||
                          step.op().opcode == Opcode::mbarrier_wait});
}

void complete_by_wait(const EventPtr& event, const Warp& warp) {
  // What is left when a warp exits still happens, but nobody has waited for it.
  if (event && !warp.strands.empty()) event->time = warp.history.now;
}

void complete_on(const EventPtr& event, const Step& step, const MBarrier& barrier) {
  if (!event) return;
  event->completer = step.machine().ordering.phases(barrier.owner->rank, barrier.history.ordinal);
  event->time = static_cast<Time>(barrier.phase + 1);
}

std::byte* access(const Step& step, const EventPtr& event, unsigned lane, AccessMode mode,
                  ir::Space space, Bits address, std::size_t bytes) {
  // Only the last chunk of a TMA row is not a power of two, and it starts aligned.
  const std::size_t alignment = std::bit_ceil(bytes);
  const bool is_global = space == ir::Space::global;
  const SharedPlace place =
      is_global ? SharedPlace{} : step.shared(lane, space, address, bytes, alignment);
  std::byte* data = is_global ? step.global(lane, address, bytes, alignment) : place.data();
  if (step.machine().advisor) step.machine().advisor->note(step, lane, space, address, bytes);
  if (!event) return data;
  // A profiler's stores, which carry a text, go to memory that no other kernel has.
  if (is_global && step.module().starts_early && !step.warp().waited_for_previous &&
      step.op().text.empty() &&
      (step.op().opcode != ir::Opcode::tma_load || !step.op().attribute<bool>(2))) {
    step.fault(lane, "this access to ", step.place_name(space, address),
               " can race with the previous kernel; call grid::wait_for_previous() before it");
  }

  Cell& cell = is_global ? step.machine().history.cells.at(address)
                         : place.block->history.cells.at(place.offset);
  const Record current{.event = event,
                       .lanes = event->collective ? step.lanes() : Mask{1} << lane,
                       .bytes = static_cast<std::uint16_t>(((1U << bytes) - 1) << (address % 16)),
                       .mode = mode};
  const Comparison comparison(step, current, space, address);
  if (!is_global && place.block != &step.block()) visit(step, event, lane, *place.block);
  comparison.add_to(cell);
  const bool overwrites =
      mode == AccessMode::write || (mode == AccessMode::atomic_write && step.out_count() == 0);
  if (!is_global && !overwrites && (cell.written & current.bytes) != current.bytes) {
    step.fault(lane, "read of uninitialised ", comparison.place(), ": nothing has written it yet");
  }
  cell.written |= current.bytes;
  return data;
}

std::string describe(const Event& event, Mask lanes) {
  const std::string who = event.collective
                              ? text("warp ", event.warp)
                              : text("thread ", event.warp * warp_size +
                                                    static_cast<unsigned>(std::countr_zero(lanes)));
  return text(event.op->location, ": '", ir::row(event.op->opcode).name, "' by ", who, " of ",
              block_name(event.block));
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim::check
