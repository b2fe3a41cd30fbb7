#include "levels/scalar_functions.hpp"

#include <lanewise/dsl/derivative.hpp>
#include <lanewise/dsl/random.hpp>
#include <lanewise/kit/normal_integral.hpp>

#include <numbers>

#include <numeric>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

using ScalarOperands = std::vector<Operand>;
using std::numbers::log2e;

/// For a function of several steps, which a 16-bit type would round one by one.
ScalarFunction in_f32(const char* name, Value (*function)(const Value&)) {
  return [=](const ScalarOperands& x) {
    const DType type = x[0].dtype();
    if (!is_float(type))
      detail::trace_error("'", name, "' is not defined for ", type, "; convert with .to()");
    return function(x[0].value().to(f32)).to(type);
  };
}

/// `result` is a / b, by steps that work on its bits.
Value as_quotient(const Value& result, const ValueTuple& both) {
  return with_derivative(result, both, [&] {
    const Value reciprocal = fast::rcp(both[1]);
    return ValueTuple{reciprocal, -result * reciprocal};
  });
}

/// Correctly rounded, by the steps of the GPU's own division. But it has no branch, and elements
/// with one divisor share most of them. Only a quotient under 2^-100 can be off in its last place.
Value quotient(const Operand& a, const Operand& b) {
  const std::vector<Value> both = detail::same_type({a, b});
  const DType type = both[0].dtype();
  if (!is_float(type)) return both[0] / both[1];
  // The signed power of two that takes the divisor into (0.5, 1], or as near as a normal one can.
  const Value bits = both[1].to(f32).bitcast(i32);
  const Value exponent = min(max((bits & INT32_MAX) - 1, 0) & (255 << 23), 252 << 23);
  const Value scale = (((253 << 23) - exponent) | (bits & INT32_MIN)).bitcast(f32);
  const Value divisor = both[1].to(f32) * scale;
  const Value dividend = both[0].to(f32) * scale;
  const Value rough = fast::rcp(divisor);
  // This is NaN where a zero or an infinity has already made the rough one exact.
  const Value refined = fma(rough, fma(-divisor, rough, 1), rough);
  const Value reciprocal = where(refined >= 0, refined, rough);
  // Its factors are kept finite, so the remainder is infinite or NaN only if the dividend is.
  constexpr float largest = std::numeric_limits<float>::max();
  const Value estimate = max(min(dividend * reciprocal, largest), -largest);
  const Value remainder = -fma(min(divisor, largest), estimate, -dividend);
  return as_quotient(fma(remainder, reciprocal, estimate).to(type), both);
}

Value rough_quotient(const Operand& a, const Operand& b) {
  const std::vector<Value> both = detail::same_type({a, b});
  const DType type = both[0].dtype();
  if (!is_float(type)) detail::trace_error("fast::div is not defined for ", type, "; use /");
  const Value divisor = both[1].to(f32);
  // Keeps the divisor and its reciprocal normal.
  const Value scale =
      where(abs(divisor) > 0x1p126, 0.25, where(abs(divisor) < 0x1p-126, 0x1p24, 1));
  return as_quotient((both[0].to(f32) * scale * fast::rcp(divisor * scale)).to(type), both);
}

Value exponential(const Value& x) {
  const Value y = fast::exp2(x * log2e);
  return with_derivative(y, {x}, [&] { return ValueTuple{y}; });
}

Value sigmoid(const Value& x) {
  const Value y = fast::rcp(1 + fast::exp2(x * -log2e));
  return with_derivative(y, {x}, [&] { return ValueTuple{fma(-y, y, y)}; });
}

/// Its slope at 0 is 0, as in PyTorch.
Value relu(const Operand& x) {
  const Value y = where(x < 0, 0, x);
  return is_float(y.dtype()) ? with_derivative(y, {x.value()}, [&] { return ValueTuple{y > 0}; })
                             : y;
}

Value gelu(const Value& x) { return x * kit::normal_integral(x); }

ScalarFunction of(Value (*function)(const Operand&)) {
  return [=](const ScalarOperands& x) { return function(x[0]); };
}
ScalarFunction of(Value (*function)(const Operand&, const Operand&)) {
  return [=](const ScalarOperands& x) { return function(x[0], x[1]); };
}
ScalarFunction of(Value (*function)(const Operand&, const Operand&, const Operand&)) {
  return [=](const ScalarOperands& x) { return function(x[0], x[1], x[2]); };
}

}  // namespace

ScalarFunction scalar_function(detail::Elementwise function) {
  using E = detail::Elementwise;
  // clang-format off
  switch (function) {
    case E::add:           return of(operator+);
    case E::subtract:      return [](const ScalarOperands& x) { return x[0] - x[1]; };
    case E::multiply:      return of(operator*);
    case E::divide:        return of(quotient);
    case E::remainder:     return of(operator%);
    case E::bit_and:       return of(operator&);
    case E::bit_or:        return of(operator|);
    case E::bit_xor:       return of(operator^);
    case E::shift_left:    return of(operator<<);
    case E::shift_right:   return of(operator>>);
    case E::less:          return of(operator<);
    case E::less_equal:    return of(operator<=);
    case E::greater:       return of(operator>);
    case E::greater_equal: return of(operator>=);
    case E::equal:         return of(operator==);
    case E::not_equal:     return of(operator!=);
    case E::min:           return of(min);
    case E::max:           return of(max);
    case E::pow:           return of(pow);
    case E::negate:        return [](const ScalarOperands& x) { return -x[0]; };
    case E::logical_not:   return [](const ScalarOperands& x) { return !x[0].value(); };
    case E::bit_not:       return of(operator~);
    case E::abs:           return of(abs);
    case E::sqrt:          return of(sqrt);
    case E::rsqrt:         return of(fast::rsqrt);
    case E::floor:         return of(floor);
    case E::ceil:          return of(ceil);
    case E::rint:          return of(rint);
    case E::exp:           return in_f32("exp", exponential);
    case E::exp2:          return of(fast::exp2);
    case E::log:           return of(log);
    case E::log2:          return of(log2);
    case E::sin:           return of(sin);
    case E::cos:           return of(cos);
    case E::tanh:          return of(tanh);
    case E::erf:           return of(erf);
    case E::sigmoid:       return in_f32("sigmoid", sigmoid);
    case E::silu:          return in_f32("silu", [](const Value& x) { return x * sigmoid(x); });
    case E::gelu:          return in_f32("gelu", gelu);
    case E::relu:          return of(relu);
    case E::where:         return of(where);
    case E::fma:           return of(fma);
    case E::fast_divide:   return of(rough_quotient);
    case E::random_bits:   return of(random_bits);
    case E::random_uniform: return of(random_uniform);
  }
  // clang-format on
  detail::fail(ErrorKind::internal, "there is no element-by-element function ", int(function));
}

Tile for_each_element(const ScalarFunction& function, const std::vector<TileOperand>& operands) {
  std::vector<const TileOperand*> pointers;
  pointers.reserve(operands.size());
  for (const TileOperand& operand : operands) pointers.push_back(&operand);
  return detail::elementwise(pointers, function);
}

DType type_to_sum(DType type) { return is_float(type) ? f32 : bit_width(type) < 32 ? i32 : type; }

Combine combine_of(Reduction reduction) {
  if (reduction == Reduction::sum) return combine::sum;
  return [is_max = reduction == Reduction::max](const Value& a, const Value& b) {
    if (a.dtype() == boolean) return is_max ? a | b : a & b;
    return is_max ? max(a, b) : min(a, b);
  };
}

Value plus_product(const Value& total, const Value& term) {
  const auto factors = detail::at().factors_of(detail::Access::id(term));
  if (!factors || term.dtype() != f32) return total + term;
  return fma(detail::Access::wrap((*factors)[0]), detail::Access::wrap((*factors)[1]), total);
}

Value sum_of_products(std::span<const Value> terms) {
  constexpr std::size_t longest_chain = 8;
  if (terms.size() > longest_chain) {
    const Value first_half = sum_of_products(terms.first(terms.size() / 2));
    return first_half + sum_of_products(terms.subspan(terms.size() / 2));
  }
  return std::accumulate(terms.begin() + 1, terms.end(), terms[0], plus_product);
}

Value identity_of(Reduction reduction, DType type) {
  if (reduction == Reduction::sum) return constant(type, 0);
  const bool is_max = reduction == Reduction::max;
  if (is_float(type) && detail::type_row(type).format.specials == detail::Specials::none)
    return constant(type, is_max ? -infinity : infinity);
  // Not an infinity, which would win over a line of NaN.
  if (is_float(type)) return constant(type, std::numeric_limits<float>::quiet_NaN());
  if (type == boolean) return constant(type, !is_max);
  const Value least =
      is_signed_integer(type) ? constant(type, 1) << (bit_width(type) - 1) : constant(type, 0);
  return is_max ? least : ~least;
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
