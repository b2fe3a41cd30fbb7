#include "levels/block/divergence.hpp"

#include <lanewise/dsl/tracer.hpp>

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

using ir::Opcode;

bool is_global(const ir::Op& op) { return op.attribute<ir::Space>(0) == ir::Space::global; }

/// Returns whether the region holds a mark.
bool find_marked(const ir::Region& region, std::set<const ir::Op*>& marked) {
  bool found = false;
  for (const ir::Op& op : region) {
    for (const ir::Region& nested : op.regions) {
      if (find_marked(nested, marked)) marked.insert(&op);
    }
    found = found || (op.opcode == Opcode::mark && op.operands.empty()) ||
            (!op.regions.empty() && marked.contains(&op));
  }
  return found;
}

}  // namespace

bool is_uniform(const ir::Op& op) {
  using enum ir::Family;
  // With no default, so that a new family does not compile until it is placed.
  // clang-format off
  switch (ir::row(op.opcode).family) {
    case control: case math: case precise_math: case fast_math: case packed_math:
      return true;
    case index:
      if (op.opcode == Opcode::special) return op.attribute<ir::Special>(0) != ir::Special::thread;
      return op.opcode != Opcode::clock && op.opcode != Opcode::undefined;
    case memory:
      return op.opcode == Opcode::load && is_global(op);
    case warp: case barrier: case mbarrier: case tma: case mma: case wgmma: case tensor_memory:
    case tcgen05: case launch_control: case user:
      break;
  }
  // clang-format on
  return false;
}

Divergence::Divergence(const ir::Region& body, const std::set<ir::ValueId>& items,
                       bool (*is_alike)(const ir::Op&))
    : items_(items), is_alike_(is_alike), differs_(detail::at().module.values.size()) {
  find_marked(body, whole_);
  do {
    changed_ = false;
    repeated_ = nullptr;
    walk(body, nullptr, false);
  } while (changed_);
}

void Divergence::note(ir::ValueId value) {
  if (differs_[value] || items_.contains(value)) return;
  differs_[value] = changed_ = true;
}

void Divergence::walk(const ir::Region& region, const ir::Op* around, bool diverged) {
  for (const ir::Op& op : region) {
    const bool varies = std::ranges::any_of(op.operands, [&](auto id) { return differs_[id]; });
    const bool writes =
        op.opcode == Opcode::store || op.opcode == Opcode::atomic || op.opcode == Opcode::reduce;
    if (op.opcode == Opcode::mark && (varies || diverged)) differing_marks_.insert(&op);
    if (writes && is_global(op) && !varies && !diverged) repeated_ = &op;
    if (op.opcode == Opcode::write && (varies || diverged)) note(op.operands[0]);
    if (varies && (op.opcode == Opcode::branch || op.opcode == Opcode::exit_unless)) {
      const ir::Op* steered = op.opcode == Opcode::branch ? &op : around;
      if (!whole_.contains(steered)) changed_ = splitting_.insert(steered).second || changed_;
    }
    if (varies || !is_alike_(op)) {
      for (const ir::ValueId result : op.results) note(result);
    }
    for (const ir::Region& nested : op.regions) walk(nested, &op, diverged || splits(op));
  }
}

void Divergence::refuse_repeated_writes() const {
  if (repeated_ == nullptr) return;
  detail::fail(ErrorKind::trace, repeated_->location,
               ": every thread of the block would make this same write; to make it once, write to "
               "a view of one element, as in x.tile({1}, {i}), or put it under "
               "when(thread::index() == 0, ...)");
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
