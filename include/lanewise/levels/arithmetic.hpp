#pragma once

// The element-by-element functions of the block and tensor levels. They are the scalar language's,
// except that exp, exp2 and rsqrt trade their last bits for speed.

#include <lanewise/dsl/math.hpp>
#include <lanewise/dsl/random.hpp>
#include <lanewise/dsl/tile.hpp>

#include <cstdint>
#include <functional>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail {

// clang-format off
enum class Elementwise : std::uint8_t {
  add, subtract, multiply, divide, remainder, bit_and, bit_or, bit_xor, shift_left, shift_right,
  less, less_equal, greater, greater_equal, equal, not_equal, min, max, pow,
  negate, logical_not, bit_not, abs, sqrt, rsqrt, floor, ceil, rint, exp, exp2, log, log2, sin, cos,
  tanh, erf, sigmoid, silu, gelu, relu,
  where, fma, fast_divide, random_bits, random_uniform,
};
// clang-format on

using ScalarFunction = std::function<Value(const std::vector<Operand>&)>;

/// Gives the classes derived from it operators and functions, which take `Any` and give `Result`.
template <class Result, class Any>
class Arithmetic {  // NOLINT(bugprone-crtp-constructor-accessibility): Result need not derive.
  static Result of(Elementwise function, const std::vector<Any>& operands) {
    return apply_elementwise(function, operands);
  }

  // clang-format off
  friend Result operator+(const Any& a, const Any& b) { return of(Elementwise::add, {a, b}); }
  friend Result operator-(const Any& a, const Any& b) { return of(Elementwise::subtract, {a, b}); }
  friend Result operator*(const Any& a, const Any& b) { return of(Elementwise::multiply, {a, b}); }
  friend Result operator/(const Any& a, const Any& b) { return of(Elementwise::divide, {a, b}); }
  friend Result operator%(const Any& a, const Any& b) { return of(Elementwise::remainder, {a, b}); }
  friend Result operator&(const Any& a, const Any& b) { return of(Elementwise::bit_and, {a, b}); }
  friend Result operator|(const Any& a, const Any& b) { return of(Elementwise::bit_or, {a, b}); }
  friend Result operator^(const Any& a, const Any& b) { return of(Elementwise::bit_xor, {a, b}); }
  friend Result operator<<(const Any& a, const Any& b) { return of(Elementwise::shift_left, {a, b}); }
  friend Result operator>>(const Any& a, const Any& b) { return of(Elementwise::shift_right, {a, b}); }
  friend Result operator<(const Any& a, const Any& b) { return of(Elementwise::less, {a, b}); }
  friend Result operator<=(const Any& a, const Any& b) { return of(Elementwise::less_equal, {a, b}); }
  friend Result operator>(const Any& a, const Any& b) { return of(Elementwise::greater, {a, b}); }
  friend Result operator>=(const Any& a, const Any& b) { return of(Elementwise::greater_equal, {a, b}); }
  friend Result operator==(const Any& a, const Any& b) { return of(Elementwise::equal, {a, b}); }
  friend Result operator!=(const Any& a, const Any& b) { return of(Elementwise::not_equal, {a, b}); }
  friend Result operator-(const Any& a) { return of(Elementwise::negate, {a}); }
  friend Result operator!(const Any& a) { return of(Elementwise::logical_not, {a}); }
  friend Result operator~(const Any& a) { return of(Elementwise::bit_not, {a}); }
  friend Result min(const Any& a, const Any& b) { return of(Elementwise::min, {a, b}); }
  friend Result max(const Any& a, const Any& b) { return of(Elementwise::max, {a, b}); }
  friend Result pow(const Any& a, const Any& b) { return of(Elementwise::pow, {a, b}); }
  friend Result abs(const Any& a) { return of(Elementwise::abs, {a}); }
  friend Result sqrt(const Any& a) { return of(Elementwise::sqrt, {a}); }
  friend Result rsqrt(const Any& a) { return of(Elementwise::rsqrt, {a}); }
  friend Result floor(const Any& a) { return of(Elementwise::floor, {a}); }
  friend Result ceil(const Any& a) { return of(Elementwise::ceil, {a}); }
  friend Result rint(const Any& a) { return of(Elementwise::rint, {a}); }
  friend Result exp(const Any& a) { return of(Elementwise::exp, {a}); }
  friend Result exp2(const Any& a) { return of(Elementwise::exp2, {a}); }
  friend Result log(const Any& a) { return of(Elementwise::log, {a}); }
  friend Result log2(const Any& a) { return of(Elementwise::log2, {a}); }
  friend Result sin(const Any& a) { return of(Elementwise::sin, {a}); }
  friend Result cos(const Any& a) { return of(Elementwise::cos, {a}); }
  friend Result tanh(const Any& a) { return of(Elementwise::tanh, {a}); }
  friend Result erf(const Any& a) { return of(Elementwise::erf, {a}); }
  friend Result sigmoid(const Any& a) { return of(Elementwise::sigmoid, {a}); }
  friend Result silu(const Any& a) { return of(Elementwise::silu, {a}); }
  friend Result gelu(const Any& a) { return of(Elementwise::gelu, {a}); }
  /// Keeps NaN, which `max(a, 0)` does not.
  friend Result relu(const Any& a) { return of(Elementwise::relu, {a}); }
  friend Result where(const Any& condition, const Any& a, const Any& b) { return of(Elementwise::where, {condition, a, b}); }
  friend Result fma(const Any& a, const Any& b, const Any& c) { return of(Elementwise::fma, {a, b, c}); }
  friend Result random_bits(const Any& seed, const Any& index) { return of(Elementwise::random_bits, {seed, index}); }
  friend Result random_uniform(const Any& seed, const Any& index) { return of(Elementwise::random_uniform, {seed, index}); }
  // clang-format on

  /// `map(function, a, b...)`: any scalar code, for each element of operands that broadcast.
  template <class Function, class... Rest>
  friend Result map(const Function& function, const Any& first, const Rest&... rest) {
    return map_elements(spread_operands<1 + sizeof...(Rest)>(function),
                        std::vector<Any>{first, Any(rest, first.site())...});
  }

 public:
  template <class Never = void>
  explicit operator bool() const {
    return unknown_while_tracing<Never>();
  }
};

}  // namespace lanewise::inline LANEWISE_ABI::detail
