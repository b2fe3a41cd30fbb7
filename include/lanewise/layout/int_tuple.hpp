#pragma once

#include <lanewise/error.hpp>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <string>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// The quotient rounded towards positive infinity, for operands of either sign.
constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) {
  const std::int64_t remainder = a % b;
  return a / b + (remainder != 0 && (remainder < 0) == (b < 0) ? 1 : 0);
}

/// An integer, or a tuple of IntTuples: `4`, `{4, 6}`, `{{2, 2}, 6}`.
class IntTuple {
 public:
  template <std::integral T>
  IntTuple(T value) : value_(static_cast<std::int64_t>(value)) {}
  IntTuple(std::initializer_list<IntTuple> modes) : IntTuple(std::vector<IntTuple>(modes)) {}
  explicit IntTuple(std::vector<IntTuple> modes) : modes_(std::move(modes)) {
    if (modes_.empty()) detail::fail(ErrorKind::layout, "a tuple needs at least one mode");
  }

  [[nodiscard]] bool is_integer() const { return modes_.empty(); }
  [[nodiscard]] std::int64_t value() const {
    if (!is_integer()) detail::fail(ErrorKind::layout, *this, " is a tuple, not an integer");
    return value_;
  }
  /// An integer has one mode: itself.
  [[nodiscard]] int rank() const { return is_integer() ? 1 : static_cast<int>(modes_.size()); }
  const IntTuple& operator[](int mode) const {
    if (mode < 0 || mode >= rank()) detail::fail(ErrorKind::layout, *this, " has no mode ", mode);
    return is_integer() ? *this : modes_[static_cast<std::size_t>(mode)];
  }

  bool operator==(const IntTuple& other) const {
    return value_ == other.value_ && modes_ == other.modes_;
  }
  friend std::string to_string(const IntTuple& tuple) {
    if (tuple.value_ == std::numeric_limits<std::int64_t>::min()) return "_";
    if (tuple.is_integer()) return std::to_string(tuple.value_);
    return "(" + detail::joined(tuple.modes_, ",") + ")";
  }

 private:
  std::int64_t value_ = 0;
  std::vector<IntTuple> modes_;
};

/// In a coordinate given to `slice`, keeps the whole mode. Prints as `_`.
inline constexpr std::int64_t all = std::numeric_limits<std::int64_t>::min();

namespace detail {

inline std::int64_t checked_product(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product) || product == all) {
    fail(ErrorKind::layout, a, " * ", b, " overflows 64 bits");
  }
  return product;
}

inline std::int64_t checked_sum(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum))
    fail(ErrorKind::layout, a, " + ", b, " overflows 64 bits");
  return sum;
}

inline bool congruent(const IntTuple& a, const IntTuple& b) {
  if (a.is_integer() || b.is_integer()) return a.is_integer() && b.is_integer();
  if (a.rank() != b.rank()) return false;
  for (int i = 0; i < a.rank(); ++i) {
    if (!congruent(a[i], b[i])) return false;
  }
  return true;
}

}  // namespace detail
}  // namespace lanewise::inline LANEWISE_ABI
