#include "lower/invariant_factors.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

using ir::Opcode;
using Values = std::set<ir::ValueId>;

constexpr std::size_t registers_of_a = 4;

/// Those that come from a load or a product in the loop, so that no compiler can hoist them.
Values made_in(const ir::Region& loop) {
  Values made;
  const auto follow = [&](const ir::Op& op) {
    const bool uses = std::ranges::any_of(op.operands, [&](auto x) { return made.contains(x); });
    const ir::OpRow& row = ir::row(op.opcode);
    if (uses || (row.effect != ir::Effect::pure && row.family != ir::Family::control))
      made.insert(op.results.begin(), op.results.end());
    if (uses && op.opcode == Opcode::write) made.insert(op.operands[0]);
    // The last operands of a product are its sums, and no value among the rest can be an A.
    if (op.opcode == Opcode::wgmma_shared || op.opcode == Opcode::wgmma_registers)
      made.insert(op.operands.begin() + registers_of_a, op.operands.end());
  };
  for (std::size_t known = SIZE_MAX; std::exchange(known, made.size()) != made.size();)
    ir::for_each_op(loop, follow);
  return made;
}

bool has_factor_in_registers(const ir::Region& region) {
  bool found = false;
  ir::for_each_op(region,
                  [&](const ir::Op& op) { found = found || op.opcode == Opcode::wgmma_registers; });
  return found;
}

/// Rewrites the products of one loop, but not of the loops within it.
class LoopRewriter {
 public:
  LoopRewriter(ir::Module& module, const ir::Region& loop) : module_(module), made_(made_in(loop)) {
    ir::for_each_op(loop, [&](const ir::Op& op) {
      for (const ir::ValueId result : op.results)
        inside_[result] =
            ir::row(op.opcode).effect == ir::Effect::pure ? std::optional(op) : std::nullopt;
    });
  }

  void rewrite(ir::Region& region) {
    Values invariant;
    for (ir::Op& op : region) {
      for (std::size_t arm = 0; op.opcode == Opcode::branch && arm < op.regions.size(); ++arm)
        rewrite(op.regions[arm]);
      for (std::size_t i = 0; op.opcode == Opcode::wgmma_registers && i < registers_of_a; ++i) {
        if (!made_.contains(op.operands[i])) invariant.insert(op.operands[i]);
      }
    }
    // Each word of A is a variable that is declared just before its product.
    for (ir::Op& op : std::exchange(region, {})) {
      if (op.opcode == Opcode::variable && invariant.contains(op.results[0]))
        op.operands[0] = renewed(op, region);
      region.push_back(std::move(op));
    }
  }

  /// What must run before the loop.
  ir::Region prologue;

 private:
  ir::ValueId append(ir::Region& region, ir::Op op, DType type = u32) {
    op.results = {static_cast<ir::ValueId>(module_.values.size())};
    module_.values.push_back(
        {type, op.opcode == Opcode::variable ? ir::ValueKind::variable : ir::ValueKind::result});
    return region.emplace_back(std::move(op)).results[0];
  }

  /// An equal value before the loop, if pure ops can make one there.
  std::optional<ir::ValueId> hoisted(ir::ValueId value) {
    const auto found = inside_.find(value);
    if (found == inside_.end()) return value;
    if (const auto known = hoisted_.find(value); known != hoisted_.end()) return known->second;
    if (!found->second || found->second->results.size() != 1) return std::nullopt;
    ir::Op op = *found->second;
    for (ir::ValueId& operand : op.operands) {
      const std::optional<ir::ValueId> before = hoisted(operand);
      if (!before) return hoisted_[value] = std::nullopt;
      operand = *before;
    }
    return hoisted_[value] = append(prologue, std::move(op), module_.type(value));
  }

  /// In place where that can be, since a copy would take as many registers again.
  ir::ValueId renewed(const ir::Op& word, ir::Region& region) {
    const auto op = [&](Opcode opcode, std::vector<ir::ValueId> operands) {
      return ir::Op{.opcode = opcode, .operands = std::move(operands), .location = word.location};
    };
    const auto moved = [&](ir::ValueId from) {
      ir::Op move = op(Opcode::inline_ptx, {from});
      move.attributes = {0};
      move.text = "prmt.b32 %0, %1, 0, 0x3210;";
      return append(region, std::move(move));
    };
    const std::optional<ir::ValueId> first = hoisted(word.operands[0]);
    if (!first) return moved(word.operands[0]);
    const ir::ValueId carried = append(prologue, op(Opcode::variable, {*first}));
    const ir::ValueId next = moved(append(region, op(Opcode::read, {carried})));
    region.push_back(op(Opcode::write, {carried, next}));
    return next;
  }

  ir::Module& module_;
  Values made_;
  /// Each value of the loop, with its op if that is pure.
  std::map<ir::ValueId, std::optional<ir::Op>> inside_;
  std::map<ir::ValueId, std::optional<ir::ValueId>> hoisted_;
};

void renew_factors(ir::Module& module, ir::Region& region) {
  if (!has_factor_in_registers(region)) return;
  for (ir::Op& op : std::exchange(region, {})) {
    if (op.opcode == Opcode::loop && has_factor_in_registers(op.regions[0])) {
      LoopRewriter rewriter(module, op.regions[0]);
      rewriter.rewrite(op.regions[0]);
      region.insert(region.end(), rewriter.prologue.begin(), rewriter.prologue.end());
    }
    for (ir::Region& inner : op.regions) renew_factors(module, inner);
    region.push_back(std::move(op));
  }
}

}  // namespace

ir::Module with_invariant_factors_renewed(ir::Module module) {
  renew_factors(module, module.body);
  return module;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
