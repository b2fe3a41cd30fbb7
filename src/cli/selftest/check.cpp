#include "check.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>

namespace lanewise::selftest {
namespace {

/// Empty if they agree.
std::string difference(const Numbers& actual, const Numbers& expected, double tolerance) {
  const double typical =
      std::sqrt(std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0) /
                static_cast<double>(expected.size()));
  std::size_t wrong = 0;
  std::size_t first = 0;
  for (std::size_t i = expected.size(); i-- > 0;) {
    if (std::abs(actual.at(i) - expected[i]) <= tolerance * (std::abs(expected[i]) + typical))
      continue;
    ++wrong;
    first = i;
  }
  if (wrong == 0) return "";
  return fmt::format("{} of {} elements are wrong; the first, number {}, is {} and not {}", wrong,
                     expected.size(), first, actual[first], expected[first]);
}

}  // namespace

DeviceTensor Trial::random(DType dtype, const Dims& shape) {
  const DeviceTensor tensor(device(), dtype, shape);
  std::mt19937_64 random(++seed_);
  std::normal_distribution normal;
  Numbers values(static_cast<std::size_t>(tensor.size()));
  for (double& value : values) value = normal(random);
  tensor.write(values);
  return tensor;
}

void Trial::expect(const std::string& name, const DeviceTensor& out, const Numbers& expected,
                   double tolerance, const std::function<void(const Device&)>& fill) {
  fmt::print("{}{}\n", case_mark, name);
  std::fflush(stdout);
  for (const Device& on : devices_) {
    out.buffer().write(
        std::vector(out.buffer().size(), is_float(out.dtype()) ? std::byte{0xff} : std::byte{0}));
    fill(on);
    on.synchronize();
    const std::string found = difference(out.read(), expected, tolerance);
    if (found.empty()) continue;
    fmt::print("{}: {}\n", name, found);
    passed_ = false;
    return;
  }
}

}  // namespace lanewise::selftest
