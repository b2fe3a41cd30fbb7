#include "support/device_test.hpp"
#include "support/reference.hpp"

#include <lanewise/ops.hpp>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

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
    // Powers of two, and the halfway steps between them.
    for (std::int64_t full = 8; full <= (device().is_simulator() ? 131072 : 1 << 20);
         full += full / (full % 3 == 0 ? 3 : 2)) {
      const std::int64_t rows =
          std::clamp<std::int64_t>(2048 / full, 1, 130) + (full < 65536 ? 1 : 0);
      for (const std::int64_t width : {full, full - 3}) {
        EXPECT_TRUE(matches(dtype, {rows, width}, normal(rows * width, dtype, 1, 3)));
      }
    }
  }
}

TEST_P(Softmax, NarrowRowsOfEveryWidth) {
  // More than one block's, and ending within a vector.
  constexpr std::int64_t rows = 515;
  for (std::int64_t width = 1; width < 67; width += device().is_simulator() && width > 9 ? 5 : 1) {
    const DType dtype = std::array{bf16, f32, f16}.at(static_cast<std::size_t>(width % 3));
    Numbers values = normal(rows * width, dtype, 1, 3);
    // These must not reach their neighbours.
    values[static_cast<std::size_t>(width)] = inf;
    std::fill_n(values.begin() + 3 * width, width, -inf);
    EXPECT_TRUE(matches(dtype, {rows, width}, values));
  }
  const DeviceTensor x(device(), f32, {2, 3}, {0, -500, -inf, 1, 1, -inf});
  softmax(x, x, stream(), {.scale = 2, .log = true});
  EXPECT_TRUE(
      close(x.read(), {0, -1000, -inf, -std::numbers::ln2, -std::numbers::ln2, -inf}, f32, 32));
}

class SoftmaxElsewhere : public Softmax {};
INSTANTIATE_TEST_SUITE_P(On, SoftmaxElsewhere, DeviceTest::every_family(), DeviceTest::name);

TEST_P(SoftmaxElsewhere, EachKindOfRowWithAndWithoutClusters) {
  for (const std::int64_t width : {5, 1000, 4096, 20001, 65536, 140000}) {
    const Numbers values = normal(width, bf16, 1, 3);
    for (const bool portable : {false, true})
      EXPECT_TRUE(matches(bf16, {1, width}, values, {.portable = portable}));
  }
  const DeviceTensor x(device(), bf16, {1, 65536});
  EXPECT_EQ(plan_softmax(x, x, device(), {.portable = true}).tuning.cluster, 1);
  EXPECT_EQ(plan_softmax(x, x, device()).tuning.cluster > 1, family() != Target::sm_80);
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
  for (const SoftmaxTuning tuning : {SoftmaxTuning{32, 128, 1},
                                     {128, 32, 1},
                                     {128, 8, 4},
                                     {128, 8, 2},
                                     {8, 8, 1},
                                     {128, 32, 2, true}}) {
    EXPECT_TRUE(matches(f32, {5, width}, values, {.tuning = tuning})) << tuning.threads;
  }
}

TEST_P(Softmax, ScaleAndLogarithmOnEveryPath) {
  constexpr std::int64_t width = 9001;
  const Numbers values = normal(3 * width, f32, 6, 3);
  for (const SoftmaxTuning tuning : {SoftmaxTuning{256, 40, 1}, {128, 64, 2, true}, {8, 8, 1}}) {
    for (const auto& [scale, log] :
         {std::pair{0.25F, false}, {-2.0F, true}, {0.0F, false}, {1.0F, true}}) {
      Numbers scaled = values;
      for (double& value : scaled) value *= scale;
      Numbers expected = reference_softmax(scaled, width);
      for (double& value : expected) value = log ? std::log(value) : value;
      const GuardedTensor x(device(), f32, {3, width}, {}, values);
      softmax(x, x, stream(), {.scale = scale, .log = log, .tuning = tuning});
      EXPECT_TRUE(close(x.read(), expected, f32, 32)) << to_string(tuning) << " by " << scale;
    }
  }
}

TEST_P(Softmax, TheLogarithmKeepsWhatTheSoftmaxRoundsToZero) {
  const DeviceTensor x(device(), f32, {3, 3}, {0, -500, -inf, -inf, -inf, -inf, 1, inf, 1});
  softmax(x, x, stream(), {.log = true});
  const Numbers y = x.read();
  EXPECT_EQ(Numbers(y.begin(), y.begin() + 3), Numbers({0, -500, -inf}));
  EXPECT_TRUE(std::all_of(y.begin() + 3, y.end(), [](double value) { return std::isnan(value); }));
}

TEST_P(Softmax, RowsAtEveryMisalignment) {
  for (const std::int64_t width : {1, 9, 130, 256, 1031}) {
    const Numbers values = normal(9 * width, bf16, 7, 3);
    for (const std::int64_t shift : {0, 3}) {
      const GuardedTensor x(device(), bf16, {9, width}, {width + 3, 1}, values, 3);
      const GuardedTensor y(device(), bf16, {9, width}, {width + 11, 1}, {}, shift);
      softmax(x, y, stream(), {.tuning = {{width < 1000 ? 32 : 128, 16, 1}}});
      EXPECT_TRUE(is_softmax_of(y, values)) << width << " shifted by " << shift;
    }
  }
}

TEST_P(Softmax, TheWorkspaceIsStatedAndCanBeTheCallers) {
  const Numbers values = normal(40000, f16, 8);
  const GuardedTensor x(device(), f16, {2, 20000}, {1, 2}, values);
  const GuardedTensor y(device(), f16, {2, 20000});
  const TensorView held = y.slice(1, 0, 16384);
  EXPECT_EQ(plan_softmax(held, held, device()).workspace_bytes, 0);
  SoftmaxOptions options{.tuning = {{8, 8, 1}}};
  const SoftmaxPlan plan = plan_softmax(x, y, device(), options);
  EXPECT_TRUE(plan.repacks_x && !plan.repacks_y);
  const GuardedTensor memory(device(), f16, {static_cast<std::int64_t>(plan.workspace_bytes / 2)});
  options.workspace = {memory.data(), plan.workspace_bytes - 1};
  EXPECT_TRUE(
      fails(ErrorKind::argument, {"this call needs"}, [&] { softmax(x, y, stream(), options); }));
  options.workspace = {memory.data(), plan.workspace_bytes};
  softmax(x, y, stream(), options);
  EXPECT_TRUE(is_softmax_of(y, values));
  EXPECT_EQ(memory.read()[0], values[0]);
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
  EXPECT_TRUE(fails(ErrorKind::argument, {"scale is inf"},
                    [&] { softmax(x, x, stream(), {.scale = INFINITY}); }));
  softmax(x.slice(1, 0, 0), x.slice(1, 0, 0), stream());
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
