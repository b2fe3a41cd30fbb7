#pragma once

#include <lanewise/runtime.hpp>

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <vector>

namespace lanewise::test {

using Numbers = std::vector<double>;

/// Seeded normal numbers that `dtype` holds exactly.
Numbers normal(std::int64_t count, DType dtype, std::uint64_t seed, double deviation = 1);
Numbers sequence(std::int64_t count, const std::function<double(std::int64_t)>& element);
/// 0, 1, 2...
Numbers counting(std::int64_t count);

/// Within `roundings` rounding errors of `dtype`, both in norm and in each element relative to its
/// own size plus the typical finite one. NaN matches only NaN.
testing::AssertionResult close(const Numbers& actual, const Numbers& expected, DType dtype,
                               double roundings = 1);

/// A view with any strides, set in a larger allocation full of sevens.
class GuardedTensor : public TensorView {
 public:
  /// Its own elements start as NaN, or as `values`. It begins `shift` elements past alignment.
  GuardedTensor(const Device& device, DType dtype, const Dims& shape, const Dims& strides = {},
                const Numbers& values = {}, std::int64_t shift = 0);

  /// In row-major order. Fails the test if anything outside the view has changed.
  [[nodiscard]] Numbers read() const;

 private:
  [[nodiscard]] std::vector<std::size_t> positions() const;

  DeviceTensor storage_;
};

}  // namespace lanewise::test
