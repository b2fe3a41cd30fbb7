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

/// The type of the result, if the function needs guarding. One that takes a whole warp cannot be.
std::optional<DType> type_if_guarded(const ScalarFunction& function,
                                     const std::vector<Operand>& operands) {
  detail::at().open_region();
  std::vector<Operand> unknown;
  unknown.reserve(operands.size());
  for (const Operand& x : operands)
    unknown.push_back(x.is_host_number() ? x : Operand(unknown_value(x.dtype())));
  const DType type = function(unknown).dtype();
  bool harms = false;
  bool is_collective = false;
  detail::ir::for_each_op(detail::at().close_region(), [&](const detail::ir::Op& op) {
    harms = harms || !is_harmless(op);
    is_collective = is_collective || detail::ir::row(op.opcode).group != detail::ir::Group::thread;
  });
  return harms && !is_collective ? std::optional(type) : std::nullopt;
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

}  // namespace lanewise::inline LANEWISE_ABI::levels
