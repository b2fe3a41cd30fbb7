#pragma once

// Which values of a traced body could differ from thread to thread, or from block to block.

#include <lanewise/ir/module.hpp>

#include <set>

namespace lanewise::inline LANEWISE_ABI::levels {

namespace ir = detail::ir;

/// Whether every thread that gives it the same operands gets the same results, and it does no more.
bool is_uniform(const ir::Op& op);

class Divergence {
 public:
  /// `items` come from values that differ, but are the same in all.
  Divergence(const ir::Region& body, const std::set<ir::ValueId>& items,
             bool (*is_alike)(const ir::Op&) = is_uniform);

  [[nodiscard]] bool differs(ir::ValueId value) const { return differs_[value]; }
  /// Whether some threads could take this branch or loop without the others.
  [[nodiscard]] bool splits(const ir::Op& op) const { return splitting_.contains(&op); }
  /// Whether all reach this mark together, with the same operands.
  [[nodiscard]] bool agrees_at(const ir::Op& mark) const {
    return !differing_marks_.contains(&mark);
  }

  /// Scalar code in a block kernel runs in every thread. Refuses a store or an atomic that they
  /// would all repeat.
  void refuse_repeated_writes() const;

 private:
  void walk(const ir::Region& region, const ir::Op* around, bool diverged);
  void note(ir::ValueId value);

  const std::set<ir::ValueId>& items_;
  bool (*is_alike_)(const ir::Op&);
  std::vector<bool> differs_;
  std::set<const ir::Op*> differing_marks_;
  std::set<const ir::Op*> splitting_;
  /// Branches and loops that hold a step, which takes the whole block.
  std::set<const ir::Op*> whole_;
  const ir::Op* repeated_ = nullptr;
  bool changed_ = false;
};

}  // namespace lanewise::inline LANEWISE_ABI::levels
