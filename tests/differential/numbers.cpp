#include "differential/numbers.hpp"

#include "differential/functions.hpp"

#include <algorithm>
#include <numbers>

namespace lanewise::test::differential {
namespace {

using E = Elementwise;

double rounded(double x, DType type) {
  if (type == f32 || !std::isfinite(x) || x == 0) return static_cast<float>(x);
  // Through f32, as the language says.
  x = static_cast<float>(x);
  if (!std::isfinite(x) || x == 0) return x;
  const bool is_f16 = type == f16;
  const int unit = std::max(std::ilogb(x), is_f16 ? -14 : -126) - (is_f16 ? 10 : 7);
  x = std::ldexp(std::nearbyint(std::ldexp(x, -unit)), unit);
  return std::abs(x) >= (is_f16 ? 0x1p16 : 0x1p128) ? x * HUGE_VAL : x;
}

std::uint64_t bits_of(long double x) {
  return x < 0 ? static_cast<std::uint64_t>(static_cast<std::int64_t>(x))
               : static_cast<std::uint64_t>(x);
}

long double wrapped(std::uint64_t bits, DType type) {
  const int spare = 64 - bit_width(type);
  if (is_signed_integer(type)) return static_cast<std::int64_t>(bits << spare) >> spare;
  return bits << spare >> spare;
}

/// NaN is passed over, and -0 is under +0.
double extreme(bool greatest, double a, double b) {
  if (a == b) return std::signbit(a) == greatest ? b : a;
  return greatest ? std::fmax(a, b) : std::fmin(a, b);
}

double of_floats(Elementwise function, double a, double b, double c) {
  // clang-format off
  switch (function) {
    case E::add:           return a + b;
    case E::subtract:      return a - b;
    case E::multiply:      return a * b;
    case E::divide: case E::fast_divide: return a / b;
    case E::less:          return a < b;
    case E::less_equal:    return a <= b;
    case E::greater:       return a > b;
    case E::greater_equal: return a >= b;
    case E::equal:         return a == b;
    case E::not_equal:     return a != b;
    case E::min:           return extreme(false, a, b);
    case E::max:           return extreme(true, a, b);
    case E::pow:           return std::pow(a, b);
    case E::negate:        return -a;
    case E::abs:           return std::abs(a);
    case E::sqrt:          return std::sqrt(a);
    case E::rsqrt:         return 1 / std::sqrt(std::abs(a) < 0x1p-126 ? a * 0 : a);
    case E::floor:         return std::floor(a);
    case E::ceil:          return std::ceil(a);
    case E::rint:          return std::nearbyint(a);
    case E::exp:           return std::exp(a);
    case E::exp2:          return std::exp2(a);
    case E::log:           return std::log(a);
    case E::log2:          return std::log2(a);
    case E::sin:           return std::sin(a);
    case E::cos:           return std::cos(a);
    case E::tanh:          return std::tanh(a);
    case E::erf:           return std::erf(a);
    case E::sigmoid:       return 1 / (1 + std::exp(-a));
    case E::silu:          return a / (1 + std::exp(-a));
    case E::gelu:          return a * std::erfc(-a / std::numbers::sqrt2) / 2;
    case E::relu:          return a < 0 ? 0 : a;
    case E::fma:           return std::fma(static_cast<float>(a), static_cast<float>(b), static_cast<float>(c));
    case E::remainder: case E::bit_and: case E::bit_or: case E::bit_xor: case E::shift_left:
    case E::shift_right: case E::logical_not: case E::bit_not: case E::where:
    case E::random_bits: case E::random_uniform: break;
  }
  // clang-format on
  throw std::logic_error("that function takes no floats");
}

long double of_integers(Elementwise function, DType type, long double a, long double b) {
  const std::uint64_t x = bits_of(a);
  const std::uint64_t y = bits_of(b);
  const int count = static_cast<int>(y % static_cast<unsigned>(bit_width(type)));
  // clang-format off
  switch (function) {
    case E::add:           return wrapped(x + y, type);
    case E::subtract:      return wrapped(x - y, type);
    case E::multiply:      return wrapped(x * y, type);
    case E::divide:        return (a - std::fmod(a, b)) / b + 0;
    case E::remainder:     return std::fmod(a, b) + 0;
    case E::bit_and:       return wrapped(x & y, type);
    case E::bit_or:        return wrapped(x | y, type);
    case E::bit_xor:       return wrapped(x ^ y, type);
    case E::shift_left:    return wrapped(x << count, type);
    case E::shift_right:   return std::floor(std::ldexp(a, -count));
    case E::less:          return a < b;
    case E::less_equal:    return a <= b;
    case E::greater:       return a > b;
    case E::greater_equal: return a >= b;
    case E::equal:         return a == b;
    case E::not_equal:     return a != b;
    case E::min:           return std::min(a, b);
    case E::max:           return std::max(a, b);
    case E::negate:        return wrapped(-x, type);
    case E::logical_not: case E::bit_not: return wrapped(~x, type);
    case E::abs:           return wrapped(a < 0 ? -x : x, type);
    case E::relu:          return std::max(a, 0.0L);
    default:               throw std::logic_error("that function takes no integers");
  }
  // clang-format on
}

/// The least and the greatest that the device could hold.
std::array<double, 2> ends_of(const Number& x) {
  const auto value = static_cast<double>(x.value);
  if (x.is_exact()) return {value, value};
  return {value - x.error, value + x.error};
}

/// One number, or a range of finite ones.
Number spanning(double a, double b) {
  if ((a == b && std::signbit(a) == std::signbit(b)) || (std::isnan(a) && std::isnan(b)))
    return {a};
  if (!std::isfinite(a) || !std::isfinite(b)) return unknown;
  return {(a + b) / 2, std::max(std::abs(b - a) * 0.5000001, 1e-50)};
}

/// Whether the function could turn, jump or have a pole between the ends of its operands.
bool is_wild(Elementwise function, std::span<const Number> x) {
  const auto is_vague = [](const Number& each) { return each.error > std::abs(each.value) / 8; };
  if (function == E::equal || function == E::not_equal)
    return !(std::abs(x[0].value - x[1].value) > x[0].error + x[1].error);
  if (function == E::divide || function == E::fast_divide) return is_vague(x[1]);
  if (function == E::pow) return is_vague(x[0]) || (!x[1].is_exact() && !(x[0].value > 0));
  return (function == E::sin || function == E::cos || function == E::silu || function == E::gelu) &&
         x[0].error > 1e-4;
}

Number of_uncertain_floats(Elementwise function, DType type, std::span<const Number> x) {
  const Function& row = row_of(function);
  const bool is_exact = std::ranges::all_of(x, &Number::is_exact);
  if (!is_exact && is_wild(function, x)) return unknown;
  const auto at_corner = [&](unsigned corner) {
    const auto end = [&](std::size_t i) {
      return i < x.size() ? ends_of(x[i])[corner >> i & 1U] : 0;
    };
    return of_floats(function, end(0), end(1), end(2));
  };
  double least = at_corner(0);
  double most = least;
  for (unsigned corner = 1; !is_exact && corner < 1U << x.size(); ++corner) {
    const double y = at_corner(corner);
    if (std::isnan(y) != std::isnan(least)) return unknown;
    least = extreme(false, least, y);
    most = extreme(true, most, y);
  }
  if (row.compares) return least == most ? Number{least} : unknown;
  if (function == E::abs && x[0].error > std::abs(x[0].value)) least = 0;
  const double size = std::max(std::abs(least), std::abs(most));
  // Markstein's division is promised only so far down.
  const bool is_tiny_quotient = function == E::divide && size > 0 && size < 0x1p-100;
  const double slack = is_tiny_quotient ? size * 3e-7 + 3e-45 : size * row.relative + row.absolute;
  if (slack > 0 && std::isfinite(size)) {
    least -= slack;
    most += slack;
  }
  return spanning(rounded(least, type), rounded(most, type));
}

}  // namespace

bool Number::admits(long double actual) const {
  return error == HUGE_VAL || actual == value || (std::isnan(actual) && std::isnan(value)) ||
         std::abs(actual - value) <= error;
}

Number converted(const Number& x, DType from, DType to) {
  if (x.error == HUGE_VAL || from == to) return x;
  const auto [low, high] = ends_of(x);
  if (to == boolean) return x.is_exact() ? Number{x.value != 0 ? 1.0L : 0.0L} : unknown;
  if (!is_float(from))
    return {is_float(to) ? rounded(static_cast<float>(x.value), to)
                         : wrapped(bits_of(x.value), to)};
  if (is_float(to)) return spanning(rounded(low, to), rounded(high, to));
  if (std::isnan(low)) return bit_width(to) == 64 ? unknown : Number{0};
  const long double limit = std::ldexp(1.0L, bit_width(to) - (is_signed_integer(to) ? 1 : 0));
  const auto truncated = [&](double y) {
    return std::clamp<long double>(std::trunc(y), is_signed_integer(to) ? -limit : 0, limit - 1) +
           0;
  };
  return truncated(low) == truncated(high) ? Number{truncated(low)} : unknown;
}

Number applied(Elementwise function, DType type, std::span<const Number> operands) {
  if (function == E::where)
    return operands[0].is_exact() ? operands[operands[0].value != 0 ? 1 : 2] : unknown;
  const Number& last = operands.back();
  if (!is_float(type) && (function == E::divide || function == E::remainder) &&
      (!last.is_exact() || last.value == 0 || last.value == -1))
    throw Undefined();
  if (std::ranges::any_of(operands, [](const Number& x) { return x.error == HUGE_VAL; }))
    return unknown;
  if (is_float(type)) return of_uncertain_floats(function, type, operands);
  return {of_integers(function, type, operands[0].value, last.value)};
}

Number total(std::span<const Number> terms, DType type, double slack) {
  std::uint64_t bits = 0;
  double sum = 0;
  double size = 0;
  double error = 0;
  bool has_negative_zero = false;
  bool is_coarse = true;
  for (const Number& term : terms) {
    const auto value = static_cast<double>(term.value);
    if (!is_float(type)) bits += bits_of(term.value);
    sum += value;
    size += std::isfinite(value) ? std::abs(value) : 0;
    error += term.error;
    has_negative_zero = has_negative_zero || (value == 0 && std::signbit(value));
    is_coarse = is_coarse && std::trunc(value * 64) == value * 64;
  }
  if (error == HUGE_VAL || size > 1e37) return unknown;
  if (!is_float(type)) return {wrapped(bits, type)};
  if (!std::isfinite(sum)) return {sum};
  if (size == 0 && has_negative_zero) error += 1e-50;
  // Small multiples of 1/64 add exactly in any order.
  if (error > 0 || !is_coarse || size * slack >= 0x1p18)
    error += (size + error) * static_cast<double>(terms.size()) * 0x1p-24 * slack + 1e-37;
  return {sum, error};
}

}  // namespace lanewise::test::differential
