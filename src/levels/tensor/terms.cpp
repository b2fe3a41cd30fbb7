#include "levels/tensor/terms.hpp"

#include "levels/tensor/shapes.hpp"

#include <set>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

/// The values that `result` or an effect of these ops depends on.
std::set<detail::ir::ValueId> sources_of(const detail::ir::Region& ops,
                                         detail::ir::ValueId result) {
  namespace ir = detail::ir;
  std::set<ir::ValueId> used{result};
  for (std::size_t i = ops.size(); i-- > 0;) {
    const auto use = [&](const ir::Op& op) { used.insert(op.operands.begin(), op.operands.end()); };
    if (ir::row(ops[i].opcode).effect != ir::Effect::writes &&
        std::ranges::none_of(ops[i].results, [&](auto each) { return used.contains(each); }))
      continue;
    use(ops[i]);
    for (const ir::Region& nested : ops[i].regions) ir::for_each_op(nested, use);
  }
  return used;
}

}  // namespace

bool Term::varies_along(int axis) const { return extent_at(pattern, axis) != 1; }

Shape pattern_of(Shape shape) {
  for (std::int64_t& extent : shape) extent = extent == 1 ? 1 : 2;
  return shape;
}

Term number_term(double number, CallSite site) {
  return {tensor_of({.kind = NodeKind::number, .site = site, .number = Operand(number, site)})
              .to(f32, site),
          {1}};
}

Term positions_term(const Term& term, int axis, CallSite site) {
  Shape line(static_cast<std::size_t>(-axis), 1);
  line[0] = extent_at(term.pattern, axis);
  return {term.tensor.positions(axis, site), line, i32};
}

std::optional<Term> mapped(const ScalarFunction& function, const Terms& operands, CallSite site) {
  using detail::Access;
  detail::at(site).open_region();
  std::vector<Operand> probes;
  probes.reserve(operands.size());
  for (const Term& operand : operands)
    probes.push_back(node_of(operand.tensor)->number.value_or(unknown_value(operand.type)));
  const detail::ir::ValueId result = Access::id(function(probes));
  std::vector<std::optional<detail::ir::ValueId>> ids;
  ids.reserve(probes.size());
  for (const Operand& probe : probes)
    ids.push_back(probe.is_host_number() ? std::nullopt : std::optional(Access::id(probe.value())));
  const std::set<detail::ir::ValueId> used = sources_of(detail::at().close_region(), result);
  const detail::ir::ValueInfo info = detail::at().module.values[result];
  if (info.kind == detail::ir::ValueKind::constant && info.bits == 0) return std::nullopt;

  std::vector<TensorOperand> kept;
  // For each operand that is left out, its type.
  std::vector<std::optional<DType>> dropped;
  Shape pattern{1};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    if (ids[i] == result) return operands[i];
    const bool is_kept = !ids[i] || used.contains(*ids[i]);
    dropped.push_back(is_kept ? std::nullopt : std::optional(operands[i].type));
    if (!is_kept) continue;
    kept.emplace_back(operands[i].tensor, site);
    pattern = broadcast_shape(pattern, operands[i].pattern).value();
  }
  if (kept.empty()) kept.emplace_back(0, site);
  const auto of_kept = [function, dropped](const std::vector<Operand>& given) {
    std::vector<Operand> all;
    all.reserve(dropped.size());
    auto next = given.begin();
    for (const std::optional<DType>& type : dropped)
      all.push_back(type ? Operand(unknown_value(*type)) : *next++);
    return function(all);
  };
  return Term{map_elements(of_kept, kept), pattern, info.type};
}

std::optional<Term> pulled_back(
    const std::function<ValueTuple(const std::vector<Operand>&)>& function, Terms operands,
    std::size_t which, const Terms& result_gradients, CallSite site) {
  const auto count = std::ssize(operands);
  operands.insert(operands.end(), result_gradients.begin(), result_gradients.end());
  const auto share = [=](const std::vector<Operand>& given) {
    std::vector<Operand> x(given.begin(), given.begin() + count);
    ValueTuple seeds;
    for (const Operand& seed : std::span(given).subspan(x.size())) seeds.push_back(seed.value());
    const auto of_one = [&](const ValueTuple& watched) {
      x[which] = Operand(watched[0], site);
      return function(x);
    };
    return gradients(of_one, {x[which].value()}, seeds, site)[0];
  };
  return mapped(share, operands, site);
}

std::optional<Term> added(const std::optional<Term>& a, const std::optional<Term>& b,
                          CallSite site) {
  if (!a || !b) return a ? a : b;
  return Term{TensorOperand(a->tensor, site) + b->tensor,
              broadcast_shape(a->pattern, b->pattern).value()};
}

Term spread_like(Term term, const Term& like, CallSite site, bool needs_its_rank) {
  for (int axis = -1; -axis <= std::ssize(like.pattern); --axis) {
    if (!like.varies_along(axis) || term.varies_along(axis)) continue;
    const Term line = positions_term(like, axis, site);
    term = {map_elements([](const std::vector<Operand>& x) { return x[0].value(); },
                         std::vector<TensorOperand>{{term.tensor, site}, line.tensor}),
            broadcast_shape(term.pattern, line.pattern).value()};
  }
  if (!needs_its_rank || term.pattern.size() == like.pattern.size()) return term;
  return {tensor_of({NodeKind::reshape, site, {node_of(term.tensor), node_of(like.tensor)}}),
          like.pattern};
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
