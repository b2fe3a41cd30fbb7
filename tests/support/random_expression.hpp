#pragma once

// Seeded expressions that a Tensor, a Block and a float64 Matrix can all evaluate.

#include "support/numerics.hpp"

#include <algorithm>
#include <cmath>
#include <random>

namespace lanewise::test {

/// Either extent may be 1, and then it broadcasts.
struct Matrix {
  Matrix(double number) : values{number} {}
  Matrix(std::int64_t height, std::int64_t width, Numbers numbers)
      : rows(height), columns(width), values(std::move(numbers)) {}

  [[nodiscard]] double at(std::int64_t row, std::int64_t column) const {
    return values[static_cast<std::size_t>(row % rows * columns + column % columns)];
  }
  static Matrix each(const Matrix& a, const Matrix& b,
                     const std::function<double(double, double)>& function) {
    const std::int64_t height = std::max(a.rows, b.rows);
    const std::int64_t width = std::max(a.columns, b.columns);
    return {height, width, sequence(height * width, [&](std::int64_t i) {
              return function(a.at(i / width, i % width), b.at(i / width, i % width));
            })};
  }
  [[nodiscard]] Matrix folded(int axis, const std::function<double(double, double)>& join) const {
    const bool down = axis == 0;
    return {down ? 1 : rows, down ? columns : 1, sequence(down ? columns : rows, [&](auto i) {
              double result = down ? at(0, i) : at(i, 0);
              for (std::int64_t j = 1; j < (down ? rows : columns); ++j)
                result = join(result, down ? at(j, i) : at(i, j));
              return result;
            })};
  }
  [[nodiscard]] Matrix transposed() const {
    return {columns, rows,
            sequence(rows * columns, [&](auto i) { return at(i % rows, i / rows); })};
  }

  // clang-format off
  [[nodiscard]] Matrix sum(int axis) const { return folded(axis, std::plus()); }
  [[nodiscard]] Matrix max(int axis) const { return folded(axis, std::ranges::max); }
  [[nodiscard]] Matrix min(int axis) const { return folded(axis, std::ranges::min); }
  friend Matrix operator+(const Matrix& a, const Matrix& b) { return each(a, b, std::plus()); }
  friend Matrix operator-(const Matrix& a, const Matrix& b) { return each(a, b, std::minus()); }
  friend Matrix operator*(const Matrix& a, const Matrix& b) { return each(a, b, std::multiplies()); }
  friend Matrix operator/(const Matrix& a, const Matrix& b) { return each(a, b, std::divides()); }
  friend Matrix operator<(const Matrix& a, const Matrix& b) { return each(a, b, std::less()); }
  friend Matrix max(const Matrix& a, const Matrix& b) { return each(a, b, std::ranges::max); }
  friend Matrix where(const Matrix& c, const Matrix& a, const Matrix& b) { return c * a + (1 - c) * b; }
  friend Matrix abs(const Matrix& a) { return where(a < 0, 0 - a, a); }
  friend Matrix exp(const Matrix& a) { return each(a, a, [](double x, double) { return std::exp(x); }); }
  friend Matrix log(const Matrix& a) { return each(a, a, [](double x, double) { return std::log(x); }); }
  friend Matrix rsqrt(const Matrix& a) { return exp(log(a) * -0.5); }
  friend Matrix silu(const Matrix& a) { return a / (1 + exp(0 - a)); }
  friend Matrix gelu(const Matrix& a) { return each(a, a, [](double x, double) { return x * std::erfc(-x / std::sqrt(2)) / 2; }); }
  // clang-format on

  std::int64_t rows = 1;
  std::int64_t columns = 1;
  Numbers values;
};

/// Appends `count` results to `values`. Each is continuous and stays near 1, so that errors do not
/// grow. With `any_axis` it also reduces down columns, and `square` adds transposes.
template <class T>
void add_random_results(std::vector<T>& values, std::uint64_t seed, int count,
                        bool any_axis = false, bool square = false) {
  std::mt19937_64 random(seed);
  const auto next = [&]() -> T {
    const T& a = values[values.size() - 1 - random() % 2];
    const T& b = values[random() % values.size()];
    const int axis = any_axis && random() % 2 == 0 ? 0 : -1;
    // clang-format off
    switch (random() % 13) {
      case 0:  return (a + b) * 0.75;
      case 1:  return a - b * 0.5;
      case 2:  return a * b / (1 + abs(a));
      case 3:  return max(a, b);
      case 4:  return where(a < b, a, b);
      case 5:  return exp(0 - abs(a)) + b;
      case 6:  return log(2 + a * a) - b;
      case 7:  return silu(a) + gelu(b);
      case 8:  return b - a.max(axis) * 0.25;
      case 9:  return b + a.min(axis) * 0.25;
      case 10: return b + a * rsqrt(1 + (a * a).sum(axis));
      case 11: return log(1 + abs(a).sum(axis)) * 0.125;
      default: return square ? a.transposed() + b : a + 1;
    }
    // clang-format on
  };
  for (int i = 0; i < count; ++i) values.push_back(next());
}

}  // namespace lanewise::test
