#include "support/device_test.hpp"
#include "support/reference.hpp"

#include <lanewise/ops.hpp>

#include <algorithm>
#include <limits>

namespace lanewise::test {
namespace {

constexpr double inf = std::numeric_limits<double>::infinity();

class Softmax : public DeviceTest {
 protected:
  [[nodiscard]] testing::AssertionResult matches(DType dtype, const Dims& shape,
                                                 const Numbers& values,
                                                 const SoftmaxOptions& options = {}) const {
    const GuardedTensor y(device(), dtype, shape);
    softmax(GuardedTensor(device(), dtype, shape, {}, values), y, stream(), options);
    return is_softmax_of(y, values) << " for " << to_string(y);
  }

  static testing::AssertionResult is_softmax_of(const GuardedTensor& y, const Numbers& values) {
    return close(y.read(), reference_softmax(values, static_cast<std::size_t>(y.extent(-1))),
                 y.dtype(), y.dtype() == f32 ? 32 : 1.01);
  }
};

INSTANTIATE_TEST_SUITE_P(On, Softmax, DeviceTest::backends(), DeviceTest::name);

TEST_P(Softmax, EveryConfigurationFullAndRagged) {
  for (const DType dtype : {bf16, f16, f32}) {
    for (std::int64_t full = 8; full <= 262144; full *= 2) {
      const std::int64_t rows =
          std::clamp<std::int64_t>(2048 / full, 1, 130) + (full < 65536 ? 1 : 0);
      for (const std::int64_t width : {full, full - 3}) {
        EXPECT_TRUE(matches(dtype, {rows, width}, normal(rows * width, dtype, 1, 3)));
      }
    }
  }
}

TEST_P(Softmax, ZerosGiveOneOverTheWidth) {
  for (const Dims& shape : {Dims{2, 781}, Dims{2, 513}, Dims{3, 50257}, Dims{5, 1}}) {
    EXPECT_TRUE(matches(bf16, shape, Numbers(static_cast<std::size_t>(shape[0] * shape[1]), 0)));
  }
}

TEST_P(Softmax, RowsTooLongForRegisters) {
  EXPECT_TRUE(matches(bf16, {1, 2'000'000}, normal(2'000'000, bf16, 2, 3)));
  EXPECT_TRUE(matches(f32, {2, 300'001}, normal(600'002, f32, 3, 3)));
}

TEST_P(Softmax, InfinitiesAndNanFollowPyTorch) {
  constexpr std::size_t width = 4096;
  Numbers values(5 * width, -inf);
  values[2 * width - 1] = -3e38F;
  values[2 * width + 9] = inf;
  values[3 * width + 1] = std::numeric_limits<double>::quiet_NaN();
  values[4 * width - 1] = 1;
  values[4 * width] = 3e38F;
  values[5 * width - 1] = -3e38F;
  for (const SoftmaxTuning tuning :
       {SoftmaxTuning{32, 128, 1}, {128, 32, 1}, {128, 8, 4}, {128, 8, 2}, {8, 8, 1}}) {
    EXPECT_TRUE(matches(f32, {5, width}, values, {.tuning = tuning})) << tuning.threads;
  }
}

TEST_P(Softmax, InPlaceAndOnAnyView) {
  const Numbers values = normal(std::int64_t{6} * 40, f16, 4);
  for (const Dims& strides :
       {Dims{120, 40, 1}, Dims{150, 50, 1}, Dims{48, 96, 1}, Dims{1, 2, 6}, Dims{-120, -40, 1}}) {
    const GuardedTensor x(device(), f16, {2, 3, 40}, strides, values, 1);
    softmax(x, x, stream());
    EXPECT_TRUE(is_softmax_of(x, values)) << to_string(strides);
  }
}

TEST_P(Softmax, RefusesWhatItCannotTake) {
  const DeviceTensor x(device(), f32, {4, 16}, Numbers(64, 0));
  const auto refused = [&](const std::string& message, const TensorView& from,
                           const TensorView& to) {
    return fails(ErrorKind::argument, {"softmax: ", message}, [&] { softmax(from, to, stream()); });
  };
  EXPECT_TRUE(refused("'y' has shape [4, 8]", x, x.slice(1, 0, 8)));
  EXPECT_TRUE(refused("'x' is f32 but 'y' is f16", x, DeviceTensor(device(), f16, {4, 16})));
  EXPECT_TRUE(refused("must be f32, f16 or bf16", {x.data(), i32, {4}}, {x.data(), i32, {4}}));
  EXPECT_TRUE(refused("'y' overlaps 'x'", x.slice(1, 0, 8), x.slice(1, 7, 8)));
  EXPECT_TRUE(refused("overlaps itself", x, {x.data(), f32, {4, 16}, {0, 1}}));
  softmax(x.slice(0, 0, 0), x.slice(0, 0, 0), stream());
  EXPECT_EQ(x.read(), Numbers(64, 0));
  softmax(x.slice(1, 0, 8), x.slice(1, 8, 8), stream());
  EXPECT_EQ(x.read(), sequence(64, [](std::int64_t i) { return i % 16 < 8 ? 0 : 0.125; }));
}

TEST(SoftmaxOnOtherTargets, Simulated) {
  for (const Target target : {Target::sm_80, Target::sm_120}) {
    const Device device = Device::simulator(target);
    const Numbers values = normal(40000, bf16, 5);
    const DeviceTensor x(device, bf16, {40000}, values);
    softmax(x, x, device.stream());
    EXPECT_TRUE(close(x.read(), reference_softmax(values, 40000), bf16, 1.01));
  }
}

}  // namespace
}  // namespace lanewise::test
