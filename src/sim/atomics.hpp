#pragma once

#include <lanewise/ir/attributes.hpp>
#include <lanewise/ir/evaluate.hpp>

#include <cstddef>
#include <cstring>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

/// What an atomic that takes one operand leaves in memory.
inline ir::Bits updated(ir::AtomicOperation operation, DType type, ir::Space space, ir::Bits old,
                        ir::Bits operand) {
  using ir::Opcode;
  const auto combined = [&](Opcode opcode, ir::Bits a, ir::Bits b) {
    if (!is_half(type)) return ir::evaluate(opcode, type, type, 0, {a, b, 0}).value_or(0);
    const auto wide = [&](ir::Bits bits) { return ir::float_bits(f32, ir::as_float(type, bits)); };
    const ir::Bits result = ir::evaluate(opcode, f32, f32, 0, {wide(a), wide(b), 0}).value_or(0);
    return ir::float_bits(type, ir::as_float(f32, result));
  };
  // In global memory, an atomic addition of f32 flushes subnormals.
  const auto flushed = [&](ir::Bits bits) {
    const bool flushes = type == f32 && space == ir::Space::global && (bits & 0x7f800000U) == 0;
    return flushes ? bits & 0x80000000U : bits;
  };
  using enum ir::AtomicOperation;
  // clang-format off
  switch (operation) {
    case load:    return old;
    case add:     return flushed(combined(Opcode::add, flushed(old), flushed(operand)));
    case min:     return combined(Opcode::min, old, operand);
    case max:     return combined(Opcode::max, old, operand);
    case bit_and: return combined(Opcode::bit_and, old, operand);
    case bit_or:  return combined(Opcode::bit_or, old, operand);
    case bit_xor: return combined(Opcode::bit_xor, old, operand);
    default:      return operand;
  }
  // clang-format on
}

inline void update_global(ir::AtomicOperation operation, DType type, std::byte* element,
                          ir::Bits operand) {
  const auto size = static_cast<std::size_t>(byte_width(type));
  ir::Bits bits = 0;
  std::memcpy(&bits, element, size);
  bits = updated(operation, type, ir::Space::global, bits, operand);
  std::memcpy(element, &bits, size);
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
