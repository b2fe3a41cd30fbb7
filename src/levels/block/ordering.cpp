#include "levels/block/ordering.hpp"

#include "levels/block/addresses.hpp"

#include <array>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

using ir::Opcode;

struct Touched {
  Storages read = 0;
  Storages written = 0;
  Storages atomic = 0;

  void add(const Touched& other) {
    read |= other.read;
    written |= other.written;
    atomic |= other.atomic;
  }
  [[nodiscard]] bool conflicts(const Touched& other) const {
    return ((written & (other.read | other.written | other.atomic)) |
            (read & (other.written | other.atomic)) | (atomic & (other.written | other.read))) != 0;
  }
};

/// Who made an access.
enum class By : std::uint8_t {
  step,
  /// At an address that is the same for all threads.
  scalar,
  threads,
  /// Threads that may be waiting for others of their block, and would deadlock behind a barrier.
  waiters,
};

class Accesses {
 public:
  void add(By by, const Touched& touched) { made_.at(static_cast<std::size_t>(by)).add(touched); }
  void add(const Accesses& other) {
    for (const By by : all) add(by, other[by]);
  }
  [[nodiscard]] bool conflicts(const Accesses& other) const {
    for (const By first : all) {
      for (const By second : all) {
        if (are_ordered(first, second) && (*this)[first].conflicts(other[second])) return true;
      }
    }
    return false;
  }

 private:
  static constexpr std::array all{By::step, By::scalar, By::threads, By::waiters};

  static bool are_ordered(By a, By b) {
    if (a == By::step || b == By::step) return true;
    return a != By::waiters && b != By::waiters && (a == By::scalar || b == By::scalar);
  }
  const Touched& operator[](By by) const { return made_.at(static_cast<std::size_t>(by)); }

  std::array<Touched, all.size()> made_{};
};

class Orderer {
 public:
  Orderer(const ir::Region& body, const std::vector<TensorFacts>& tensors,
          const std::set<ir::ValueId>& items, const ir::Op& barrier)
      : addresses_(body, tensors), divergence_(body, items), barrier_(barrier) {}

  /// `open` is what no barrier has closed yet. Returns what is open where the region can be left.
  Accesses order(ir::Region& region, Accesses open) {
    Accesses at_exits;
    // The open step's own accesses.
    std::optional<Accesses> own;
    ir::Region ordered;
    ordered.reserve(region.size());
    for (ir::Op& op : region) {
      if (op.opcode == Opcode::mark) {
        if (own) open.add(*own);
        own = own ? std::nullopt : std::optional(Accesses());
        continue;
      }
      if (!op.regions.empty() && !own && !divergence_.splits(op)) {
        open = order_within(op, open);
      } else {
        Accesses made;
        collect(op, own.has_value(), !own && waits(op), made);
        const bool conflicts = open.conflicts(made);
        if (conflicts) ordered.emplace_back(barrier_).location = op.location;
        if (conflicts || is_barrier(op)) {
          open = {};
          if (own) own = Accesses();
        }
        (own ? *own : open).add(made);
      }
      if (op.opcode == Opcode::exit_unless) at_exits.add(open);
      ordered.push_back(std::move(op));
    }
    region = std::move(ordered);
    at_exits.add(open);
    return at_exits;
  }

 private:
  Accesses order_within(ir::Op& op, Accesses open) {
    // What one pass of a loop does comes before the next.
    if (op.opcode == Opcode::loop) collect(op, false, false, open);
    Accesses after;
    for (ir::Region& nested : op.regions) after.add(order(nested, open));
    return after;
  }

  [[nodiscard]] bool is_barrier(const ir::Op& op) const {
    return op.opcode == barrier_.opcode && op.attribute(0) == barrier_.attribute(0);
  }

  /// At a barrier, or in a loop that may poll.
  static bool waits(const ir::Op& op) {
    const ir::Family family = ir::row(op.opcode).family;
    if (family == ir::Family::barrier || family == ir::Family::mbarrier) return true;
    if (op.text == detail::lock_free_loop) return false;
    std::set<ir::ValueId> answers;
    if (op.opcode == Opcode::loop && uses_an_answer(op.regions[0], answers)) return true;
    return std::ranges::any_of(
        op.regions, [](const ir::Region& nested) { return std::ranges::any_of(nested, waits); });
  }

  /// Only an atomic or inline PTX can see what another thread does meanwhile.
  static bool uses_an_answer(const ir::Region& region, std::set<ir::ValueId>& answers) {
    for (const ir::Op& op : region) {
      if (op.text == detail::lock_free_loop) continue;
      const bool takes =
          std::ranges::any_of(op.operands, [&](auto id) { return answers.contains(id); });
      const bool only_passes_on = op.opcode == Opcode::variable || op.opcode == Opcode::read ||
                                  op.opcode == Opcode::bitcast;
      if (takes && !only_passes_on) return true;
      if (takes || op.opcode == Opcode::atomic || op.opcode == Opcode::inline_ptx)
        answers.insert(op.results.begin(), op.results.end());
      for (const ir::Region& nested : op.regions) {
        if (uses_an_answer(nested, answers)) return true;
      }
    }
    return false;
  }

  void collect(const ir::Op& op, bool in_step, bool may_wait, Accesses& into) const {
    for (const ir::Region& nested : op.regions) {
      bool marked = false;
      for (const ir::Op& inner : nested) {
        marked = marked != (inner.opcode == Opcode::mark);
        collect(inner, in_step || marked, may_wait, into);
      }
    }
    const Touched touched = touched_by(op);
    if ((touched.read | touched.written | touched.atomic) == 0) return;
    const bool is_scalar = op.opcode != Opcode::inline_ptx && !divergence_.differs(op.operands[0]);
    into.add(in_step     ? By::step
             : may_wait  ? By::waiters
             : is_scalar ? By::scalar
                         : By::threads,
             touched);
  }

  [[nodiscard]] Touched touched_by(const ir::Op& op) const {
    if (op.opcode == Opcode::load || op.opcode == Opcode::copy_async)
      return {.read = addresses_.of(op)};
    if (op.opcode == Opcode::atomic || op.opcode == Opcode::reduce) {
      // An addition and a maximum give another answer in another order.
      const auto operation = op.attribute<ir::AtomicOperation>(1);
      if (operation == ir::AtomicOperation::add || operation == ir::AtomicOperation::load)
        return {.atomic = addresses_.of(op)};
      return {.written = addresses_.of(op)};
    }
    const bool may_write = op.opcode == Opcode::store || op.opcode == Opcode::store_nibble ||
                           op.opcode == Opcode::inline_ptx;
    return {.written = may_write ? addresses_.of(op) : 0};
  }

  Addresses addresses_;
  Divergence divergence_;
  const ir::Op& barrier_;
};

}  // namespace

void as_one_step(const std::function<void()>& emit) {
  detail::emit(Opcode::mark, {}, {0});
  emit();
  detail::emit(Opcode::mark, {}, {1});
}

void order_accesses(const std::vector<TensorFacts>& tensors, const std::set<ir::ValueId>& items,
                    const ir::Op& barrier) {
  ir::Region& body = detail::at().current_ops();
  Orderer(body, tensors, items, barrier).order(body, {});
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
