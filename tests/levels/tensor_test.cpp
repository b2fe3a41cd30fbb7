#include "short_kernels.hpp"
#include "support/device_test.hpp"
#include "support/random_expression.hpp"
#include "support/reference.hpp"

#include <lanewise/ops.hpp>

namespace lanewise::test {
namespace {

class TensorLevel : public DeviceTest {
 protected:
  [[nodiscard]] GuardedTensor holding(DType dtype, const Matrix& matrix, const Dims& strides = {},
                                      std::int64_t shift = 0) const {
    return {device(), dtype, {matrix.rows, matrix.columns}, strides, matrix.values, shift};
  }

  static Matrix random_matrix(DType dtype, std::int64_t rows, std::int64_t columns,
                              std::uint64_t seed) {
    return {rows, columns, normal(rows * columns, dtype, seed)};
  }

  [[nodiscard]] testing::AssertionResult normalises(DType dtype, std::int64_t width,
                                                    const FusedOptions& options = {}) const {
    static const Fused rms_norm("rms_norm", examples::tensor_rms_norm);
    const Matrix x = random_matrix(dtype, 3, width, 1);
    const Matrix residual = random_matrix(dtype, 3, width, 2);
    const Matrix weight = random_matrix(dtype, 1, width, 3);
    const GuardedTensor y(device(), dtype, {3, width});
    const GuardedTensor carried = holding(dtype, residual);
    rms_norm({holding(dtype, x), carried, holding(dtype, weight)}, {y, carried}, stream(), options);
    const Matrix sum = x + residual;
    const Matrix scale = rsqrt((sum * sum).sum(1) / static_cast<double>(width) + 1e-6);
    const auto first = close(carried.read(), sum.values, dtype);
    return !first ? first
                  : close(y.read(), (sum * scale * weight).values, dtype, dtype == f32 ? 32 : 1.01);
  }
};

INSTANTIATE_TEST_SUITE_P(On, TensorLevel, DeviceTest::backends(), DeviceTest::name);

TEST_P(TensorLevel, SoftmaxOfAnyWidth) {
  const Fused fused("softmax", examples::tensor_softmax);
  for (const DType dtype : {bf16, f32}) {
    for (const std::int64_t width : {1, 2, 7, 40, 255, 1024, 1031, 16384, 50257, 131072}) {
      const Matrix x = random_matrix(dtype, width < 2000 ? 19 : 2, width, 1);
      const GuardedTensor y(device(), dtype, {x.rows, width});
      fused({holding(dtype, x)}, {y}, stream());
      EXPECT_TRUE(close(y.read(), reference_softmax(x.values, static_cast<std::size_t>(width)),
                        dtype, dtype == f32 ? 32 : 1.01))
          << to_string(y);
    }
  }
}

TEST_P(TensorLevel, RmsNormUpdatesItsResidualInPlace) {
  for (const std::int64_t width : {1, 5, 1024, 4099, 40000})
    EXPECT_TRUE(normalises(bf16, width)) << width;
  EXPECT_TRUE(normalises(f32, 3001));
}

TEST_P(TensorLevel, RowsInRegistersSharedMemoryAndStreamed) {
  for (const RowTuning& tuning : {RowTuning{1, 8, 1},
                                  {16, 16, 1},
                                  {128, 16, 4},
                                  {128, 64, 1, true},
                                  {128, 32, 2, true},
                                  {128, 8, 2}}) {
    for (const std::int64_t width : {8000, 7777})
      EXPECT_TRUE(normalises(bf16, width, {tuning})) << to_string(tuning) << ", " << width;
    const Matrix x = random_matrix(f16, 2, 9001, 1);
    const GuardedTensor y(device(), f32, {2, 9001});
    Fused("double", [](const Tensor& t) { return t * 2; })({holding(f16, x)}, {y}, stream(),
                                                           {tuning});
    EXPECT_EQ(y.read(), (x * 2).values) << to_string(tuning);
  }
}

TEST_P(TensorLevel, RandomExpressionsOnRandomViews) {
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    std::mt19937_64 random(seed);
    const auto pick = [&]<class T>(std::initializer_list<T> from) {
      return std::data(from)[random() % from.size()];
    };
    const std::int64_t rows = pick({1, 3, 9});
    const std::int64_t width = pick({1, 3, 32, 100, 264, 1001, 4096});
    std::vector<Matrix> expected;
    std::vector<GuardedTensor> inputs;
    for (std::uint64_t i = 0; i < 3; ++i) {
      const DType dtype = pick({bf16, f16, f32});
      const Matrix& matrix = expected.emplace_back(
          random_matrix(dtype, i == 0 ? rows : pick({rows, std::int64_t{1}}),
                        i == 0 ? width : pick({width, width, std::int64_t{1}}), seed * 3 + i));
      inputs.push_back(holding(dtype, matrix,
                               pick({Dims{}, Dims{}, Dims{width + 8, 1}, Dims{1, rows}}),
                               pick({0, 0, 1})));
    }
    const auto outputs_of = [&]<class T>(std::vector<T> values) {
      add_random_results(values, seed, 8);
      return std::vector{values.back() + values[0], (values[6] - values[0]).max(-1)};
    };
    const Fused fused("random", [&](const Tensor& a, const Tensor& b, const Tensor& c) {
      return outputs_of(std::vector{a, b, c});
    });
    const GuardedTensor wide(device(), f32, {rows, width}, pick({Dims{}, Dims{}, Dims{1, rows}}));
    const GuardedTensor narrow(device(), f32, {rows});
    fused({inputs[0], inputs[1], inputs[2]}, {wide, narrow}, stream());
    expected = outputs_of(expected);
    EXPECT_TRUE(close(wide.read(), expected[0].values, f32, 2000)) << "seed " << seed;
    EXPECT_TRUE(close(narrow.read(), expected[1].values, f32, 2000)) << "seed " << seed;
  }
}

TEST_P(TensorLevel, BroadcastsAcrossManyAxesAndTakesNumbers) {
  const Fused affine("affine",
                     [](const Tensor& x, const Tensor& y, const Tensor& z) { return x * y + z; });
  const DeviceTensor x(device(), f32, {2, 1, 3, 1}, counting(6));
  const DeviceTensor y(device(), bf16, {2, 1, 5}, counting(10));
  const GuardedTensor out(device(), f32, {2, 2, 3, 5});
  affine({x, y, 0.5}, {out}, stream());
  EXPECT_EQ(out.read(), sequence(60, [](auto i) {
              const auto product = (i / 30 * 3 + i / 5 % 3) * (i / 15 % 2 * 5 + i % 5);
              return 0.5 + static_cast<double>(product);
            }));
}

TEST_P(TensorLevel, IntegersAndPositionsGiveAnArgmaxAndAPick) {
  const Fused fused("pick", [](const Tensor& x, const Tensor& label) {
    return std::vector{where(x == x.max(), x.positions(), 1 << 30).min(),
                       where(x.positions().to(i64) == label, x, 0).sum()};
  });
  for (const std::int64_t width : {10, 70001}) {
    const auto at = [&](std::int64_t i) {
      return static_cast<double>(i == 7 || i >= 2 * width - 2 ? 9 : i % 5);
    };
    const GuardedTensor best(device(), i32, {2}, {}, {0, 0});
    const GuardedTensor picked(device(), f32, {2});
    fused({DeviceTensor(device(), bf16, {2, width}, sequence(2 * width, at)),
           DeviceTensor(device(), i64, {2, 1}, {3, 4})},
          {best, picked}, stream());
    EXPECT_EQ(best.read(), (Numbers{7, static_cast<double>(width - 2)}));
    EXPECT_EQ(picked.read(), (Numbers{3, at(width + 4)}));
  }
}

TEST_P(TensorLevel, NarrowIntegersAreSummedWideAndNumbersAreExact) {
  const Fused fused("count", [](const Tensor& x, const Tensor& limit) {
    return std::vector{x.sum(), (x.to(f32) > limit).sum()};
  });
  const DeviceTensor x(device(), i8, {1, 64}, Numbers(64, 100));
  const GuardedTensor sum(device(), i32, {1}), count(device(), i32, {1});
  fused({x, 99}, {sum, count}, stream());
  EXPECT_EQ(sum.read(), Numbers{6400});
  EXPECT_EQ(count.read(), Numbers{64});
  EXPECT_TRUE(fails(ErrorKind::argument, {"cannot hold 123456789"},
                    [&] { fused({x, 123456789}, {sum, count}, stream()); }));
}

TEST_P(TensorLevel, RotatesInterleavedPairsInPlace) {
  const Fused rotate(
      "rotary", [](const Tensor& a, const Tensor& b, const Tensor& cosine, const Tensor& sine) {
        return std::vector{a * cosine - b * sine, b * cosine + a * sine};
      });
  const DeviceTensor q(device(), bf16, {2, 4}, counting(8));
  const DeviceTensor cosines(device(), f32, {2}, {1, 0}), sines(device(), f32, {2}, {0, 1});
  const TensorView even = q.every(-1, 2), odd = q.every(-1, 2, 1);
  rotate({even, odd, cosines.unsqueeze(-1), sines.unsqueeze(1)}, {even, odd}, stream());
  EXPECT_EQ(q.read(), (Numbers{0, 1, 2, 3, -5, 4, -7, 6}));
  EXPECT_EQ(q.every(1, 3).shape(), (Dims{2, 2}));
  EXPECT_EQ(q.every(1, 2, 9).shape(), (Dims{2, 0}));
  EXPECT_TRUE(fails(ErrorKind::argument, {"step"}, [&] { (void)q.every(1, 0); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"no axis 3"}, [&] { (void)q.unsqueeze(3); }));
}

TEST_P(TensorLevel, EmptyRowsSumToZero) {
  const Fused total("total", [](const Tensor& x) { return x.sum(); });
  const GuardedTensor out(device(), f32, {3});
  total({DeviceTensor(device(), f32, {3, 0})}, {out}, stream());
  EXPECT_EQ(out.read(), Numbers(3, 0));
  total({DeviceTensor(device(), f32, {0, 4})}, {DeviceTensor(device(), f32, {0})}, stream());
  Fused("same", [](const Tensor& x) { return x; })({DeviceTensor(device(), f32, {3, 0})},
                                                   {DeviceTensor(device(), f32, {3, 0})}, stream());
}

class TensorLevelAnywhere : public TensorLevel {};
INSTANTIATE_TEST_SUITE_P(On, TensorLevelAnywhere, DeviceTest::every_family(), DeviceTest::name);

TEST_P(TensorLevelAnywhere, RowsThatNeedACluster) { EXPECT_TRUE(normalises(bf16, 100003)); }

TEST_P(TensorLevelAnywhere, MatmulsBecomeTheLibrarysGemm) {
  const Matrix x = random_matrix(bf16, 70, 72, 1);
  const Matrix gate = random_matrix(bf16, 136, 72, 2);
  const Matrix up = random_matrix(bf16, 136, 72, 3);
  const GuardedTensor out(device(), f32, {70, 136});
  Fused("swiglu", examples::tensor_swiglu)(
      {holding(bf16, x), holding(bf16, gate), holding(bf16, up)}, {out}, stream());
  EXPECT_TRUE(
      close(out.read(), reference_swiglu(x.values, gate.values, up.values, 70, 136), f32, 200));

  const Matrix bias = random_matrix(f32, 1, 136, 4);
  const Fused layer("layer", [](const Tensor& a, const Tensor& w, const Tensor& b,
                                const Tensor& scale) { return gelu(matmul(a, w) * scale + b); });
  layer({holding(bf16, x), holding(bf16, up.transposed()), holding(f32, bias), 0.25}, {out},
        stream());
  const Matrix product(70, 136, reference_product(x.values, up.values, 70, 136));
  EXPECT_TRUE(close(out.read(), gelu(product * 0.25 + bias).values, f32, 200));
}

testing::AssertionResult is_refused(
    const std::string& reason, const std::function<Tensor(const Tensor&, const Tensor&)>& body) {
  return fails(ErrorKind::trace, {"tensor_test.cpp:", "cannot be fused", reason},
               [&] { (void)Fused("bad", body); });
}

TEST(TensorLevelRefusals, SayWhyItCannotBeOneKernel) {
  EXPECT_TRUE(is_refused("only elementwise",
                         [](const auto& a, const auto& b) { return matmul(a, b).cumsum(); }));
  EXPECT_TRUE(
      is_refused("cannot reduce", [](const auto& a, const auto& b) { return matmul(a, b).sum(); }));
  EXPECT_TRUE(is_refused("not computed tensors",
                         [](const auto& a, const auto& b) { return matmul(a * 2, b); }));
  EXPECT_TRUE(is_refused("same first operand",
                         [](const auto& a, const auto& b) { return matmul(a, b) + matmul(b, a); }));
  EXPECT_TRUE(is_refused("transposed view", [](const auto& a, const auto& b) {
    return a.transposed() + matmul(a, b);
  }));
  EXPECT_TRUE(is_refused("1000 operations", [](Tensor a, const auto&) {
    for (int i = 0; i < 1100; ++i) a = a + 1;
    return a;
  }));
}

TEST(TensorLevelRefusals, BadCallsNameTheirCause) {
  const Device device = Device::simulator(Target::sm_90a);
  const Fused add("add", [](const Tensor& a, const Tensor& b) { return a + b; });
  const DeviceTensor x(device, f32, {4, 4}, counting(16));
  const DeviceTensor y(device, f32, {4, 4});
  const auto call = [&](const std::vector<LaunchArgument>& inputs, const TensorView& out) {
    return [=] { add(inputs, {out}, device.stream()); };
  };
  EXPECT_TRUE(fails(ErrorKind::argument, {"add", "2 input(s)"}, call({x}, y)));
  EXPECT_TRUE(fails(ErrorKind::argument, {"tensor_test.cpp:", "[4, 3]", "broadcast"},
                    call({x, x.slice(1, 0, 3)}, y)));
  EXPECT_TRUE(fails(ErrorKind::argument, {"output 0", "shape"}, call({x, x}, y.slice(0, 0, 3))));
  EXPECT_TRUE(fails(ErrorKind::argument, {"overlap"}, call({x, x.transposed()}, x)));
  EXPECT_TRUE(fails(ErrorKind::trace, {"tensor_test.cpp:", "f32", "i32"},
                    call({x, DeviceTensor(device, i32, {4})}, y)));
  EXPECT_TRUE(fails(ErrorKind::trace, {"output 0", ".to("},
                    call({x, x}, DeviceTensor(device, i32, {4, 4}))));
  EXPECT_EQ(x.read(), counting(16));
}

}  // namespace
}  // namespace lanewise::test
