#pragma once

// The meaning of the exact scalar ops. The constant folder and the simulator both call this, so
// they cannot disagree.

#include <lanewise/dtype.hpp>
#include <lanewise/ir/bits.hpp>
#include <lanewise/ir/op_table.hpp>

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::detail::ir {

/// Truncates and saturates. NaN gives 0, or the top bit alone in 64 bits, as the GPU does.
inline Bits float_to_integer(DType to, float value) {
  const int width = bit_width(to);
  if (std::isnan(value)) return width == 64 ? Bits{1} << 63 : 0;
  const int value_bits = is_signed_integer(to) ? width - 1 : width;
  const float limit = std::ldexp(1.0F, value_bits);
  if (value >= limit) return ~Bits{0} >> (64 - value_bits);
  if (!is_signed_integer(to)) return value <= 0 ? 0 : static_cast<Bits>(value);
  return truncated(to,
                   static_cast<Bits>(static_cast<std::int64_t>(value < -limit ? -limit : value)));
}

inline Bits converted(DType from, DType to, Bits bits) {
  if (is_float(from)) {
    const float value = as_float(from, bits);
    if (from == bf16 && to == f32) return bits << 16;
    return is_float(to) ? float_bits(to, value) : float_to_integer(to, value);
  }
  const std::int64_t value = as_integer(from, bits);
  if (!is_float(to)) return truncated(to, static_cast<Bits>(value));
  return float_bits(to, from == u64 ? static_cast<float>(bits) : static_cast<float>(value));
}

/// Rounded once.
inline Bits half_fma(DType type, Bits a, Bits b, Bits c) {
  const double product = double{as_float(type, a)} * as_float(type, b);
  const double addend = as_float(type, c);
  const double sum = product + addend;
  const auto rounded = static_cast<float>(sum);
  const double kept = sum - product;
  const double lost = (sum - rounded) + ((product - (sum - kept)) + (addend - kept));
  // Rounding to odd keeps the second rounding from meeting a tie that the first made.
  const bool is_even = (std::bit_cast<std::uint32_t>(rounded) & 1U) == 0;
  const bool moves = std::isfinite(rounded) && lost != 0 && is_even;
  return float_bits(type,
                    moves ? std::nextafter(rounded, lost > 0 ? INFINITY : -INFINITY) : rounded);
}

/// The GPU's min and max: a NaN operand is ignored, and -0 is below +0.
inline float float_extreme(bool greatest, float a, float b) {
  if (std::isnan(a)) return b;
  if (std::isnan(b)) return a;
  const bool a_is_less = a == b ? std::signbit(a) : a < b;
  return a_is_less == greatest ? b : a;
}

inline std::optional<Bits> evaluate_float(Opcode opcode, const std::array<Bits, 3>& operands) {
  const float a = as_float(f32, operands[0]);
  const float b = as_float(f32, operands[1]);
  const auto number = [](float value) { return float_bits(f32, value); };
  // clang-format off
  switch (opcode) {
    case Opcode::add:   return number(a + b);
    case Opcode::sub:   return number(a - b);
    case Opcode::mul:   return number(a * b);
    case Opcode::div:   return number(a / b);
    case Opcode::min:   return number(float_extreme(false, a, b));
    case Opcode::max:   return number(float_extreme(true, a, b));
    case Opcode::neg:   return number(-a);
    case Opcode::abs:   return number(std::fabs(a));
    case Opcode::fma:   return number(std::fma(a, b, as_float(f32, operands[2])));
    case Opcode::sqrt:  return number(std::sqrt(a));
    case Opcode::floor: return number(std::floor(a));
    case Opcode::ceil:  return number(std::ceil(a));
    case Opcode::round: return number(std::nearbyint(a));
    case Opcode::eq:    return a == b;
    case Opcode::ne:    return a != b;
    case Opcode::lt:    return a < b;
    case Opcode::le:    return a <= b;
    default:            return std::nullopt;
  }
  // clang-format on
}

inline std::optional<Bits> evaluate_division(Opcode opcode, DType type, Bits a, Bits b) {
  if (b == 0) return std::nullopt;
  if (!is_signed_integer(type)) return opcode == Opcode::div ? a / b : a % b;
  const std::int64_t x = as_integer(type, a);
  const std::int64_t y = as_integer(type, b);
  if (y == -1 && a == Bits{1} << (bit_width(type) - 1)) return std::nullopt;
  return truncated(type, static_cast<Bits>(opcode == Opcode::div ? x / y : x % y));
}

/// Arithmetic wraps, and a shift count is taken modulo the width.
inline std::optional<Bits> evaluate_integer(Opcode opcode, DType type, Bits a, Bits b) {
  const bool is_signed = is_signed_integer(type);
  const bool less = is_signed ? as_integer(type, a) < as_integer(type, b) : a < b;
  const Bits count = b & static_cast<Bits>(bit_width(type) - 1);
  // clang-format off
  switch (opcode) {
    case Opcode::add:      return truncated(type, a + b);
    case Opcode::sub:      return truncated(type, a - b);
    case Opcode::mul:      return truncated(type, a * b);
    case Opcode::div:
    case Opcode::rem:      return evaluate_division(opcode, type, a, b);
    case Opcode::min:      return less ? a : b;
    case Opcode::max:      return less ? b : a;
    case Opcode::bit_and:  return a & b;
    case Opcode::bit_or:   return a | b;
    case Opcode::bit_xor:  return a ^ b;
    case Opcode::shl:      return truncated(type, a << count);
    case Opcode::shr:      return is_signed ? truncated(type, static_cast<Bits>(as_integer(type, a) >> count)) : a >> count;
    case Opcode::popcount: return std::popcount(a);
    case Opcode::eq:       return a == b;
    case Opcode::ne:       return a != b;
    case Opcode::lt:       return less;
    case Opcode::le:       return less || a == b;
    default:               return std::nullopt;
  }
  // clang-format on
}

/// One op of the math family; `from` is its first operand's type. Empty for a division that C++
/// leaves undefined.
inline std::optional<Bits> evaluate(Opcode opcode, DType from, DType to, std::int64_t attribute,
                                    const std::array<Bits, 3>& operands) {
  const auto [a, b, c] = operands;
  switch (opcode) {
    case Opcode::select:
      return a != 0 ? b : c;
    case Opcode::convert:
      return converted(from, to, a);
    case Opcode::bitcast:
      return a;
    case Opcode::pack:
      return a | (b << bit_width(from));
    case Opcode::unpack:
      return truncated(to, a >> (bit_width(to) * attribute));
    case Opcode::convert_pack: {
      const auto type = static_cast<DType>(attribute);
      return converted(f32, type, a) | (converted(f32, type, b) << bit_width(type));
    }
    case Opcode::widen_pair: {
      const auto type = static_cast<DType>(attribute);
      return converted(type, f16, truncated(type, a)) |
             (converted(type, f16, a >> bit_width(type)) << 16);
    }
    case Opcode::and_or:
      return (a & b) | c;
    case Opcode::fma_halves: {
      const auto type = static_cast<DType>(attribute);
      return half_fma(type, a & 0xffffU, b & 0xffffU, c & 0xffffU) |
             (half_fma(type, a >> 16, b >> 16, c >> 16) << 16);
    }
    default:
      return from == f32 ? evaluate_float(opcode, operands) : evaluate_integer(opcode, from, a, b);
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::ir
