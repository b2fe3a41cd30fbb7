#pragma once

// What the generators and the interpreter know of each element-by-element function.

#include "differential/program.hpp"

#include <array>

namespace lanewise::test::differential {

enum class Takes : std::uint8_t { numbers, floats, integers, bits, booleans, anything };

struct Function {
  Elementwise function;
  const char* name;
  int operands;
  Takes takes;
  bool compares = false;
  /// The error that it may have, relative and absolute. With none it is correctly rounded.
  double relative = 0;
  double absolute = 0;
};

// clang-format off
inline constexpr auto functions = std::to_array<Function>({
  {Elementwise::add,           "+",  2, Takes::numbers},
  {Elementwise::subtract,      "-",  2, Takes::numbers},
  {Elementwise::multiply,      "*",  2, Takes::numbers},
  {Elementwise::divide,        "/",  2, Takes::numbers},
  {Elementwise::remainder,     "%",  2, Takes::integers},
  {Elementwise::bit_and,       "&",  2, Takes::bits},
  {Elementwise::bit_or,        "|",  2, Takes::bits},
  {Elementwise::bit_xor,       "^",  2, Takes::bits},
  {Elementwise::shift_left,    "<<", 2, Takes::integers},
  {Elementwise::shift_right,   ">>", 2, Takes::integers},
  {Elementwise::less,          "<",  2, Takes::numbers, true},
  {Elementwise::less_equal,    "<=", 2, Takes::numbers, true},
  {Elementwise::greater,       ">",  2, Takes::numbers, true},
  {Elementwise::greater_equal, ">=", 2, Takes::numbers, true},
  {Elementwise::equal,         "==", 2, Takes::anything, true},
  {Elementwise::not_equal,     "!=", 2, Takes::anything, true},
  {Elementwise::min,           "min", 2, Takes::numbers},
  {Elementwise::max,           "max", 2, Takes::numbers},
  {Elementwise::pow,           "pow", 2, Takes::floats, false, 1e-6, 1e-44},
  {Elementwise::negate,        "-",  1, Takes::numbers},
  {Elementwise::logical_not,   "!",  1, Takes::booleans},
  {Elementwise::bit_not,       "~",  1, Takes::bits},
  {Elementwise::abs,           "abs", 1, Takes::numbers},
  {Elementwise::sqrt,          "sqrt", 1, Takes::floats},
  {Elementwise::rsqrt,         "rsqrt", 1, Takes::floats, false, 5e-7},
  {Elementwise::floor,         "floor", 1, Takes::floats},
  {Elementwise::ceil,          "ceil", 1, Takes::floats},
  {Elementwise::rint,          "rint", 1, Takes::floats},
  {Elementwise::exp,           "exp", 1, Takes::floats, false, 1e-5, 2e-38},
  {Elementwise::exp2,          "exp2", 1, Takes::floats, false, 5e-7, 2e-38},
  {Elementwise::log,           "log", 1, Takes::floats, false, 5e-7},
  {Elementwise::log2,          "log2", 1, Takes::floats, false, 5e-7},
  {Elementwise::sin,           "sin", 1, Takes::floats, false, 5e-7, 1e-44},
  {Elementwise::cos,           "cos", 1, Takes::floats, false, 5e-7},
  {Elementwise::tanh,          "tanh", 1, Takes::floats, false, 5e-7, 1e-44},
  {Elementwise::erf,           "erf", 1, Takes::floats, false, 5e-7, 1e-44},
  {Elementwise::sigmoid,       "sigmoid", 1, Takes::floats, false, 1e-5, 2e-38},
  {Elementwise::silu,          "silu", 1, Takes::floats, false, 1e-5, 1e-35},
  {Elementwise::gelu,          "gelu", 1, Takes::floats, false, 1e-5, 2e-6},
  {Elementwise::relu,          "relu", 1, Takes::numbers},
  {Elementwise::where,         "where", 3, Takes::anything},
  {Elementwise::fma,           "fma", 3, Takes::floats},
  {Elementwise::fast_divide,   "fast::div", 2, Takes::floats, false, 5e-7, 2e-38},
});
// clang-format on

inline const Function& row_of(Elementwise function) {
  const Function& row = functions.at(static_cast<std::size_t>(function));
  if (row.function != function) throw std::logic_error("the functions are out of order");
  return row;
}

inline bool takes(const Function& function, DType type) {
  const std::array answers{type != boolean, is_float(type),  is_integer(type),
                           !is_float(type), type == boolean, true};
  return answers.at(static_cast<std::size_t>(function.takes));
}

}  // namespace lanewise::test::differential
