// Tensor-level functions that one walk along the rows cannot compute.

#include "gallery/layer_norm_backward.hpp"
#include "support/device_test.hpp"

namespace lanewise::test {
namespace {

class Stages : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, Stages, DeviceTest::backends(), DeviceTest::name);

TEST_P(Stages, LongColumnsAreSharedAmongBlocks) {
  constexpr std::int64_t rows = 3001, columns = 24;
  const auto element = [](std::int64_t i) {
    return static_cast<double>(i / columns % 3 + i % columns);
  };
  const GuardedTensor centred(device(), f32, {rows, columns}), sums(device(), f32, {columns});
  const Fused fused("columns",
                    [](const Tensor& x) { return std::vector{x - x.max(-2), x.sum(-2)}; });
  fused({DeviceTensor(device(), bf16, {rows, columns}, sequence(rows * columns, element))},
        {centred, sums}, stream());
  EXPECT_EQ(centred.read(), sequence(rows * columns, [](auto i) {
              return static_cast<double>(i / columns % 3 - 2);
            }));
  EXPECT_EQ(sums.read(),
            sequence(columns, [](auto c) { return static_cast<double>(3000 + rows * c); }));
}

TEST_P(Stages, TakesRowsAndLabelsAndRotatesHalves) {
  const Fused fused(
      "embed", [](const Tensor& table, const Tensor& ids, const TensorScalar<u64>& seed) {
        const Tensor rows = table.take(ids, 0);
        const std::vector<Tensor> halves = table.split(-1, 2);
        return std::vector{rows, table.take(ids, -1), concatenate({-halves[1], halves[0]}, -1),
                           random_uniform(seed, ids)};
      });
  const GuardedTensor rows(device(), f32, {3, 16}), picked(device(), f32, {3}),
      turned(device(), f32, {3, 16}), drawn(device(), f32, {3});
  constexpr std::uint64_t seed = 0xfedcba9876543210U;
  fused({DeviceTensor(device(), bf16, {3, 16}, counting(48)),
         DeviceTensor(device(), i64, {3, 1}, {2, 7, 0}), seed},
        {rows, picked, turned, drawn}, stream());
  EXPECT_EQ(rows.read(), sequence(48, [](auto i) {
              return static_cast<double>(i < 16 ? i + 32 : i < 32 ? 0 : i - 32);
            }));
  EXPECT_EQ(picked.read(), (Numbers{2, 23, 32}));
  EXPECT_EQ(turned.read(),
            sequence(48, [](auto i) { return static_cast<double>(i % 16 < 8 ? -i - 8 : i - 8); }));
  EXPECT_EQ(drawn.read(),
            (Numbers{random_uniform(seed, 2), random_uniform(seed, 7), random_uniform(seed, 0)}));
}

TEST_P(Stages, ABagOfEmbeddingsIsSummedInVectors) {
  constexpr std::int64_t bags = 3, each = 5, width = 136;
  const Fused fused(
      "bag", [](const Tensor& table, const Tensor& ids) { return table.take(ids, -2).sum(-2); });
  const DeviceTensor table(device(), f32, {12, width}, counting(12 * width));
  const DeviceTensor ids(device(), i32, {bags, each, 1}, counting(bags * each));
  const GuardedTensor sums(device(), f32, {bags, width});
  fused({table, ids}, {sums}, stream());
  // The last bag's ids run past the table.
  const Numbers first_rows{10, 35, 21}, counts{5, 5, 2};
  EXPECT_EQ(sums.read(), sequence(bags * width, [&](auto i) {
              const auto bag = static_cast<std::size_t>(i / width);
              return first_rows[bag] * width + counts[bag] * static_cast<double>(i % width);
            }));
  for (const Kernel& kernel : fused.kernels(Target::sm_90a, {table, ids}, {sums}))
    EXPECT_TRUE(contains(explain(kernel), {"global load of 16 bytes"}));
}

TEST_P(Stages, RowsThatAreFetchedAheadArriveInTheirTurn) {
  const Fused fused("ahead", [](const Tensor& x, const Tensor& scale) {
    return std::vector{x * scale - x.max(), (x * scale).sum_rows()};
  });
  // Several groups of threads in a block, or one; and more rows than run at once.
  for (const auto& [rows, width] : {std::pair{9001, 24}, {301, 1000}, {301, 4096}}) {
    const auto element = [n = width](std::int64_t i) {
      return static_cast<double>(i % n % 2 + i / n % 3);
    };
    const auto scale = [](std::int64_t row) { return static_cast<double>(row % 5); };
    const std::int64_t count = std::int64_t{rows} * width;
    const GuardedTensor each(device(), f32, {rows, width}), sums(device(), f32, {width});
    fused({DeviceTensor(device(), bf16, {rows, width}, sequence(count, element)),
           DeviceTensor(device(), f16, {rows, 1}, sequence(rows, scale))},
          {each, sums}, stream());
    Numbers totals(static_cast<std::size_t>(width));
    EXPECT_EQ(each.read(), sequence(count, [&, n = width](auto i) {
                totals[static_cast<std::size_t>(i % n)] += element(i) * scale(i / n);
                return element(i) * scale(i / n) - element(i / n * n + 1);
              }));
    EXPECT_EQ(sums.read(), totals);
  }
}

TEST_P(Stages, SumsOverNoRowsAreZero) {
  const Fused fused("sums", [](const Tensor& x) { return std::vector{x * 2, x.sum_rows()}; });
  for (const Dims& shape : {Dims{0, 5}, Dims{0, 3, 5}, Dims{3, 0, 5}}) {
    const GuardedTensor sums(device(), f32, {5});
    fused({DeviceTensor(device(), f32, shape)}, {DeviceTensor(device(), f32, shape), sums},
          stream());
    EXPECT_EQ(sums.read(), Numbers(5, 0)) << to_string(shape);
  }
}

TEST(StagePlans, SumsOverRowsShareTheRowsPass) {
  const TensorView rows(nullptr, bf16, {8, 512, 4096}), line(nullptr, f32, {4096}),
      each(nullptr, f32, {8, 512, 1});
  const std::vector<Kernel> kernels =
      Fused("gradients", gallery::layer_norm_gradients)
          .kernels(Target::sm_90a, {rows, rows, line, each, each}, {rows, line, line});
  EXPECT_TRUE(contains(explain(kernels.at(0)),
                       {"in the same pass", "24 x cp.async of 16 bytes", "into 2 stages"}));
  for (const Kernel& later : std::span(kernels).subspan(1))
    EXPECT_FALSE(contains(to_string(later), {"bf16"}));
}

TEST(StagePlans, ARefusedCallNamesItsLineAndWritesNothing) {
  const Device device = Device::simulator(Target::sm_90a);
  const DeviceTensor x(device, f32, {4, 4}, counting(16)), y(device, f32, {4, 4}, Numbers(16, 7)),
      sums(device, i32, {4});
  const auto refusal = [&](ErrorKind kind, const std::string& reason,
                           const std::function<Tensor(const Tensor&)>& second) {
    return fails(kind, {"stages_test.cpp:", reason}, [&] {
      Fused("bad", [&](const Tensor& t) { return std::vector{t * 2, second(t)}; })({x}, {y, sums},
                                                                                   device.stream());
    });
  };
  EXPECT_TRUE(
      refusal(ErrorKind::trace, "output 1 is i32", [](const Tensor& t) { return t.sum(-2); }));
  EXPECT_TRUE(
      refusal(ErrorKind::argument, "no axis -3", [](const Tensor& t) { return t.sum(-3); }));
  EXPECT_TRUE(
      refusal(ErrorKind::trace, "-2 down the columns", [](const Tensor& t) { return t.sum(0); }));
  EXPECT_TRUE(refusal(ErrorKind::argument, "no 3 equal parts",
                      [](const Tensor& t) { return t.split(0, 3)[0]; }));
  EXPECT_TRUE(refusal(ErrorKind::argument, "reshaped to [-1, 3]",
                      [](const Tensor& t) { return t.reshaped({-1, 3}); }));
  EXPECT_TRUE(refusal(ErrorKind::argument, "no top 5",
                      [](const Tensor& t) { return t.top_k(0, 5).indices; }));
  EXPECT_TRUE(refusal(ErrorKind::trace, "must be an integer",
                      [](const Tensor& t) { return t.take(t.max(), 1).to(i32); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"overlap"}, [&] {
    Fused("turn", [](const Tensor& t) { return t.transposed(); })({x}, {x}, device.stream());
  }));
  EXPECT_EQ(y.read(), Numbers(16, 7));
}

}  // namespace
}  // namespace lanewise::test
