#pragma once

// Tensor's operations in float64, by their definitions, so that one generic lambda gives both a
// fused function and its reference. Axes count from the end.

#include "support/numerics.hpp"

#include <lanewise/levels.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lanewise::test {

struct HostTensor {
  using List = std::vector<HostTensor>;

  HostTensor(double number) : shape{1}, values{number} {}
  HostTensor(Shape extents, Numbers elements)
      : shape(std::move(extents)), values(std::move(elements)) {}

  static HostTensor generate(const Shape& shape, const std::function<double(Shape)>& element) {
    HostTensor result(shape, Numbers(static_cast<std::size_t>(detail::element_count(shape))));
    Shape at(shape.size());
    for (double& value : result.values) {
      value = element(at);
      for (std::size_t axis = at.size(); axis-- > 0;) {
        at[axis] = (at[axis] + 1) % shape[axis];
        if (at[axis] > 0) break;
      }
    }
    return result;
  }

  static Shape together(Shape a, Shape b) {
    if (a.size() < b.size()) std::swap(a, b);
    for (int axis = -1; -axis <= std::ssize(b); --axis)
      a.end()[axis] = a.end()[axis] == 1 ? b.end()[axis] : a.end()[axis];
    return a;
  }

  /// It broadcasts to longer coordinates.
  double operator[](const Shape& at) const {
    std::int64_t offset = 0;
    for (auto axis = -std::ssize(shape); axis < 0; ++axis)
      offset = offset * shape.end()[axis] + (shape.end()[axis] == 1 ? 0 : at.end()[axis]);
    return values.at(static_cast<std::size_t>(offset));
  }
  [[nodiscard]] std::int64_t extent(int axis) const { return shape.end()[axis]; }
  [[nodiscard]] static Shape with(Shape numbers, int axis, std::int64_t number) {
    numbers.end()[axis] = number;
    return numbers;
  }

  [[nodiscard]] HostTensor each(const std::function<double(double)>& f) const {
    HostTensor result = *this;
    std::ranges::transform(values, result.values.begin(), f);
    return result;
  }
  static HostTensor each(const HostTensor& a, const HostTensor& b, double (*f)(double, double)) {
    return generate(together(a.shape, b.shape), [&](const Shape& at) { return f(a[at], b[at]); });
  }

  /// `f` makes each line along the axis into one of `length`.
  [[nodiscard]] HostTensor lines(int axis, std::int64_t length,
                                 const std::function<Numbers(Numbers)>& f) const {
    std::map<Shape, Numbers> made;
    return generate(with(shape, axis, length), [&](const Shape& at) {
      Numbers& line = made[with(at, axis, 0)];
      if (line.empty())
        line = f(sequence(extent(axis), [&](auto i) { return (*this)[with(at, axis, i)]; }));
      return line[static_cast<std::size_t>(at.end()[axis])];
    });
  }

  [[nodiscard]] HostTensor to(DType type) const {
    return is_float(type) ? *this : each([](double x) { return std::trunc(x); });
  }
  [[nodiscard]] HostTensor sum(int axis = -1) const {
    return lines(axis, 1,
                 [](const Numbers& x) { return Numbers{std::reduce(x.begin(), x.end())}; });
  }
  [[nodiscard]] HostTensor mean(int axis = -1) const {
    return sum(axis) / static_cast<double>(extent(axis));
  }
  [[nodiscard]] HostTensor max(int axis = -1) const {
    return lines(axis, 1, [](const Numbers& x) { return Numbers{std::ranges::max(x)}; });
  }
  [[nodiscard]] HostTensor min(int axis = -1) const { return -(-*this).max(axis); }
  [[nodiscard]] HostTensor sum_rows() const {
    return reshaped({-1, shape.back()}).sum(-2).reshaped({-1});
  }
  [[nodiscard]] HostTensor cumsum(int axis, ScanDirection direction) const {
    return lines(axis, extent(axis), [=](Numbers x) {
      direction == ScanDirection::forward
          ? void(std::partial_sum(x.begin(), x.end(), x.begin()))
          : void(std::partial_sum(x.rbegin(), x.rend(), x.rbegin()));
      return x;
    });
  }
  /// Without the indices.
  [[nodiscard]] Sorted<HostTensor> top_k(int axis, std::int64_t k) const;
  [[nodiscard]] HostTensor positions(int axis = -1) const {
    Shape line(static_cast<std::size_t>(-axis), 1);
    line[0] = extent(axis);
    return {line, counting(line[0])};
  }
  [[nodiscard]] HostTensor take(const HostTensor& indices, int axis) const {
    return generate(together(with(shape, axis, 1), indices.shape), [&](const Shape& at) {
      const auto i = static_cast<std::int64_t>(indices[at]);
      return i >= 0 && i < extent(axis) ? (*this)[with(at, axis, i)] : 0;
    });
  }
  [[nodiscard]] HostTensor transposed(int first = -1, int second = -2) const {
    const auto swapped = [=](Shape x) {
      std::swap(x.end()[first], x.end()[second]);
      return x;
    };
    return generate(swapped(shape), [&](const Shape& at) { return (*this)[swapped(at)]; });
  }
  [[nodiscard]] HostTensor reshaped(Shape to) const {
    std::ranges::replace(to, -1, std::ssize(values) / -detail::element_count(to));
    return {to, values};
  }
  [[nodiscard]] HostTensor slice(int axis, std::int64_t start, std::int64_t length) const {
    return lines(axis, length, [=](Numbers x) { return Numbers(x.begin() + start, x.end()); });
  }
  [[nodiscard]] List split(int axis, int parts) const {
    List slices;
    const std::int64_t length = extent(axis) / parts;
    for (std::int64_t i = 0; i < parts; ++i) slices.push_back(slice(axis, i * length, length));
    return slices;
  }
  friend HostTensor concatenate(const List& two, int axis) {
    const std::int64_t cut = two[0].extent(axis);
    return generate(with(two[0].shape, axis, cut + two[1].extent(axis)), [&](const Shape& at) {
      return at.end()[axis] < cut ? two[0][at] : two[1][with(at, axis, at.end()[axis] - cut)];
    });
  }
  friend HostTensor matmul(const HostTensor& a, const HostTensor& b) {
    return generate(together(with(a.shape, -1, 1), with(b.shape, -2, 1)), [&](const Shape& at) {
      double total = 0;
      for (std::int64_t k = 0; k < a.extent(-1); ++k)
        total += a[with(at, -1, k)] * b[with(at, -2, k)];
      return total;
    });
  }

  // clang-format off
  using T = const HostTensor&;
  friend HostTensor operator+(T a, T b) { return each(a, b, [](double x, double y) { return x + y; }); }
  friend HostTensor operator-(T a, T b) { return each(a, b, [](double x, double y) { return x - y; }); }
  friend HostTensor operator*(T a, T b) { return each(a, b, [](double x, double y) { return x * y; }); }
  friend HostTensor operator/(T a, T b) { return each(a, b, [](double x, double y) { return x / y; }); }
  friend HostTensor operator>(T a, T b) { return each(a, b, [](double x, double y) { return x > y ? 1.0 : 0.0; }); }
  friend HostTensor max(T a, T b) { return each(a, b, std::fmax); }
  friend HostTensor min(T a, T b) { return each(a, b, std::fmin); }
  friend HostTensor pow(T a, T b) { return each(a, b, std::pow); }
  friend HostTensor fma(T a, T b, T c) { return a * b + c; }
  friend HostTensor where(T c, T a, T b) { return generate((c + a + b).shape, [&](const Shape& at) { return c[at] != 0 ? a[at] : b[at]; }); }
  friend HostTensor operator-(T a) { return 0 - a; }
  friend HostTensor abs(T a) { return a.each([](double x) { return std::abs(x); }); }
  friend HostTensor floor(T a) { return a.each([](double x) { return std::floor(x); }); }
  friend HostTensor log(T a) { return a.each([](double x) { return std::log(x); }); }
  friend HostTensor sin(T a) { return a.each([](double x) { return std::sin(x); }); }
  friend HostTensor cos(T a) { return a.each([](double x) { return std::cos(x); }); }
  friend HostTensor tanh(T a) { return a.each([](double x) { return std::tanh(x); }); }
  friend HostTensor erf(T a) { return a.each([](double x) { return std::erf(x); }); }
  friend HostTensor sqrt(T a) { return pow(a, 0.5); }
  friend HostTensor rsqrt(T a) { return pow(a, -0.5); }
  friend HostTensor exp(T a) { return pow(std::numbers::e, a); }
  friend HostTensor exp2(T a) { return pow(2, a); }
  friend HostTensor log2(T a) { return log(a) * std::numbers::log2e; }
  friend HostTensor sigmoid(T a) { return 1 / (1 + exp(-a)); }
  friend HostTensor silu(T a) { return a * sigmoid(a); }
  friend HostTensor gelu(T a) { return a * (1 + erf(a / std::numbers::sqrt2)) / 2; }
  friend HostTensor relu(T a) { return where(a > 0, a, 0); }
  // clang-format on

  Shape shape;
  Numbers values;
};

inline Sorted<HostTensor> HostTensor::top_k(int axis, std::int64_t k) const {
  const auto descending = [](Numbers x) {
    std::ranges::sort(x, std::greater());
    return x;
  };
  return {lines(axis, k, descending), 0};
}

/// The gradient of input `which`, by central differences of the outputs weighted by `seeds`.
inline Numbers finite_differences(
    const std::function<HostTensor::List(const HostTensor::List&)>& function,
    HostTensor::List inputs, std::size_t which, const HostTensor::List& seeds) {
  constexpr double step = 1e-6;
  Numbers gradient;
  for (double& x : inputs[which].values) {
    const double middle = x;
    double slope = 0;
    for (const double side : {-step, step}) {
      x = middle + side;
      const HostTensor::List outputs = function(inputs);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        const Numbers terms = (outputs[i] * seeds[i]).values;
        slope += std::reduce(terms.begin(), terms.end()) / (2 * side);
      }
    }
    x = middle;
    gradient.push_back(slope);
  }
  return gradient;
}

}  // namespace lanewise::test
