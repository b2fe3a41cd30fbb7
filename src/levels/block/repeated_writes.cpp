#include "levels/block/repeated_writes.hpp"

#include <lanewise/dsl/tracer.hpp>

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

namespace ir = detail::ir;
using ir::Opcode;

/// Finds the values that could differ from thread to thread.
class Divergence {
 public:
  explicit Divergence(const std::set<ir::ValueId>& items) : items_(items) {}

  /// A write to global memory that nothing sets apart from the other threads', or null.
  const ir::Op* repeated_write(const ir::Region& body) {
    for (std::size_t known = SIZE_MAX; known != differing_.size();) {
      known = differing_.size();
      repeated_ = nullptr;
      walk(body, false);
    }
    return repeated_;
  }

 private:
  static bool is_global(const ir::Op& op) {
    return op.attribute<ir::Space>(0) == ir::Space::global;
  }

  static bool starts_a_difference(const ir::Op& op) {
    if (op.opcode == Opcode::special) return op.attribute<ir::Special>(0) == ir::Special::thread;
    if (op.opcode == Opcode::load) return !is_global(op);
    return op.opcode == Opcode::clock || ir::row(op.opcode).family >= ir::Family::memory;
  }

  void walk(const ir::Region& region, bool diverged) {
    for (const ir::Op& op : region) {
      const bool differs =
          std::ranges::any_of(op.operands, [&](ir::ValueId id) { return differing_.contains(id); });
      const bool writes = op.opcode == Opcode::store || op.opcode == Opcode::atomic;
      if (writes && is_global(op) && !differs && !diverged) repeated_ = &op;
      if (op.opcode == Opcode::write && (differs || diverged)) differing_.insert(op.operands[0]);
      diverged = diverged || (op.opcode == Opcode::exit_unless && differs);
      for (const ir::ValueId result : op.results) {
        if ((differs || starts_a_difference(op)) && !items_.contains(result))
          differing_.insert(result);
      }
      for (const ir::Region& nested : op.regions) walk(nested, diverged || differs);
    }
  }

  const std::set<ir::ValueId>& items_;
  std::set<ir::ValueId> differing_;
  const ir::Op* repeated_ = nullptr;
};

}  // namespace

void refuse_repeated_writes(const std::set<ir::ValueId>& items) {
  if (const ir::Op* write = Divergence(items).repeated_write(detail::at().current_ops())) {
    detail::fail(ErrorKind::trace, write->location,
                 ": every thread of the block would make this same write; to make it once, write "
                 "to a view of one element, "
                 "as in x.tile({1}, {i}), or put it under when(thread::index() == 0, ...)");
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
