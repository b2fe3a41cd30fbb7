#include "support/device_test.hpp"
#include "support/reference.hpp"

#include <lanewise/ops.hpp>

#include <cmath>

namespace lanewise::test {
namespace {

class Attention : public DeviceTest {
 protected:
  struct Inputs {
    Numbers q;
    Numbers k;
    Numbers v;
  };

  static Inputs random_inputs(const AttentionProblem& p, DType dtype) {
    const std::int64_t per_position = p.batch * p.heads * p.head_dim;
    return {normal(per_position * p.queries, dtype, 1, 2), normal(per_position * p.keys, dtype, 2),
            normal(per_position * p.keys, dtype, 3)};
  }

  /// In memory order [B,S,H,D], each input starting `shift` elements further than the one before.
  [[nodiscard]] Numbers attend(const AttentionProblem& p, DType dtype, const Inputs& inputs,
                               const AttentionOptions& options, std::int64_t shift = 0) const {
    const auto placed = [&](std::int64_t length, const Numbers& values, std::int64_t order) {
      return GuardedTensor(device(), dtype, {p.batch, p.heads, length, p.head_dim},
                           {length * p.heads * p.head_dim, p.head_dim, p.heads * p.head_dim, 1},
                           values, order * shift);
    };
    const GuardedTensor out = placed(p.queries, {}, 4);
    attention(placed(p.queries, inputs.q, 1), placed(p.keys, inputs.k, 2),
              placed(p.keys, inputs.v, 3), out, stream(), options);
    return out.read();
  }

  [[nodiscard]] testing::AssertionResult matches(const AttentionProblem& p, DType dtype,
                                                 const AttentionOptions& options,
                                                 std::int64_t shift = 0) const {
    const Inputs inputs = random_inputs(p, dtype);
    const double scale = options.scale.value_or(1 / std::sqrt(p.head_dim));
    // The weights are rounded as well as the output.
    return close(attend(p, dtype, inputs, options, shift),
                 reference_attention(inputs.q, inputs.k, inputs.v, p, options.causal, scale), dtype,
                 4)
           << " for " << p.queries << " x " << p.keys << " x " << p.head_dim
           << (options.causal ? " causal" : "");
  }
};

INSTANTIATE_TEST_SUITE_P(On, Attention, DeviceTest::every_family(), DeviceTest::name);

TEST_P(Attention, EveryVariantWithRaggedEdges) {
  for (const DType dtype : {bf16, f16}) {
    for (const std::int64_t depth : {64, 128, 256}) {
      for (const bool causal : {false, true})
        EXPECT_TRUE(matches({1, 2, 270, 401, depth}, dtype, {.causal = causal}));
    }
  }
}

std::vector<std::pair<int, AttentionTuning>> tile_shapes(Target target) {
  if (target == Target::sm_90a) {
    return {{64, {192, 128}}, {64, {128, 128}},  {96, {192, 112}}, {96, {192, 96}},
            {128, {192, 80}}, {128, {128, 176}}, {192, {128, 96}}, {256, {128, 80}}};
  }
  if (has_tensor_memory(target))
    return {
        {64, {256, 128}}, {64, {256, 64}}, {96, {256, 128}}, {128, {256, 128}}, {128, {256, 64}}};
  return {{64, {128, 128}},  {96, {128, 48}},  {128, {128, 64}},
          {128, {128, 128}}, {192, {128, 64}}, {256, {128, 32}}};
}

TEST_P(Attention, EveryTileShape) {
  for (const auto& [depth, tuning] : tile_shapes(family())) {
    EXPECT_TRUE(matches(
        {1, device().is_simulator() ? 2 : 70, 390, device().is_simulator() ? 260 : 170, depth},
        bf16, {.causal = true, .tuning = tuning}))
        << to_string(tuning);
  }
}

TEST_P(Attention, ScoresThatKeepRisingOrFalling) {
  // Each tile of keys passes the last one's peak by less than the margin, or by more.
  const AttentionProblem problem{1, 1, 70, 1000, 64};
  for (const double slope : {1.0 / 128, 1.0 / 16, -1.0 / 16}) {
    Inputs inputs = random_inputs(problem, f16);
    inputs.q = sequence(70 * 64, [&](std::int64_t i) { return i % 64 == 0 ? slope : 0; });
    inputs.k = sequence(
        64000, [](std::int64_t i) { return i % 64 == 0 ? static_cast<double>(i) / 64 : 0; });
    for (const AttentionTuning& tuning : {AttentionTuning{prefill_queries(), 128}, {64, 64, 3}}) {
      EXPECT_TRUE(close(attend(problem, f16, inputs, {.scale = 1, .tuning = tuning}),
                        reference_attention(inputs.q, inputs.k, inputs.v, problem, false, 1), f16,
                        4))
          << slope;
    }
  }
}

TEST_P(Attention, AnyLengths) {
  for (const auto& [queries, keys] :
       {std::pair{1, 1}, {1, 700}, {500, 3}, {256, 256}, {385, 129}, {128, 352}}) {
    for (const bool causal : {false, true}) {
      EXPECT_TRUE(matches({1, 1, queries, keys, 64}, bf16, {.causal = causal}));
      EXPECT_TRUE(matches({1, 1, queries, keys, 128}, bf16, {.causal = causal, .scale = 0.05F}));
    }
  }
}

TEST_P(Attention, ManyTilesForEachBlock) {
  const std::int64_t batch = device().is_simulator() ? 1 : 29;
  for (const bool causal : {false, true})
    EXPECT_TRUE(matches({batch, 5, 300, 200, 128}, bf16, {.causal = causal}));
}

TEST_P(Attention, CausalMasksAlignBottomRight) {
  const auto rows = [](const Numbers& each) {
    return sequence(std::ssize(each) * 64,
                    [&](std::int64_t i) { return each[static_cast<std::size_t>(i / 64)]; });
  };
  EXPECT_EQ(attend({1, 1, 2, 5, 64}, f16, {Numbers(128, 0), Numbers(320, 0), rows({1, 2, 3, 4, 5})},
                   {.causal = true}),
            rows({2.5, 3}));
  EXPECT_EQ(attend({1, 1, 5, 2, 64}, f16, {Numbers(320, 0), Numbers(128, 0), rows({1, 2})},
                   {.causal = true}),
            rows({0, 0, 0, 1, 1.5}));
}

TEST_P(Attention, ANanKeyInAnyColumnIsNotDropped) {
  const AttentionProblem problem{1, 1, 70, 64, 64};
  for (const std::size_t key : {0U, 63U}) {
    Inputs inputs = random_inputs(problem, bf16);
    inputs.k[64 * key] = NAN;
    EXPECT_TRUE(close(attend(problem, bf16, inputs, {}), Numbers(inputs.q.size(), NAN), bf16));
  }
}

TEST_P(Attention, NoKeysGiveZeros) {
  for (const bool causal : {false, true})
    EXPECT_TRUE(matches({2, 2, 5, 0, 64}, bf16, {.causal = causal}));
}

TEST_P(Attention, UnalignedTensors) { EXPECT_TRUE(matches({2, 2, 33, 47, 64}, f16, {}, 1)); }

TEST_P(Attention, HugeScoresOfEitherSignStayFinite) {
  const AttentionProblem problem{1, 1, 64, 300, 128};
  for (const auto& [dtype, size] : {std::pair{f16, 0x1p14}, {bf16, 0x1p14}, {bf16, 0x1p56}}) {
    Inputs inputs = random_inputs(problem, dtype);
    // Every score of a query has its sign, and one key leads by far.
    inputs.q = sequence(std::ssize(inputs.q), [&, s = size](std::int64_t i) {
      return i / 128 % 2 == 0 ? 1.25 * s : -1.75 * s;
    });
    inputs.k = sequence(std::ssize(inputs.k), [&, s = size](std::int64_t i) {
      return s * (i / 128 == 7 ? 1.875 : i / 128 == 250 ? 1.125 : 1.5);
    });
    EXPECT_TRUE(close(attend(problem, dtype, inputs, {}),
                      reference_attention(inputs.q, inputs.k, inputs.v, problem, false, 1), dtype,
                      2));
  }
}

TEST_P(Attention, RefusesWhatItCannotTake) {
  const DeviceTensor x(device(), bf16, {1, 2, 4, 64});
  const DeviceTensor out(device(), bf16, x.shape(), Numbers(512, 5));
  const auto refused = [](const std::string& message, const std::function<void()>& call) {
    return fails(ErrorKind::argument, {"attention: ", message}, call);
  };
  const TensorView narrow = x.slice(3, 0, 44);
  EXPECT_TRUE(refused("head dimension is 44",
                      [&] { attention(narrow, narrow, narrow, out.slice(3, 0, 44), stream()); }));
  EXPECT_TRUE(refused("'v' has shape [1, 2, 3, 64]",
                      [&] { attention(x, x, x.slice(2, 0, 3), out, stream()); }));
  EXPECT_TRUE(refused("scale is -1", [&] { attention(x, x, x, out, stream(), {.scale = -1}); }));
  EXPECT_TRUE(refused("'out' overlaps 'q'", [&] { attention(out, x, x, out, stream()); }));
  EXPECT_EQ(out.read(), Numbers(512, 5));
}

TEST_P(Attention, KeyTilesAgreeOnALargeMaximum) {
  // Exact scores: 4000^2 + 1 for the first half of the keys, and 4000^2 for the rest.
  const AttentionProblem problem{1, 1, 1, 256, 64};
  const auto row = [](std::int64_t i) {
    return i % 64 == 0 ? 4000 : i % 64 == 1 && i < 8192 ? 1.0 : 0;
  };
  const Inputs inputs{sequence(64, row), sequence(16384, row),
                      sequence(16384, [](std::int64_t i) { return i < 8192 ? 1 : 0; })};
  for (const AttentionTuning& tuning :
       {AttentionTuning{prefill_queries(), 128}, {64, 64}, {64, 64, 4}}) {
    EXPECT_TRUE(close(attend(problem, f16, inputs, {.scale = 1, .tuning = tuning}),
                      Numbers(64, 1 / (1 + std::exp(-1))), f16, 2));
  }
}

TEST_P(Attention, ALargeScaleCannotOverflowTheMaximum) {
  for (const double sign : {1, -1}) {
    Inputs inputs{Numbers(64, 0), Numbers(128, 0),
                  sequence(128, [](std::int64_t i) { return i < 64 ? 1 : 3; })};
    inputs.q[0] = 0x1p63;
    inputs.k[0] = sign * 0x1p64;
    inputs.k[64] = sign * 0x1p63;
    EXPECT_EQ(attend({1, 1, 1, 2, 64}, bf16, inputs, {.scale = 4}), Numbers(64, sign > 0 ? 1 : 3));
  }
}

}  // namespace
}  // namespace lanewise::test
