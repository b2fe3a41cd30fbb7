// Compares each use of tensor memory with the earlier ones. Between warps, an asynchronous use
// needs its wait or commit, a fence, a synchronisation, and another fence.

#include "sim/check/checks.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::detail::sim::check {
namespace {

bool is_product(const Event& event) {
  return ir::row(event.op->opcode).family == ir::Family::tcgen05;
}

/// Allocations and releases are not.
bool is_asynchronous(const Event& event) {
  return event.op->opcode != Opcode::tmem_allocate && event.op->opcode != Opcode::tmem_free;
}

class CellComparison {
 public:
  CellComparison(const Step& step, const TensorUsePtr& use, AccessMode mode, const TensorArea& area)
      : step_(step), ordering_(step.machine().ordering), use_(use), mode_(mode), area_(area) {}

  void add_to(TensorCell& cell, Bits column) {
    column_ = column;
    if (mode_ != AccessMode::write && !is_asynchronous(*cell.write->event)) {
      step_.fault(step_.first_lane(), "read of uninitialised ", place(),
                  ": nothing has written it yet",
                  mode_ == AccessMode::read ? "" : "; the first product must not accumulate");
    }
    if (cell.write) require_order(*cell.write, true);
    if (mode_ == AccessMode::read) {
      // A warp's reads of one kind end in order.
      std::erase_if(cell.reads, [&](const TensorUsePtr& read) {
        return step_.warp().executed(*read->event) &&
               is_product(*read->event) == is_product(*use_->event);
      });
      cell.reads.push_back(use_);
      return;
    }
    for (const TensorUsePtr& read : cell.reads) require_order(*read, false);
    cell.reads.clear();
    // Keeps the last one alive, so that its address stays its own.
    ordered_write_ = std::exchange(cell.write, use_);
  }

 private:
  [[nodiscard]] std::string place() const {
    return text("tensor memory at column ", column_ - area_.block->tensor_memory.first_column,
                area_.block == &step_.block() ? "" : " in " + block_name(area_.block->index));
  }

  /// The pairs of one thread's products that the tensor cores take in order.
  [[nodiscard]] bool is_pipelined(const TensorUse& earlier, bool wrote) const {
    return is_product(*earlier.event) && is_product(*use_->event) &&
           step_.warp().executed(*earlier.event) &&
           (!wrote || earlier.event->op->opcode == Opcode::tcgen05_copy ||
            (mode_ != AccessMode::read && earlier.sums == use_->sums));
  }

  void require_order(const TensorUse& earlier, bool wrote) {
    if (wrote && &earlier == ordered_write_.get()) return;
    const Event& event = *earlier.event;
    if (is_pipelined(earlier, wrote)) return;
    if (!is_product(event) && step_.warp().executed(event)) {
      if (event.time == Event::in_flight) report_race(earlier, wrote);
      return;
    }
    for (const WarpHistory::Knowledge& group : step_.warp().history.knowledge) {
      const Mask lanes = group.lanes & step_.lanes();
      if (lanes == 0) continue;
      if (!ordering_.precedes(event, ~Mask{0}, group.clock)) report_race(earlier, wrote);
      if (is_asynchronous(event) && is_asynchronous(*use_->event))
        require_fences(earlier, group.clock, static_cast<unsigned>(std::countr_zero(lanes)));
    }
  }

  void require_fences(const TensorUse& earlier, const Clock& known, unsigned lane) const {
    // A commit is a fence too.
    Event fenced = *earlier.event;
    if (!is_product(fenced))
      fenced.time = earlier.unfenced_lanes == 0 ? earlier.fenced : Event::in_flight;
    const auto missing = [&](const char* remedy) {
      step_.fault(lane, "missing tensor-memory fence: this use of ", place(), " may overtake\n  ",
                  describe(*earlier.event, 1), ";\n  call ", remedy);
    };
    if (!ordering_.precedes(fenced, ~Mask{0}, known))
      missing("tmem::fence_before_sync() there, between its wait and the synchronisation");
    const auto& at_fence = step_.warp().history.known_at_fence.at(lane);
    if (!at_fence || !ordering_.precedes(fenced, ~Mask{0}, *at_fence))
      missing("tmem::fence_after_sync() here, after the synchronisation");
  }

  [[noreturn]] void report_race(const TensorUse& earlier, bool wrote) const {
    const Event& event = *earlier.event;
    const char* remedy = "";
    if (is_product(event))
      remedy = ";\n  wait on a barrier that a later tcgen05::commit arrives on";
    if (event.time == Event::in_flight)
      remedy = wrote ? ";\n  call tmem::wait_stores() after it"
                     : ";\n  call tmem::wait_loads() after it";
    step_.fault(step_.first_lane(), "race on ", place(), ": this ",
                !is_asynchronous(*use_->event) ? "release"
                : mode_ == AccessMode::read    ? "read"
                                               : "write",
                " is not ordered after the ", wrote ? "write" : "read", " in\n  ",
                describe(event, 1), remedy);
  }

  const Step& step_;
  const Ordering& ordering_;
  const TensorUsePtr& use_;
  AccessMode mode_;
  const TensorArea& area_;
  Bits column_ = 0;
  /// Neighbouring cells mostly have the same last write, which needs checking only once.
  TensorUsePtr ordered_write_;
};

}  // namespace

TensorUsePtr begin_tensor_use(const Step& step, bool asynchronous) {
  if (!step.is_checked()) return nullptr;
  return std::make_shared<TensorUse>(TensorUse{.event = begin(step, asynchronous)});
}

TensorUsePtr begin_product(const Step& step, std::uint64_t sums) {
  TensorUsePtr use = begin_tensor_use(step, true);
  if (!use) return nullptr;
  use->sums = sums;
  use->event->collective = true;
  use->event->completer = step.machine().ordering.products(step.block().rank, step.warp().index);
  use->event->time = step.warp().tensor_products.issued() + 1;
  return use;
}

void tensor_access(const Step& step, const TensorUsePtr& use, AccessMode mode,
                   const TensorArea& area) {
  const TensorMemory& memory = area.block->tensor_memory;
  if (memory.allocation == nullptr) {
    step.fault(step.first_lane(), "this uses the tensor memory of ", block_name(area.block->index),
               ", which has none allocated");
  }
  if (area.column < memory.first_column ||
      area.column + area.columns > memory.first_column + memory.columns) {
    step.fault(step.first_lane(), "an access to ", area.columns,
               " columns of tensor memory is out of bounds: it is at column ",
               static_cast<std::int64_t>(area.column - memory.first_column), " of ",
               memory.columns);
  }
  if (!use) return;
  std::vector<TensorCell>& cells = area.block->history.tensor_cells;
  cells.resize(TensorMemory::rows / TensorCell::rows * TensorMemory::most_columns);
  CellComparison comparison(step, use, mode, area);
  for (Bits row = area.row; row < area.row + area.rows; row += TensorCell::rows) {
    for (Bits column = area.column; column < area.column + area.columns; ++column)
      comparison.add_to(cells[row / TensorCell::rows * TensorMemory::most_columns + column],
                        column);
  }
}

void tensor_use_completes(const TensorUsePtr& use, Warp& warp) {
  if (!use) return;
  complete_by_wait(use->event, warp);
  // Those that later uses have replaced are held by nothing else.
  std::erase_if(warp.history.unfenced,
                [](const TensorUsePtr& old) { return old.use_count() == 1; });
  use->unfenced_lanes = warp.present;
  warp.history.unfenced.push_back(use);
}

void tensor_fence(const Step& step) {
  if (!step.is_checked()) return;
  WarpHistory& history = step.warp().history;
  if (!step.op().attribute<bool>(0)) {
    std::erase_if(history.unfenced, [&](const TensorUsePtr& use) {
      use->fenced = std::min(use->fenced, history.now);
      return (use->unfenced_lanes &= ~step.lanes()) == 0;
    });
    return;
  }
  for (const WarpHistory::Knowledge& group : history.knowledge) {
    const auto known = std::make_shared<const Clock>(group.clock);
    step.for_each_lane([&](unsigned lane) {
      if ((group.lanes >> lane & 1U) != 0) history.known_at_fence.at(lane) = known;
    });
  }
}

Clock commit_snapshot(const Step& step, unsigned lane, Time products) {
  Clock clock = snapshot(step, lane);
  const Ordering& ordering = step.machine().ordering;
  if (step.is_checked()) {
    ordering.set(clock, step.cluster().number,
                 ordering.products(step.block().rank, step.warp().index), products);
  }
  return clock;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim::check
