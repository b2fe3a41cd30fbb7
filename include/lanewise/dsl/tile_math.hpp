#pragma once

// The scalar functions, element by element. Scalars and axes of extent 1 broadcast.
//
// These are templates only so that overload resolution prefers the scalar form when no operand is
// a tile.

#include <lanewise/dsl/math.hpp>
#include <lanewise/dsl/tile.hpp>

#include <concepts>
#include <cstddef>
#include <functional>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {

inline Tile each(Value (*function)(const Operand&), const TileOperand& a) {
  return elementwise({&a}, [&](const std::vector<Operand>& x) { return function(x[0]); });
}

inline Tile each(Value (*function)(const Operand&, const Operand&), const TileOperand& a,
                 const TileOperand& b) {
  return elementwise({&a, &b}, [&](const std::vector<Operand>& x) { return function(x[0], x[1]); });
}

inline Tile each(Value (*function)(const Operand&, const Operand&, const Operand&),
                 const TileOperand& a, const TileOperand& b, const TileOperand& c) {
  return elementwise({&a, &b, &c},
                     [&](const std::vector<Operand>& x) { return function(x[0], x[1], x[2]); });
}

template <class T>
concept AssignableTile = std::same_as<T, Tile> || std::derived_from<T, TileVar>;

}  // namespace detail

// clang-format off
template <class = void> Tile operator+(const TileOperand& a, const TileOperand& b) { return detail::each(operator+, a, b); }
template <class = void> Tile operator-(const TileOperand& a, const TileOperand& b) { return detail::each(operator-, a, b); }
template <class = void> Tile operator*(const TileOperand& a, const TileOperand& b) { return detail::each(operator*, a, b); }
template <class = void> Tile operator/(const TileOperand& a, const TileOperand& b) { return detail::each(operator/, a, b); }
template <class = void> Tile operator%(const TileOperand& a, const TileOperand& b) { return detail::each(operator%, a, b); }
template <class = void> Tile operator&(const TileOperand& a, const TileOperand& b) { return detail::each(operator&, a, b); }
template <class = void> Tile operator|(const TileOperand& a, const TileOperand& b) { return detail::each(operator|, a, b); }
template <class = void> Tile operator^(const TileOperand& a, const TileOperand& b) { return detail::each(operator^, a, b); }
template <class = void> Tile operator<<(const TileOperand& a, const TileOperand& b) { return detail::each(operator<<, a, b); }
template <class = void> Tile operator>>(const TileOperand& a, const TileOperand& b) { return detail::each(operator>>, a, b); }
template <class = void> Tile operator<(const TileOperand& a, const TileOperand& b) { return detail::each(operator<, a, b); }
template <class = void> Tile operator<=(const TileOperand& a, const TileOperand& b) { return detail::each(operator<=, a, b); }
template <class = void> Tile operator>(const TileOperand& a, const TileOperand& b) { return detail::each(operator>, a, b); }
template <class = void> Tile operator>=(const TileOperand& a, const TileOperand& b) { return detail::each(operator>=, a, b); }
template <class = void> Tile operator==(const TileOperand& a, const TileOperand& b) { return detail::each(operator==, a, b); }
template <class = void> Tile operator!=(const TileOperand& a, const TileOperand& b) { return detail::each(operator!=, a, b); }
template <class = void> Tile operator-(const TileOperand& a) { return detail::each(operator-, a); }
template <detail::AssignableTile T> Tile operator!(const T& a) { return Tile(a).map([](const Value& x) { return !x; }); }
template <class = void> Tile operator~(const TileOperand& a) { return detail::each(operator~, a); }
template <class = void> Tile where(const TileOperand& a, const TileOperand& b, const TileOperand& c) { return detail::each(where, a, b, c); }
template <class = void> Tile fma(const TileOperand& a, const TileOperand& b, const TileOperand& c) { return detail::each(fma, a, b, c); }
template <class = void> Tile min(const TileOperand& a, const TileOperand& b) { return detail::each(min, a, b); }
template <class = void> Tile max(const TileOperand& a, const TileOperand& b) { return detail::each(max, a, b); }
template <class = void> Tile pow(const TileOperand& a, const TileOperand& b) { return detail::each(pow, a, b); }
template <class = void> Tile abs(const TileOperand& a) { return detail::each(abs, a); }
template <class = void> Tile sqrt(const TileOperand& a) { return detail::each(sqrt, a); }
template <class = void> Tile floor(const TileOperand& a) { return detail::each(floor, a); }
template <class = void> Tile ceil(const TileOperand& a) { return detail::each(ceil, a); }
template <class = void> Tile rint(const TileOperand& a) { return detail::each(rint, a); }
template <class = void> Tile exp(const TileOperand& a) { return detail::each(exp, a); }
template <class = void> Tile exp2(const TileOperand& a) { return detail::each(exp2, a); }
template <class = void> Tile log(const TileOperand& a) { return detail::each(log, a); }
template <class = void> Tile log2(const TileOperand& a) { return detail::each(log2, a); }
template <class = void> Tile sin(const TileOperand& a) { return detail::each(sin, a); }
template <class = void> Tile cos(const TileOperand& a) { return detail::each(cos, a); }
template <class = void> Tile tanh(const TileOperand& a) { return detail::each(tanh, a); }
template <class = void> Tile erf(const TileOperand& a) { return detail::each(erf, a); }

namespace fast {
template <class = void> Tile exp2(const TileOperand& a) { return detail::each(exp2, a); }
template <class = void> Tile log2(const TileOperand& a) { return detail::each(log2, a); }
template <class = void> Tile rcp(const TileOperand& a) { return detail::each(rcp, a); }
template <class = void> Tile rsqrt(const TileOperand& a) { return detail::each(rsqrt, a); }
template <class = void> Tile tanh(const TileOperand& a) { return detail::each(tanh, a); }
template <class = void> Tile sin(const TileOperand& a) { return detail::each(sin, a); }
template <class = void> Tile cos(const TileOperand& a) { return detail::each(cos, a); }
}  // namespace fast

template <detail::AssignableTile T> T& operator+=(T& a, const TileOperand& b) { a = a + b; return a; }
template <detail::AssignableTile T> T& operator-=(T& a, const TileOperand& b) { a = a - b; return a; }
template <detail::AssignableTile T> T& operator*=(T& a, const TileOperand& b) { a = a * b; return a; }
template <detail::AssignableTile T> T& operator/=(T& a, const TileOperand& b) { a = a / b; return a; }
// clang-format on

/// `Tile::coordinates(layout, axis) < limit`, at one comparison with a constant for each element.
inline Tile is_before(const TileLayout& layout, int axis, const TileOperand& limit) {
  const std::vector<Operand> limits = limit.elements(layout);
  detail::checked_axis(axis, layout.rank());
  const Value first = detail::thread_coordinate(layout, axis);
  std::vector<Value> values;
  values.reserve(limits.size());
  for (const Operand& bound : limits) {
    values.push_back(layout.value_coordinate(std::ssize(values), axis) < bound - first);
  }
  return {layout, values};
}

}  // namespace lanewise::inline LANEWISE_ABI
