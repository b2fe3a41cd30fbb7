#include "support/device_test.hpp"
#include "support/gemm_tunings.hpp"
#include "support/reference.hpp"

#include <lanewise/ops.hpp>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

namespace lanewise::test {
namespace {

/// Products of [rows, depth] by [columns, depth] transposed.
class GemmFeatures : public DeviceTest {
 protected:
  static constexpr std::int64_t rows = 72;
  static constexpr std::int64_t columns = 88;
  static constexpr std::int64_t depth = 136;

  [[nodiscard]] GuardedTensor random(DType dtype, const Dims& shape, const Dims& strides = {},
                                     double deviation = 1) {
    return {device(), dtype, shape, strides,
            normal(TensorView(nullptr, dtype, shape).size(), dtype, ++seed_, deviation)};
  }

  /// Of every batch in turn; an operand with one matrix serves them all.
  static Numbers products(const GuardedTensor& a, const GuardedTensor& w,
                          std::int64_t batches = 1) {
    const auto matrix = [](const GuardedTensor& tensor, std::int64_t batch) {
      const Numbers all = tensor.read();
      const std::int64_t size = tensor.extent(-2) * tensor.extent(-1);
      const auto first = all.begin() + (size == tensor.size() ? 0 : batch * size);
      return Numbers(first, first + size);
    };
    Numbers all;
    for (std::int64_t batch = 0; batch < batches; ++batch) {
      const Numbers one = reference_product(matrix(a, batch), matrix(w, batch),
                                            static_cast<std::size_t>(a.extent(-2)),
                                            static_cast<std::size_t>(w.extent(-2)));
      all.insert(all.end(), one.begin(), one.end());
    }
    return all;
  }

 private:
  std::uint64_t seed_ = 0;
};
INSTANTIATE_TEST_SUITE_P(On, GemmFeatures, DeviceTest::every_family(), DeviceTest::name);

TEST_P(GemmFeatures, AlphaBetaAndBiasInEveryTypeAndLayout) {
  const GuardedTensor a = random(f16, {rows, depth});
  const GuardedTensor w = random(f16, {columns, depth});
  for (const GemmTuning& tuning : tunings_of_each_kind(family())) {
    for (const auto& [dtype, strides] : {std::pair{f16, Dims()},
                                         {f32, Dims()},
                                         {f16, Dims{1, rows}},
                                         {f32, Dims{columns + 1, 1}}}) {
      const GuardedTensor c = random(dtype, {rows, columns}, strides);
      const GuardedTensor bias = random(dtype == f16 ? f32 : bf16, {columns});
      Numbers expected = products(a, w);
      const Numbers before = c.read();
      const Numbers biases = bias.read();
      for (std::size_t i = 0; i < expected.size(); ++i)
        expected[i] = -0.5 * expected[i] + 3 * before[i] + biases[i % columns];
      gemm(a, w.transposed(), c, stream(),
           {.alpha = -0.5, .beta = 3, .c = c, .bias = bias, .tuning = tuning});
      EXPECT_TRUE(close(c.read(), expected, dtype, dtype == f32 ? 64 : 1.01))
          << to_string(tuning) << to_string(c);
    }
  }
}

TEST_P(GemmFeatures, WhatIsMultipliedByZeroIsNotRead) {
  const GuardedTensor a = random(bf16, {8, 8});
  const GuardedTensor not_numbers(device(), bf16, {8, 8});
  const GuardedTensor out(device(), bf16, {8, 8});
  gemm(a, a.transposed(), out, stream(), {.beta = 0, .c = not_numbers});
  EXPECT_TRUE(close(out.read(), products(a, a), bf16, 1.01));
  gemm(not_numbers, not_numbers, out, stream(), {.alpha = 0, .beta = 1, .c = a});
  EXPECT_EQ(out.read(), a.read());
  const DeviceTensor for_each_row(device(), f32, {8, 1}, counting(8));
  gemm(a.slice(1, 0, 0), a.slice(0, 0, 0), out, stream(),
       {.alpha = INFINITY, .bias = for_each_row});
  EXPECT_EQ(out.read(),
            sequence(64, [](std::int64_t i) { return std::floor(static_cast<double>(i) / 8); }));
}

TEST_P(GemmFeatures, BatchesOwnOrShareTheirOperands) {
  for (const GemmTuning& tuning : tunings_of_each_kind(family())) {
    for (const auto& [a_shape, w_shape] : {std::pair{Dims{3, 20, 72}, Dims{3, 24, 72}},
                                           {{3, 20, 72}, {24, 72}},
                                           {{1, 20, 72}, {3, 24, 72}},
                                           {{3, 1, 72}, {24, 72}},
                                           {{3, 20, 60}, {24, 60}}}) {
      const GuardedTensor a = random(bf16, a_shape);
      const GuardedTensor w = random(bf16, w_shape);
      const GuardedTensor out(device(), bf16, {3, a_shape[1], 24});
      gemm(a, w.transposed(), out, stream(), {.tuning = tuning});
      EXPECT_TRUE(close(out.read(), products(a, w, 3), bf16, 1.01)) << to_string(a) << to_string(w);
    }
  }
}

TEST_P(GemmFeatures, ABatchStrideOfZeroAndABiasForEachRow) {
  const GuardedTensor a = random(bf16, {2, 16, 32});
  const GuardedTensor w = random(bf16, {2, 8, 32}, {0, 32, 1});
  const DeviceTensor bias(device(), f32, {16, 1}, counting(16));
  const GuardedTensor out(device(), f32, {2, 16, 8});
  gemm(a, w.transposed(), out, stream(), {.bias = bias});
  Numbers expected = products(a, w, 2);
  for (std::size_t i = 0; i < expected.size(); ++i) expected[i] += static_cast<int>(i / 8 % 16);
  EXPECT_TRUE(close(out.read(), expected, f32, 64));
}

TEST_P(GemmFeatures, FewRowsAndALongSumAreSplitAndRepeatExactly) {
  const GuardedTensor a = random(bf16, {3, 8200});
  const GuardedTensor w = random(bf16, {40, 8200});
  const GuardedTensor out(device(), f32, {3, 40});
  const GemmPlan plan = plan_gemm(a, w.transposed(), out, device());
  EXPECT_EQ(plan.tuning.schedule == GemmSchedule::split_k, family() == Target::sm_90a);
  gemm(a, w.transposed(), out, stream());
  const Numbers first = out.read();
  EXPECT_TRUE(close(first, products(a, w), f32, 512));
  for (int repeat = 0; repeat < (device().is_simulator() ? 1 : 50); ++repeat) {
    gemm(a, w.transposed(), out, stream());
    ASSERT_EQ(out.read(), first);
  }
}

class HopperGemm : public GemmFeatures {
 protected:
  void SetUp() override {
    GemmFeatures::SetUp();
    if (family() != Target::sm_90a) GTEST_SKIP() << "the portable kernels are forced";
  }
};
INSTANTIATE_TEST_SUITE_P(On, HopperGemm, DeviceTest::backends(), DeviceTest::name);

TEST_P(HopperGemm, SplitsAreAddedBeforeTheEpilogueInEachBatch) {
  const GuardedTensor a = random(bf16, {2, 20, 1400});
  const GuardedTensor w = random(bf16, {2, 35, 1400});
  for (const GemmTuning& tuning : {GemmTuning{64, 64, GemmSchedule::split_k, 2, 0, false, 9},
                                   {128, 64, GemmSchedule::cooperative, 2, 1, false, 9},
                                   {32, 128, GemmSchedule::cooperative, 1, 0, true, 25}}) {
    const GuardedTensor c = random(f32, {2, 20, 35});
    Numbers expected = products(a, w, 2);
    const Numbers before = c.read();
    for (std::size_t i = 0; i < expected.size(); ++i) expected[i] = 2 * expected[i] - before[i];
    const GemmOptions options{.alpha = 2, .beta = -1, .c = c, .tuning = tuning};
    EXPECT_EQ(plan_gemm(a, w.transposed(), c, device(), options).workspace_bytes,
              2 * tuning.splits * 20 * 36 * 4);
    gemm(a, w.transposed(), c, stream(), options);
    EXPECT_TRUE(close(c.read(), expected, f32, 512)) << to_string(tuning);
  }
}

TEST_P(HopperGemm, AWorkspaceTooSmallForSplitsIsRefusedOnlyIfTheyWereAskedFor) {
  const Device h100 = Device::precompiler(Target::sm_90a, {});
  const DeviceTensor x(h100, bf16, {64, 262144});
  const DeviceTensor out(h100, bf16, {64, 64});
  const GemmPlan split = plan_gemm(x, x.transposed(), out, h100);
  EXPECT_GT(split.tuning.splits, 1);
  const Workspace none{nullptr, 0};
  EXPECT_EQ(plan_gemm(x, x.transposed(), out, h100, {.workspace = none}).workspace_bytes, 0);
  gemm(x, x.transposed(), out, h100.stream(), {.workspace = none});
  EXPECT_TRUE(fails(ErrorKind::argument, {"the workspace has 0 bytes"}, [&] {
    gemm(x, x.transposed(), out, h100.stream(), {.tuning = split.tuning, .workspace = none});
  }));
}

TEST_P(HopperGemm, EachOfABlocksTilesGetsItsOwnPartOfC) {
  using enum GemmSchedule;
  const std::int64_t side = device().is_simulator() ? 520 : 4200;
  const GuardedTensor a = random(bf16, {side, 16});
  const Numbers product = products(a, a);
  for (const GemmTuning& tuning : {GemmTuning{64, 128, ping_pong, 2, 1},
                                   {128, 256, cooperative, 2},
                                   {256, 160, cooperative, 2, 1},
                                   {104, 256, cooperative, 1, 0, true},
                                   {128, 96, cooperative, 2}}) {
    const GuardedTensor c = random(bf16, {side, side});
    Numbers expected = c.read();
    std::ranges::transform(expected, product, expected.begin(), std::plus());
    gemm(a, a.transposed(), c, stream(), {.beta = 1, .c = c, .tuning = tuning});
    EXPECT_TRUE(close(c.read(), expected, bf16, 1.01)) << to_string(tuning);
  }
}

TEST_P(GemmFeatures, ThePlanNamesThePathAndTheWorkspaceCanBeTheCallers) {
  const GuardedTensor a(device(), f16, {64, 60}, {}, Numbers(3840, 1));
  const GuardedTensor b(device(), f16, {60, 128}, {}, Numbers(7680, 1));
  const GuardedTensor out(device(), f16, {64, 128}, {}, Numbers(8192, 5));
  const GemmPlan plan = plan_gemm(a, b, out, device());
  EXPECT_TRUE(plan.repacks_a && !plan.repacks_b);
  EXPECT_EQ(plan.stores_by_tma, plan.tuning.schedule != GemmSchedule::portable);
  EXPECT_EQ(plan.workspace_bytes, 64 * 64 * 2);
  EXPECT_FALSE(plan_gemm(a, b.slice(1, 0, 123), out.slice(1, 0, 123), device()).stores_by_tma);

  const GuardedTensor memory(device(), f16, {64 * 64});
  const auto refused = [&](const std::string& message, Workspace workspace) {
    return fails(ErrorKind::argument, {message},
                 [&] { gemm(a, b, out, stream(), {.workspace = workspace}); });
  };
  EXPECT_TRUE(refused("has 8191 bytes but this call needs 8192", {memory.data(), 8191}));
  EXPECT_TRUE(refused("aligned to 16 bytes", {memory.slice(0, 1, 1).data(), 8192}));
  EXPECT_TRUE(refused("'workspace' overlaps 'out'", {out.data(), 8192}));
  EXPECT_TRUE(refused("'workspace' overlaps 'an input'", {b.data(), 8192}));
  EXPECT_EQ(out.read(), Numbers(8192, 5));
  gemm(a, b, out, stream(), {.workspace = {{memory.data(), 8192}}});
  EXPECT_EQ(out.read(), Numbers(8192, 60));
  EXPECT_EQ(memory.read()[0], 1);
}

TEST_P(GemmFeatures, EachTargetUsesItsOwnKernelsUnlessThePortableOnesAreForced) {
  const GuardedTensor a = random(bf16, {rows, depth});
  const GuardedTensor w = random(bf16, {columns, depth});
  const GuardedTensor out(device(), bf16, {rows, columns});
  const GemmSchedule chosen = plan_gemm(a, w.transposed(), out, device()).tuning.schedule;
  EXPECT_EQ(chosen == GemmSchedule::tensor_memory, has_tensor_memory(family()));
  EXPECT_EQ(chosen < GemmSchedule::tensor_memory, family() == Target::sm_90a);
  EXPECT_EQ(plan_gemm(a, w.transposed(), out, device(), {.portable = true}).tuning.schedule,
            GemmSchedule::portable);
  EXPECT_EQ(plan_gemm_swiglu(a, w, w, out, device(), {.portable = true}).tuning.schedule,
            GemmSchedule::portable);
  gemm(a, w.transposed(), out, stream(), {.portable = true});
  EXPECT_TRUE(close(out.read(), products(a, w), bf16, 1.01));
}

TEST_P(GemmFeatures, GatedWeightsAsCheckpointsHoldThem) {
  const GuardedTensor x = random(bf16, {rows, depth});
  for (const auto& [strides, interleaved] :
       {std::pair{Dims(), false}, {Dims(), true}, {Dims{1, 2 * columns}, false}}) {
    const GuardedTensor w = random(bf16, {2 * columns, depth}, strides, 0.25);
    const GateAndUp weights = interleaved ? GateAndUp::interleaved(w) : GateAndUp::halves(w);
    const GuardedTensor out(device(), bf16, {rows, columns});
    EXPECT_EQ(plan_gemm_swiglu(x, weights.gate, weights.up, out, device()).workspace_bytes, 0);
    gemm_swiglu(x, weights.gate, weights.up, out, stream());
    const Numbers both = products(x, w);
    const Numbers expected = sequence(rows * columns, [&](std::int64_t i) {
      const auto first = static_cast<std::size_t>(interleaved ? 2 * i : i + i / columns * columns);
      return both[first] / (1 + std::exp(-both[first])) * both[first + (interleaved ? 1 : columns)];
    });
    EXPECT_TRUE(close(out.read(), expected, bf16, 1.05)) << to_string(weights.gate);
  }
}

TEST_P(GemmFeatures, EachActivationOverItsWholeRange) {
  const Numbers gates = sequence(264, [](std::int64_t i) {
    return i < 256 ? static_cast<double>(i - 128) / 16
                   : std::ldexp(i % 2 == 0 ? 1 : -1, static_cast<int>(i - 255) * 15);
  });
  const GuardedTensor gate(device(), bf16, {264, 1}, {}, gates);
  const DeviceTensor one(device(), bf16, {1, 1}, {1});
  const GuardedTensor out(device(), f32, {1, 264});
  const auto exact = [](GateActivation activation, double x) {
    if (activation == GateActivation::silu) return x / (1 + std::exp(-x));
    if (activation == GateActivation::gelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
  };
  for (const auto activation :
       {GateActivation::silu, GateActivation::gelu, GateActivation::gelu_tanh}) {
    gemm_swiglu(one, gate, {one.data(), bf16, {264, 1}, {0, 1}}, out, stream(),
                {.activation = activation});
    const Numbers results = out.read();
    for (std::size_t i = 0; i < gates.size(); ++i) {
      const double expected = exact(activation, gates[i]);
      EXPECT_NEAR(results[i], expected, 5e-7 * (1 + std::abs(expected))) << gates[i];
    }
  }
}

TEST_P(GemmFeatures, RefusesOptionsThatDoNotFit) {
  const GuardedTensor a = random(f16, {2, 8, 8});
  const DeviceTensor out(device(), f16, {2, 8, 8}, Numbers(128, 5));
  const auto refused = [&](const std::string& message, const GemmOptions& options) {
    return fails(ErrorKind::argument, {"gemm: ", message},
                 [&] { gemm(a, a, out, stream(), options); });
  };
  EXPECT_TRUE(refused("beta is 2 but there is no 'c'", {.beta = 2}));
  EXPECT_TRUE(
      refused("'bias' has shape [4], which does not broadcast", {.bias = {{a.data(), f16, {4}}}}));
  EXPECT_TRUE(refused("'bias' is i16 but must be", {.bias = {{a.data(), i16, {8}}}}));
  EXPECT_TRUE(refused("'out' overlaps 'c'", {.beta = 1, .c = out.transposed()}));
  EXPECT_TRUE(refused("'out' overlaps 'bias'", {.bias = {{out.data(), f16, {8}}}}));
  EXPECT_TRUE(fails(ErrorKind::argument, {"'a' has 2 batches but 'out' has 1"},
                    [&] { gemm(a, a, out.slice(0, 0, 1), stream()); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"'out' is bf16 but must be f16"},
                    [&] { gemm(a, a, {out.data(), bf16, out.shape()}, stream()); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"'out' overlaps"},
                    [&] { gemm(a, a, {a.data(), f16, a.shape(), {0, 0, 1}}, stream()); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"[2N,K]"}, [&] { GateAndUp::halves(a.slice(1, 0, 3)); }));
  EXPECT_EQ(out.read(), Numbers(128, 5));
}

}  // namespace
}  // namespace lanewise::test
