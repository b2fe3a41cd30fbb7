#include "support/attention_batch.hpp"
#include "support/device_test.hpp"

#include <lanewise/ops/attention_scores.hpp>

#include <cmath>

namespace lanewise::test {
namespace {

class AttentionBackward : public DeviceTest {
 protected:
  struct Found {
    Numbers q;
    Numbers k;
    Numbers v;
  };

  /// Of tensors that each hold these numbers, for dO = V.
  Found gradients(const Dims& queries, const Dims& keys, const Found& inputs,
                  AttentionOptions options, const AttentionBackwardOptions& own = {}) {
    const auto filled = [&](const Dims& shape, const Numbers& cycle) {
      return DeviceTensor(device(), bf16, shape,
                          sequence(TensorView(nullptr, bf16, shape).size(), [&](auto i) {
                            return cycle[static_cast<std::size_t>(i) % cycle.size()];
                          }));
    };
    const DeviceTensor q = filled(queries, inputs.q), k = filled(keys, inputs.k),
                       v = filled(keys, inputs.v);
    const GuardedTensor out(device(), bf16, queries), d_q(device(), bf16, queries);
    const GuardedTensor d_k(device(), bf16, keys), d_v(device(), bf16, keys);
    const GuardedTensor lse(device(), f32, std::span(queries.begin(), queries.end() - 1));
    options.lse = lse;
    attention(q, k, v, out, stream(), options);
    attention_backward(q, k, v, out, filled(queries, inputs.v), {d_q, d_k, d_v}, stream(), options,
                       own);
    return {d_q.read(), d_k.read(), d_v.read()};
  }

  static testing::AssertionResult is_near(const Numbers& actual, double expected,
                                          double margin = 0.01) {
    for (const double each : actual) {
      if (std::isnan(each) || std::abs(each - expected) > margin)
        return testing::AssertionFailure() << each;
    }
    return testing::AssertionSuccess();
  }
};
INSTANTIATE_TEST_SUITE_P(On, AttentionBackward, DeviceTest::every_family(), DeviceTest::name);

TEST_P(AttentionBackward, DenseBatchesOfSeveralTiles) {
  for (const std::int64_t depth : {64, 128}) {
    for (const bool deterministic : {false, true}) {
      const bool is_long = !device().is_simulator();
      AttentionBatch batch{.queries = {150},
                           .keys = {is_long ? 1300 : 270},
                           .heads = 2,
                           .depth = depth - 8,
                           .backward = {{deterministic}}};
      EXPECT_TRUE(batch.matches(device(), {.causal = deterministic}));
      if (family() != Target::sm_90a) continue;
      // More tiles than the simulator has blocks, and queries that see no key.
      batch = {.queries = {300, 300},
               .keys = {260, 260},
               .depth = depth,
               .dtype = f16,
               .backward = {{deterministic}}};
      EXPECT_TRUE(batch.matches(device(), {.window_right = 3}));
    }
  }
}

TEST_P(AttentionBackward, LongSequencesAddUpTheirQueriesInOnePass) {
  if (family() != Target::sm_90a) GTEST_SKIP() << "only Hopper's kernel chooses by length";
  for (const std::int64_t depth : {64, 120}) {
    const auto batch = [&](std::vector<std::int64_t> queries, std::vector<std::int64_t> keys,
                           KeyStorage storage, bool deterministic = false) {
      return AttentionBatch{.queries = std::move(queries),
                            .keys = std::move(keys),
                            .depth = depth,
                            .dtype = depth == 64 ? f16 : bf16,
                            .packs_queries = storage == KeyStorage::packed,
                            .storage = storage,
                            .backward = {{deterministic}}};
    };
    EXPECT_TRUE(batch({270}, {800}, KeyStorage::dense).matches(device(), {.causal = true}));
    EXPECT_TRUE(batch({140}, {depth == 64 ? 1200 : 4300}, KeyStorage::dense, true)
                    .matches(device(), {.causal = true}));
    EXPECT_TRUE(batch({140}, {1000}, KeyStorage::dense)
                    .matches(device(), {.window_left = 700, .window_right = 5}));
    EXPECT_TRUE(batch({70, 70}, {700, 130}, KeyStorage::lengths).matches(device(), {}));
    EXPECT_TRUE(batch({131, 0, 70}, {1300, 50, 777}, KeyStorage::packed)
                    .matches(device(), {.causal = true}));
  }
}

TEST_P(AttentionBackward, ManyHeadsOnFewKeysAreSharedOut) {
  for (const std::int64_t depth : {64, 192}) {
    for (const KeyStorage storage : {KeyStorage::dense, KeyStorage::packed}) {
      if (device().is_simulator() && (depth == 64) != (storage == KeyStorage::dense)) continue;
      EXPECT_TRUE((AttentionBatch{.queries = {family() == Target::sm_90a ? 400 : 40},
                                  .keys = {50},
                                  .heads = 6,
                                  .depth = depth,
                                  .storage = storage,
                                  .value_depth = 64,
                                  .backward = AttentionBackwardOptions{}}
                       .matches(device(), {})));
    }
  }
}

TEST_P(AttentionBackward, PaddingDoesNotOverflowAgainstAVeryNegativeLogSumExp) {
  for (const std::int64_t length : {64, 704}) {
    if (length > 64 && device().is_simulator() && family() != Target::sm_90a) continue;
    const Found d = gradients({1, 1, length, 64}, {1, 1, length, 64}, {{4}, {-4}, {1}}, {});
    EXPECT_TRUE(is_near(d.q, 0));
    EXPECT_TRUE(is_near(d.k, 0));
    EXPECT_TRUE(is_near(d.v, 1));
  }
}

TEST_P(AttentionBackward, PackedSequencesWithOneKeyEach) {
  const DeviceTensor queries(device(), i32, {4}, {0, 76, 110, 256}),
      keys(device(), i32, {4}, {0, 1, 2, 3});
  for (const bool top_left : {false, true}) {
    const Found d = gradients(
        {256, 1, 8}, {3, 1, 8}, {{0.5}, {1}, {1}},
        {.causal = true, .top_left = top_left, .query_offsets = queries, .key_offsets = keys});
    EXPECT_TRUE(is_near(d.q, 0));
    EXPECT_TRUE(is_near(d.k, 0));
    EXPECT_EQ(d.v, sequence(24, [&](auto i) {
                return top_left ? std::array{76, 34, 146}.at(static_cast<std::size_t>(i / 8)) : 1;
              }));
  }
}

TEST_P(AttentionBackward, SequencesWithNoQueryOrNoKeyGiveZeros) {
  EXPECT_TRUE(is_near(gradients({1, 1, 0, 8}, {1, 1, 5, 8}, {{1}, {1}, {1}}, {}).v, 0, 0));
  EXPECT_TRUE(is_near(gradients({1, 1, 5, 8}, {1, 1, 0, 8}, {{1}, {1}, {1}}, {}).q, 0, 0));
  EXPECT_TRUE((AttentionBatch{.queries = {0, 9, 70},
                              .keys = {40, 0, 3},
                              .packs_queries = true,
                              .storage = KeyStorage::packed,
                              .backward = AttentionBackwardOptions{}}
                   .matches(device(), {})));
}

TEST_P(AttentionBackward, GivesTheSameBitsEachTime) {
  const Dims shape{1, 1, device().is_simulator() ? 300 : 8000, 64};
  const Found inputs{normal(1001, bf16, 1), normal(1003, bf16, 2), normal(1007, bf16, 3)};
  const Numbers first = gradients(shape, shape, inputs, {}).q;
  EXPECT_EQ(gradients(shape, shape, inputs, {}).q, first);
}

TEST_P(AttentionBackward, DifferentiatesAUsersModifier) {
  const ScoreModifier bent("bent", [](const Tile& scores, const ScoreContext& at) {
    return scores + sin(scores) * ((at.key + at.own_key + at.head) % 3).to(f32) * at.number(0);
  });
  const auto modify = [](double score, const ScorePlace& at) {
    return score + std::sin(score) * static_cast<double>((at.key + at.own_key + at.head) % 3) / 4;
  };
  EXPECT_TRUE((AttentionBatch{.queries = {70},
                              .keys = {90},
                              .heads = 2,
                              .modify = modify,
                              .backward = AttentionBackwardOptions{}}
                   .matches(device(), {.modifiers = {bent.with({0.25})}})));
}

TEST_P(AttentionBackward, DropoutHasOneMaskInEveryKernel) {
  // With equal scores, and V and dO the identity, the output is the mask and dV its transpose.
  constexpr std::int64_t n = 80;
  const Dims shape{2, 2, n, n};
  const DeviceTensor zeros(device(), f16, shape, Numbers(4 * n * n, 0)),
      seed(device(), i64, {1}, {7});
  const DeviceTensor identity(device(), f16, shape,
                              sequence(4 * n * n, [](auto i) { return i / n % n == i % n; }));
  const GuardedTensor out(device(), f16, shape), lse(device(), f32, {2, 2, n});
  const GuardedTensor d_q(device(), f16, shape), d_k(device(), f16, shape),
      d_v(device(), f16, shape);
  AttentionOptions options{.lse = lse, .dropout = 0.25, .dropout_seed = seed};
  const auto mask = [&] {
    attention(zeros, zeros, identity, out, stream(), options);
    return out.read();
  };
  const Numbers first = mask();
  EXPECT_NEAR(static_cast<double>(std::ranges::count(first, 0)) / (4 * n * n), 0.25, 0.01);
  EXPECT_NEAR(std::ranges::max(first), 1 / 0.75 / n, 1e-4);
  for (std::int64_t head = 1; head < 4; ++head)
    EXPECT_FALSE(std::equal(first.begin(), first.begin() + n * n, first.begin() + head * n * n));
  attention_backward(zeros, zeros, identity, out, identity, {d_q, d_k, d_v.transposed()}, stream(),
                     options);
  EXPECT_TRUE(close(d_v.read(), first, f16, 4));
  options.tuning = {64, 16, 2};
  EXPECT_TRUE(close(mask(), first, f16, 4));
  seed.write({8});
  EXPECT_FALSE(close(mask(), first, f16, 4));
  if (family() != Target::sm_120 && family() != Target::sm_80) {
    options.tuning = {family() == Target::sm_90a ? 192 : 256, 64};
    EXPECT_TRUE(fails(ErrorKind::argument, {"only the portable kernel has dropout"}, mask));
  }
  options.dropout_seed.reset();
  EXPECT_TRUE(fails(ErrorKind::argument, {"needs a 'dropout_seed'"}, mask));
}

TEST_P(AttentionBackward, RefusesWhatItCannotDo) {
  const auto refuses = [&](ErrorKind kind, const std::string& reason, std::int64_t depth,
                           const AttentionOptions& options) {
    return fails(kind, {reason},
                 [&] { gradients({1, 1, 2, depth}, {1, 1, 2, depth}, {{1}, {1}, {1}}, options); });
  };
  EXPECT_TRUE(refuses(ErrorKind::argument, "at most 256", 264, {}));
  EXPECT_TRUE(refuses(ErrorKind::argument, "a paged cache has no gradient", 8,
                      {.page_table = DeviceTensor(device(), i32, {1, 1}, {0})}));
  const ScoreModifier bits("bits", [](const Tile& scores, const ScoreContext&) {
    return scores.map([](const Value& x) { return (x.bitcast(i32) & ~0xff).bitcast(f32); });
  });
  EXPECT_TRUE(
      refuses(ErrorKind::trace, "'bitcast' cannot be differentiated", 8, {.modifiers = {bits}}));
}

}  // namespace
}  // namespace lanewise::test
