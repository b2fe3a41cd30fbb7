#pragma once

// Arithmetic on scalars. Operands must have one type. Nothing is fused or reordered, so every
// route gives the same bits; narrower floats are computed in f32 and rounded back.

#include <lanewise/dsl/value.hpp>

#include <bit>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

inline constexpr float infinity = std::numeric_limits<float>::infinity();

namespace detail {

inline std::vector<Value> same_type(std::initializer_list<Operand> operands) {
  const Operand* leader = operands.begin();
  for (const Operand& operand : operands) {
    if (leader->is_host_number() && (!operand.is_host_number() || is_float(operand.dtype()))) {
      leader = &operand;
    }
  }
  std::vector<Value> values;
  for (const Operand& operand : operands) values.push_back(operand.value(leader->dtype()));
  return values;
}

/// Applies a math op to operands of one type, which the op's row must allow.
inline Value arithmetic(Opcode opcode, std::initializer_list<Operand> operands) {
  const std::vector<Value> values = same_type(operands);
  const DType type = values[0].dtype();
  const ir::OpRow& row = ir::row(opcode);
  const char rule = row.types[0];
  const bool allowed =
      is_float(type) ? rule == 'N' || rule == 'f' : rule == 'L' || (rule != 'f' && type != boolean);
  if (!allowed) trace_error("'", row.name, "' is not defined for ", type, "; convert with .to()");
  if ((opcode == Opcode::div || opcode == Opcode::rem) && is_integer(type) &&
      known(values[1]) == 0) {
    trace_error("integer division by zero");
  }
  const bool compares = row.types.ends_with("boolean");
  if (!is_narrow_float(type) && !is_nibble(type))
    return pure(opcode, compares ? boolean : type, values);
  const DType wide = is_float(type) ? f32 : i32;
  std::vector<Value> widened;
  widened.reserve(values.size());
  for (const Value& value : values) widened.push_back(value.to(wide));
  if (opcode == Opcode::shl || opcode == Opcode::shr)
    widened[1] = pure(Opcode::bit_and, i32, {widened[1], constant(i32, bit_width(type) - 1)});
  return compares ? pure(opcode, boolean, widened) : pure(opcode, wide, widened).to(type);
}

template <class T>
concept Assignable = std::same_as<T, Value> || std::same_as<T, Var>;

}  // namespace detail

// clang-format off
inline Value operator+(const Operand& a, const Operand& b) { return detail::arithmetic(detail::Opcode::add, {a, b}); }
inline Value operator-(const Operand& a, const Operand& b) { return detail::arithmetic(detail::Opcode::sub, {a, b}); }
inline Value operator*(const Operand& a, const Operand& b) { return detail::arithmetic(detail::Opcode::mul, {a, b}); }
/// Integer division and remainder follow C++. Other integer arithmetic wraps.
inline Value operator/(const Operand& a, const Operand& b) { return detail::arithmetic(detail::Opcode::div, {a, b}); }
inline Value operator%(const Operand& a, const Operand& b) { return detail::arithmetic(detail::Opcode::rem, {a, b}); }
inline Value operator&(const Operand& a, const Operand& b) { return detail::arithmetic(detail::Opcode::bit_and, {a, b}); }
inline Value operator|(const Operand& a, const Operand& b) { return detail::arithmetic(detail::Opcode::bit_or, {a, b}); }
inline Value operator^(const Operand& a, const Operand& b) { return detail::arithmetic(detail::Opcode::bit_xor, {a, b}); }
/// A shift count is taken modulo the width.
inline Value operator<<(const Operand& a, const Operand& b) { return detail::arithmetic(detail::Opcode::shl, {a, b}); }
inline Value operator>>(const Operand& a, const Operand& b) { return detail::arithmetic(detail::Opcode::shr, {a, b}); }
inline Value operator<(const Operand& a, const Operand& b) { return detail::arithmetic(detail::Opcode::lt, {a, b}); }
inline Value operator<=(const Operand& a, const Operand& b) { return detail::arithmetic(detail::Opcode::le, {a, b}); }
inline Value operator>(const Operand& a, const Operand& b) { return b < a; }
inline Value operator>=(const Operand& a, const Operand& b) { return b <= a; }
template <detail::Assignable T> Value operator!(const T& a) { return Operand(a).value(boolean) ^ true; }

/// A NaN operand is ignored.
inline Value min(const Operand& a, const Operand& b) { return detail::arithmetic(detail::Opcode::min, {a, b}); }
inline Value max(const Operand& a, const Operand& b) { return detail::arithmetic(detail::Opcode::max, {a, b}); }
/// a * b + c, rounded once.
inline Value fma(const Operand& a, const Operand& b, const Operand& c) { return detail::arithmetic(detail::Opcode::fma, {a, b, c}); }
inline Value sqrt(const Operand& x) { return detail::arithmetic(detail::Opcode::sqrt, {x}); }
inline Value floor(const Operand& x) { return detail::arithmetic(detail::Opcode::floor, {x}); }
inline Value ceil(const Operand& x) { return detail::arithmetic(detail::Opcode::ceil, {x}); }
/// To the nearest integer, ties to even.
inline Value rint(const Operand& x) { return detail::arithmetic(detail::Opcode::round, {x}); }

// Precise functions: CUDA's math library, within a few units in the last place.
inline Value exp(const Operand& x) { return detail::arithmetic(detail::Opcode::exp, {x}); }
inline Value exp2(const Operand& x) { return detail::arithmetic(detail::Opcode::exp2, {x}); }
inline Value log(const Operand& x) { return detail::arithmetic(detail::Opcode::log, {x}); }
inline Value log2(const Operand& x) { return detail::arithmetic(detail::Opcode::log2, {x}); }
inline Value sin(const Operand& x) { return detail::arithmetic(detail::Opcode::sin, {x}); }
inline Value cos(const Operand& x) { return detail::arithmetic(detail::Opcode::cos, {x}); }
inline Value tanh(const Operand& x) { return detail::arithmetic(detail::Opcode::tanh, {x}); }
inline Value erf(const Operand& x) { return detail::arithmetic(detail::Opcode::erf, {x}); }
inline Value pow(const Operand& x, const Operand& y) { return detail::arithmetic(detail::Opcode::pow, {x, y}); }

/// One hardware instruction each. All but tanh treat subnormals as zero.
namespace fast {
inline Value exp2(const Operand& x) { return detail::arithmetic(detail::Opcode::fast_exp2, {x}); }
inline Value log2(const Operand& x) { return detail::arithmetic(detail::Opcode::fast_log2, {x}); }
inline Value rcp(const Operand& x) { return detail::arithmetic(detail::Opcode::fast_rcp, {x}); }
inline Value rsqrt(const Operand& x) { return detail::arithmetic(detail::Opcode::fast_rsqrt, {x}); }
inline Value tanh(const Operand& x) { return detail::arithmetic(detail::Opcode::fast_tanh, {x}); }
inline Value sin(const Operand& x) { return detail::arithmetic(detail::Opcode::fast_sin, {x}); }
inline Value cos(const Operand& x) { return detail::arithmetic(detail::Opcode::fast_cos, {x}); }
}  // namespace fast

template <detail::Assignable T> T& operator+=(T& a, const Operand& b) { return a = a + b; }
template <detail::Assignable T> T& operator-=(T& a, const Operand& b) { return a = a - b; }
template <detail::Assignable T> T& operator*=(T& a, const Operand& b) { return a = a * b; }
template <detail::Assignable T> T& operator/=(T& a, const Operand& b) { return a = a / b; }
template <detail::Assignable T> T& operator%=(T& a, const Operand& b) { return a = a % b; }
template <detail::Assignable T> T& operator&=(T& a, const Operand& b) { return a = a & b; }
template <detail::Assignable T> T& operator|=(T& a, const Operand& b) { return a = a | b; }
template <detail::Assignable T> T& operator^=(T& a, const Operand& b) { return a = a ^ b; }
template <detail::Assignable T> T& operator<<=(T& a, const Operand& b) { return a = a << b; }
template <detail::Assignable T> T& operator>>=(T& a, const Operand& b) { return a = a >> b; }
// clang-format on

inline Value operator!=(const Operand& a, const Operand& b) {
  const bool logical = a.dtype() == boolean && b.dtype() == boolean;
  return detail::arithmetic(logical ? detail::Opcode::bit_xor : detail::Opcode::ne, {a, b});
}

inline Value operator==(const Operand& a, const Operand& b) {
  if (a.dtype() == boolean && b.dtype() == boolean) return !(a != b);
  return detail::arithmetic(detail::Opcode::eq, {a, b});
}

inline Value operator-(const Operand& x) {
  return is_float(x.dtype()) ? detail::arithmetic(detail::Opcode::neg, {x}) : 0 - x;
}

inline Value operator~(const Operand& x) {
  const Value value = x.value();
  return value ^ constant(i32, -1).to(value.dtype());
}

/// `a` in the threads where the condition holds, `b` in the others. Both are computed.
inline Value where(const Operand& condition, const Operand& a, const Operand& b) {
  const std::vector<Value> choices = detail::same_type({a, b});
  return detail::pure(detail::Opcode::select, choices[0].dtype(),
                      {condition.value(boolean), choices[0], choices[1]});
}

inline Value abs(const Operand& x) {
  return is_float(x.dtype()) ? detail::arithmetic(detail::Opcode::abs, {x}) : where(x < 0, -x, x);
}

/// a * b + c, rounded once, for each of the two f16s or bf16s that these u32s hold.
inline Value fma_halves(DType type, const Operand& a, const Operand& b, const Operand& c) {
  detail::at(a.site());
  if (!is_half(type)) detail::trace_error("fma_halves takes f16 or bf16, not ", type);
  return detail::pure(detail::Opcode::fma_halves, u32, {a.value(u32), b.value(u32), c.value(u32)},
                      type);
}

/// The number of set bits of a u32, as an i32.
inline Value popcount(const Operand& x) {
  return detail::pure(detail::Opcode::popcount, i32, {x.value(u32)});
}

/// The quotient rounded towards positive infinity, for operands of either sign.
inline Value ceil_div(const Operand& a, const Operand& b) {
  const std::vector<Value> values = detail::same_type({a, b});
  const Value remainder = values[0] % values[1];
  const Value rounds_up = (remainder != 0) & ((remainder < 0) == (values[1] < 0));
  return values[0] / values[1] + rounds_up.to(remainder.dtype());
}

/// An integer that the caller knows to be a multiple of `power_of_two`, marked so that copies can
/// use wider accesses. If it is not one, it is rounded down to one.
inline Value assume_multiple(const Operand& x, std::int64_t power_of_two) {
  const Value value = x.value();
  if (power_of_two < 1 || !std::has_single_bit(static_cast<std::uint64_t>(power_of_two))) {
    detail::trace_error("assume_multiple needs a power of two, not ", power_of_two);
  }
  return value & ~constant(value.dtype(), power_of_two - 1);
}

}  // namespace lanewise::inline LANEWISE_ABI
