#pragma once

// What every lesson uses to check itself.

#include <lanewise/runtime.hpp>

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <vector>

namespace lesson {

using Numbers = std::vector<double>;

/// The GPU if there is one.
inline lanewise::Device device() {
  using lanewise::Device;
  return Device::gpu_count() > 0 ? Device::gpu() : Device::simulator(lanewise::Target::sm_90a);
}

/// From -1 to 1 in eighths, which every float type holds exactly.
inline lanewise::DeviceTensor sample(const lanewise::Device& on, lanewise::DType type,
                                     const lanewise::Dims& shape) {
  static std::uint32_t state = 1;
  const lanewise::DeviceTensor tensor(on, type, shape);
  Numbers values(static_cast<std::size_t>(tensor.size()));
  for (double& value : values) {
    state = state * 1664525 + 1013904223;
    value = (state >> 16) % 17 / 8.0 - 1;
  }
  tensor.write(values);
  return tensor;
}

inline void check(const char* claim, bool holds) {
  std::printf("%s: %s\n", holds ? "right" : "WRONG", claim);
  if (!holds) std::exit(1);
}

/// Each element, in row-major order, against `expected(its index)`.
inline void check(const char* claim, const lanewise::DeviceTensor& tensor,
                  const std::function<double(std::size_t)>& expected, double tolerance = 1e-5) {
  const Numbers values = tensor.read();
  bool holds = true;
  for (std::size_t i = 0; i < values.size(); ++i)
    holds = holds && std::abs(values[i] - expected(i)) <= tolerance * std::abs(expected(i));
  check(claim, holds);
}

/// Element `i` of a [M,K] times w [N,K] transposed.
inline double product_at(const Numbers& a, const Numbers& w, std::size_t k, std::size_t i) {
  const std::size_t n = w.size() / k;
  double sum = 0;
  for (std::size_t j = 0; j < k; ++j) sum += a[i / n * k + j] * w[i % n * k + j];
  return sum;
}

}  // namespace lesson
