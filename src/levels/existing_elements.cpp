#include "levels/existing_elements.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

bool is_harmless(const detail::ir::Op& op) {
  using detail::Opcode;
  const detail::ir::Module& module = detail::at().module;
  if (op.opcode == Opcode::div || op.opcode == Opcode::rem) {
    const detail::ir::ValueInfo& divisor = module.values[op.operands[1]];
    return is_float(divisor.type) || (module.is_constant(op.operands[1]) &&
                                      detail::ir::as_integer(divisor.type, divisor.bits) != -1);
  }
  const detail::ir::OpRow& row = detail::ir::row(op.opcode);
  return row.effect == detail::ir::Effect::pure || op.opcode == Opcode::undefined ||
         (row.family == detail::ir::Family::control && op.opcode != Opcode::loop);
}

/// Whether what `probe` traces needs guarding. Code that takes a whole warp cannot be guarded.
bool needs_guard(const std::function<void()>& probe) {
  detail::at().open_region();
  probe();
  bool harms = false;
  bool is_collective = false;
  detail::ir::for_each_op(detail::at().close_region(), [&](const detail::ir::Op& op) {
    harms = harms || !is_harmless(op);
    is_collective = is_collective || detail::ir::row(op.opcode).group != detail::ir::Group::thread;
  });
  return harms && !is_collective;
}

/// The type of the result, if the function needs guarding.
std::optional<DType> type_if_guarded(const ScalarFunction& function,
                                     const std::vector<Operand>& operands) {
  DType type{};
  const bool is_guarded = needs_guard([&] {
    std::vector<Operand> unknown;
    unknown.reserve(operands.size());
    for (const Operand& x : operands)
      unknown.push_back(x.is_host_number() ? x : Operand(unknown_value(x.dtype())));
    type = function(unknown).dtype();
  });
  return is_guarded ? std::optional(type) : std::nullopt;
}

Value guarded(const ScalarFunction& function, const std::vector<Operand>& operands,
              const Value& exists, DType type) {
  if (const auto known = detail::known(exists))
    return *known != 0 ? function(operands) : constant(type, 0);
  Var result(type, 0);
  when(exists, [&] { result = function(operands); });
  return result;
}

}  // namespace

Tile for_each_existing(const ScalarFunction& function, std::vector<TileOperand> operands,
                       const TileLayout& layout, const std::function<Tile()>& exists) {
  std::vector<Operand> first;
  first.reserve(operands.size());
  for (const TileOperand& operand : operands) first.push_back(operand.elements(layout)[0]);
  const std::optional<DType> type = type_if_guarded(function, first);
  if (!type) return for_each_element(function, operands);
  operands.emplace_back(exists());
  const auto each = [&](const std::vector<Operand>& x) {
    return guarded(function, {x.begin(), x.end() - 1}, x.back().value(), *type);
  };
  return for_each_element(each, operands);
}

Value if_existing(const ScalarFunction& function, const std::vector<Operand>& operands,
                  const Value& exists) {
  const std::optional<DType> type = type_if_guarded(function, operands);
  return type ? guarded(function, operands, exists, *type) : function(operands);
}

TupleCombine of_existing(const TupleCombine& combine) {
  return [checked = detail::keeping_types(combine)](const ValueTuple& first,
                                                    const ValueTuple& second) {
    const ValueTuple a(first.begin(), first.end() - 1);
    const ValueTuple b(second.begin(), second.end() - 1);
    const Value both = first.back() & second.back();
    const ValueTuple either = detail::chosen(first.back(), a, b);
    const bool is_guarded = needs_guard([&] {
      ValueTuple unknown;
      for (const Value& x : a) unknown.push_back(unknown_value(x.dtype()));
      checked(unknown, unknown);
    });
    ValueTuple result;
    if (is_guarded) {
      std::vector<Var> members(either.begin(), either.end());
      when(both, [&] {
        const ValueTuple combined = checked(a, b);
        for (std::size_t i = 0; i < members.size(); ++i) members[i] = combined[i];
      });
      for (const Var& member : members) result.emplace_back(member);
    } else {
      result = detail::chosen(both, checked(a, b), either);
    }
    result.push_back(first.back() | second.back());
    return result;
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
