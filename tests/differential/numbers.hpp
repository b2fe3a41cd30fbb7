#pragma once

// The host's arithmetic, which shares no code with the library's. Each number carries how far the
// device's may be from it, so an exact operation is held to its last bit even beside inexact ones.

#include "differential/program.hpp"

#include <cmath>
#include <span>

namespace lanewise::test::differential {

struct Number {
  /// Wide enough for any 64-bit integer.
  long double value = 0;
  /// Infinite if nothing can be said of it.
  double error = 0;

  [[nodiscard]] bool is_exact() const { return error == 0; }
  [[nodiscard]] bool admits(long double actual) const;
};

inline constexpr Number unknown{0, HUGE_VAL};

/// The docs leave the program's meaning open, as with an integer division by zero.
struct Undefined : std::exception {};

Number converted(const Number& x, DType from, DType to);
/// `type` is that of the last operand.
Number applied(Elementwise function, DType type, std::span<const Number> operands);
/// In any order. `slack` is how many times as coarse as f32's each addition's rounding may be.
Number total(std::span<const Number> terms, DType type, double slack = 1);

}  // namespace lanewise::test::differential
