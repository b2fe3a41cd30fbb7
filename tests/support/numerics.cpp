#include "support/numerics.hpp"

#include <lanewise/ir/bits.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

namespace lanewise::test {
namespace {

constexpr double guard_value = 7;
constexpr std::int64_t guard_elements = 256;

std::int64_t elements_between(DType dtype, std::uintptr_t first, std::uintptr_t last) {
  return static_cast<std::int64_t>(last - first) * elements_in(dtype, 8) / 8;
}

/// As the type holds it.
double guard_of(DType dtype) {
  return is_float(dtype) ? detail::ir::as_float(dtype, detail::ir::float_bits(dtype, guard_value))
                         : guard_value;
}

TensorView unplaced(DType dtype, const Dims& shape, const Dims& strides) {
  return strides.size() == 0 ? TensorView(nullptr, dtype, shape)
                             : TensorView(nullptr, dtype, shape, strides);
}

}  // namespace

Numbers normal(std::int64_t count, DType dtype, std::uint64_t seed, double deviation) {
  std::mt19937_64 random(seed);
  std::normal_distribution<float> distribution(0, static_cast<float>(deviation));
  return sequence(count, [&](std::int64_t) {
    return detail::ir::as_float(dtype, detail::ir::float_bits(dtype, distribution(random)));
  });
}

Numbers sequence(std::int64_t count, const std::function<double(std::int64_t)>& element) {
  Numbers numbers;
  numbers.reserve(static_cast<std::size_t>(count));
  for (std::int64_t i = 0; i < count; ++i) numbers.push_back(element(i));
  return numbers;
}

Numbers counting(std::int64_t count) {
  return sequence(count, [](std::int64_t i) { return static_cast<double>(i); });
}

testing::AssertionResult close(const Numbers& actual, const Numbers& expected, DType dtype,
                               double roundings) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  const DType rounded_as = is_float(dtype) ? dtype : f32;
  const double tolerance = roundings * unit_roundoff(rounded_as);
  // Small results are subnormal, and round to a fixed step.
  const double step = detail::ir::as_float(rounded_as, 1) / 2.0;
  double norm = 0;
  for (const double x : expected) norm += std::isfinite(x) ? x * x : 0;
  const auto count = static_cast<double>(std::max<std::ptrdiff_t>(
      std::ranges::count_if(expected, [](double x) { return std::isfinite(x); }), 1));
  const double typical = std::sqrt(norm / count);
  double error = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    const double difference = std::abs(actual[i] - expected[i]);
    if (!std::isfinite(difference) ||
        difference > tolerance * (std::abs(expected[i]) + typical) + step) {
      return testing::AssertionFailure()
             << "element " << i << " is " << actual[i] << ", not " << expected[i];
    }
    error += difference * difference;
  }
  if (std::sqrt(error) > tolerance * std::sqrt(norm) + step * std::sqrt(count)) {
    return testing::AssertionFailure() << "the relative error is " << std::sqrt(error / norm);
  }
  return testing::AssertionSuccess();
}

GuardedTensor::GuardedTensor(const Device& device, DType dtype, const Dims& shape,
                             const Dims& strides, const Numbers& values, std::int64_t shift)
    : TensorView(unplaced(dtype, shape, strides)),
      storage_(device, dtype,
               {elements_between(dtype, addresses().begin, addresses().end) + 2 * guard_elements}) {
  const std::int64_t below = elements_between(dtype, addresses().begin, 0);
  TensorView::operator=(
      {storage_.slice(0, guard_elements + below + shift, 1).data(), dtype, shape, this->strides()});
  Numbers content(static_cast<std::size_t>(storage_.size()), guard_value);
  std::size_t next = 0;
  for (const std::size_t position : positions())
    content[position] = values.empty() ? std::nan("") : values[next++];
  storage_.write(content);
}

std::vector<std::size_t> GuardedTensor::positions() const {
  const std::int64_t first =
      elements_between(dtype(), std::bit_cast<std::uintptr_t>(storage_.data()),
                       std::bit_cast<std::uintptr_t>(data()));
  std::vector<std::size_t> result;
  for (std::int64_t i = 0; i < size(); ++i) {
    std::int64_t position = first;
    std::int64_t rest = i;
    for (int axis = rank() - 1; axis >= 0; --axis) {
      position += rest % shape()[axis] * strides()[axis];
      rest /= shape()[axis];
    }
    result.push_back(static_cast<std::size_t>(position));
  }
  return result;
}

Numbers GuardedTensor::read() const {
  Numbers content = storage_.read();
  Numbers values;
  const std::vector<std::size_t> own = positions();
  values.reserve(own.size());
  for (const std::size_t position : own) values.push_back(content[position]);
  for (const std::size_t position : own) content[position] = guard_of(dtype());
  EXPECT_EQ(std::ranges::count(content, guard_of(dtype())), std::ssize(content))
      << "written outside " << to_string(*this);
  return values;
}

}  // namespace lanewise::test
