#include "support/attention_batch.hpp"
#include "support/device_test.hpp"

#include <lanewise/ops/attention_scores.hpp>

#include <cmath>
#include <limits>

namespace lanewise::test {
namespace {

class AttentionFeatures : public DeviceTest {
 protected:
  [[nodiscard]] AttentionTuning balanced() const {
    return {family() == Target::sm_90a ? 128 : 64, 32, AttentionTuning::balanced};
  }

  /// Through the prefill kernel, and the decoding one both whole and split, and balanced.
  [[nodiscard]] testing::AssertionResult matches(const AttentionBatch& batch,
                                                 AttentionOptions options = {}) const {
    for (const AttentionTuning& tuning :
         {AttentionTuning{prefill_queries(), 64}, {64, 64}, {64, 32, 3}, balanced()}) {
      options.tuning = tuning;
      if (testing::AssertionResult result = batch.matches(device(), options); !result)
        return result;
    }
    return testing::AssertionSuccess();
  }
};
INSTANTIATE_TEST_SUITE_P(On, AttentionFeatures, DeviceTest::every_family(), DeviceTest::name);

TEST_P(AttentionFeatures, AnyMultipleOfEightIsAHeadDimension) {
  for (const std::int64_t depth : {8, 16, 72, 96, 104, 160, 192, 200, 256}) {
    EXPECT_TRUE(
        AttentionBatch({{70}, {150}, 1, 1, depth, f16}).matches(device(), {.causal = true}));
    EXPECT_TRUE(AttentionBatch({{2}, {700}, 2, 1, depth}).matches(device(), {}));
  }
}

TEST_P(AttentionFeatures, ValuesHaveAHeadDimensionOfTheirOwn) {
  for (const auto& [depth, value_depth] : {std::pair{192, 128}, {72, 40}, {24, 104}, {64, 256}}) {
    AttentionBatch batch{
        .queries = {70}, .keys = {100}, .depth = depth, .value_depth = value_depth};
    EXPECT_TRUE(batch.matches(device(), {.causal = true}));
    batch.queries = {3};
    EXPECT_TRUE(batch.matches(device(), {.tuning = {{64, 32, 2}}}));
  }
}

TEST_P(AttentionFeatures, LatentAttentionReadsItsValuesFromItsKeys) {
  AttentionBatch batch{.queries = {1, 1, 1},
                       .keys = {150, 0, 7},
                       .heads = 16,
                       .depth = 576,
                       .storage = KeyStorage::paged,
                       .page_size = 64,
                       .value_depth = 512,
                       .values_in_keys = true};
  EXPECT_TRUE(batch.matches(device(), {}));
  batch.page_size = 1;
  batch.queries = {5, 0, 2};
  batch.packs_queries = true;
  EXPECT_TRUE(batch.matches(device(), {.causal = true, .tuning = {{64, 16, 2}}}));
  batch.keys = {700, 0, 7};
  EXPECT_TRUE(batch.matches(device(), {.causal = true}));
}

TEST_P(AttentionFeatures, WideHeadsTakeAnyNumberOfQueries) {
  for (const auto& [depth, value_depth] : {std::pair{288, 256}, {512, 512}, {64, 264}}) {
    const AttentionBatch batch{.queries = {70},
                               .keys = {40},
                               .heads = 2,
                               .depth = depth,
                               .value_depth = value_depth,
                               .values_in_keys = depth > value_depth};
    EXPECT_TRUE(batch.matches(device(), {.causal = true}));
    EXPECT_TRUE(fails(ErrorKind::argument, {"over 256 need 64"},
                      [&] { (void)batch.matches(device(), {.tuning = {{128, 64}}}); }));
  }
  EXPECT_TRUE(fails(ErrorKind::argument, {"520 in 'v'", "up to 512"},
                    [&] { (void)AttentionBatch({{1}, {1}, 1, 1, 520}).matches(device(), {}); }));
}

TEST_P(AttentionFeatures, SinksTakeTheirShareOfEachRow) {
  // The first queries see no key.
  AttentionBatch batch{
      .queries = {40}, .keys = {37}, .heads = 4, .sinks = {1.5, -HUGE_VAL, -90, 200}};
  EXPECT_TRUE(matches(batch, {.causal = true}));
  batch.keys = {0};
  EXPECT_TRUE(batch.matches(device(), {}));
}

TEST_P(AttentionFeatures, BiasAndMaskBroadcastInAnyStrides) {
  for (const std::int64_t keys : {70, 71}) {
    const Numbers biases = normal(40 * keys * 2, f16, 9);
    const DeviceTensor bias(device(), f16, {2, 40, keys}, biases);
    const auto is_seen = [](std::int64_t i) { return i % 3 != 0; };
    const DeviceTensor mask(device(), boolean, {2, 1, 1, keys}, sequence(2 * keys, is_seen));
    AttentionBatch batch{{40, 40}, {keys, keys}, 2, 1};
    batch.modify = [&](double score, const ScorePlace& at) {
      const auto place = static_cast<std::size_t>((at.head * 40 + at.query) * keys + at.key);
      return is_seen(at.sequence * keys + at.key) ? 3 * std::tanh(score / 3) + biases[place]
                                                  : -HUGE_VAL;
    };
    EXPECT_TRUE(matches(batch, {.modifiers = {soft_cap(3)}, .bias = bias, .mask = mask}));
  }
}

TEST_P(AttentionFeatures, WithTablesAMaskHidesWhatLiesPastItsEnd) {
  const auto is_seen = [](std::int64_t query, std::int64_t key) {
    return query < 6 && key < 50 && (query + key) % 4 != 0;
  };
  const DeviceTensor mask(device(), u8, {50, 6}, sequence(300, [&](std::int64_t i) {
                            return 7 * int{is_seen(i % 6, i / 6)};
                          }));
  const AttentionBatch batch{.queries = {7, 2},
                             .keys = {30, 90},
                             .packs_queries = true,
                             .storage = KeyStorage::paged,
                             .modify = [&](double score, const ScorePlace& at) {
                               return is_seen(at.query, at.key) ? score : -HUGE_VAL;
                             }};
  EXPECT_TRUE(matches(batch, {.mask = mask.transposed()}));
}

TEST_P(AttentionFeatures, TheLowestBiasesHideKeysAsTheyDoInPyTorch) {
  // A row of the lowest float is a mean of all its values, and one of -inf is empty.
  constexpr double lowest = std::numeric_limits<float>::lowest();
  const Numbers biases = sequence(400, [](std::int64_t i) {
    return i % 200 < 70 && i % 100 < 70 ? 0 : i < 200 ? lowest : -HUGE_VAL;
  });
  const DeviceTensor bias(device(), f32, {4, 100}, biases);
  const DeviceTensor ones(device(), bf16, {1, 1, 100, 8}, Numbers(800, 1));
  const DeviceTensor v(device(), bf16, ones.shape(),
                       sequence(800, [](std::int64_t i) { return i < 560 ? 10 : 20; }));
  for (const AttentionTuning& tuning : {AttentionTuning{prefill_queries(), 64}, {64, 32, 3}}) {
    const GuardedTensor out(device(), bf16, {1, 1, 4, 8});
    attention(ones.slice(2, 0, 4), ones, v, out, stream(), {.tuning = tuning, .bias = bias});
    EXPECT_EQ(out.read(), sequence(32, [](std::int64_t i) {
                return std::array{10, 13, 10, 0}.at(static_cast<std::size_t>(i / 8));
              }));
  }
}

TEST_P(AttentionFeatures, GroupsOfHeadsShareTheirKeys) {
  EXPECT_TRUE(matches({{30, 30}, {90, 90}, 6, 2}, {.causal = true}));
  EXPECT_TRUE(matches({{1}, {200}, 7, 1}));
  EXPECT_TRUE(matches({{1}, {40}, 71, 1}));
}

TEST_P(AttentionFeatures, WindowsOnEitherSideAndBothAlignments) {
  for (const auto& [queries, keys] : {std::pair{260, 330}, {270, 100}}) {
    const AttentionBatch batch{{queries}, {keys}};
    EXPECT_TRUE(matches(batch, {.causal = true, .window_left = 70}));
    EXPECT_TRUE(matches(batch, {.window_left = 0, .window_right = 130}));
    EXPECT_TRUE(matches(batch, {.window_left = 3, .top_left = true}));
    EXPECT_TRUE(matches(batch, {.causal = true, .window_left = INT64_MAX, .top_left = true}));
  }
}

TEST_P(AttentionFeatures, UnusedKeysMayHoldAnything) {
  for (const std::int64_t depth : {64, 96}) {
    EXPECT_TRUE(matches({.queries = {3, 3, 3, 3, 3, 3},
                         .keys = {32, 64, 96, 48, 0, 123},
                         .depth = depth,
                         .storage = KeyStorage::lengths},
                        {.causal = depth == 64}));
  }
}

TEST_P(AttentionFeatures, PackedSequencesOfAnyLength) {
  const AttentionBatch batch{.queries = {130, 0, 1, 128, 17, 5},
                             .keys = {130, 9, 70, 64, 0, 3},
                             .heads = 2,
                             .packs_queries = true,
                             .storage = KeyStorage::packed};
  EXPECT_TRUE(matches(batch));
  EXPECT_TRUE(matches(batch, {.causal = true}));
  EXPECT_TRUE(batch.matches(device(), {.causal = true, .window_left = 20}));
}

TEST_P(AttentionFeatures, MoreSequencesThanAWarpSearchesAtOnce) {
  AttentionBatch batch{
      .queries = {}, .keys = {}, .depth = 8, .packs_queries = true, .storage = KeyStorage::packed};
  for (std::int64_t i = 0; i < (device().is_simulator() ? 37 : 1100); ++i)
    batch.queries.push_back(i * i % 11 == 3 ? 140 : i % 4);
  batch.keys.assign(batch.queries.size(), 5);
  EXPECT_TRUE(batch.matches(device(),
                            {.tuning = {{prefill_queries(), prefill_queries() == 256 ? 64 : 16}}}));
}

TEST_P(AttentionFeatures, PagesOfAnySizeInAnyOrder) {
  for (const std::int64_t page_size : {1, 6, 8, 48, 256}) {
    AttentionBatch batch{.queries = {2, 2, 2},
                         .keys = {300, 0, 64},
                         .heads = 4,
                         .key_heads = 2,
                         .storage = KeyStorage::paged,
                         .page_size = page_size};
    EXPECT_TRUE(matches(batch, {.causal = true}));
    batch.queries = {140, 1, 7};
    batch.packs_queries = true;
    EXPECT_TRUE(batch.matches(device(), {.causal = true}));
  }
}

TEST_P(AttentionFeatures, SoftCapAndAlibi) {
  const DeviceTensor slopes(device(), f32, {2, 2}, {0.5, 0.25, 0.125, 0});
  AttentionBatch batch{{70, 70}, {100, 100}, 2, 1};
  batch.modify = [](double score, const ScorePlace& at) {
    const double slope =
        std::array{0.5, 0.25, 0.125, 0.0}.at(static_cast<std::size_t>(2 * at.sequence + at.head));
    return 3 * std::tanh(score / 3) - slope * static_cast<double>(std::abs(at.key - at.own_key));
  };
  EXPECT_TRUE(matches(batch, {.causal = true, .modifiers = {soft_cap(3), alibi(slopes)}}));
}

TEST_P(AttentionFeatures, AUsersMaskAndBias) {
  const ScoreModifier same_document("same document", [](const Tile&, const ScoreContext& at) {
    return gather(at.tensor(0), {at.key}) == gather(at.tensor(0), {at.query}) + at.number(1);
  });
  const ScoreModifier bias("bias", [](const Tile& scores, const ScoreContext& at) {
    return scores + gather(at.tensor(0), {at.head, at.key}).to(f32);
  });
  const DeviceTensor documents(device(), i32, {150}, sequence(150, [](std::int64_t i) {
                                 return std::floor(static_cast<double>(i) / 40);
                               }));
  const Numbers biases = normal(300, f16, 9);
  const DeviceTensor table(device(), f16, {2, 150}, biases);
  AttentionBatch batch{{150}, {150}, 2, 1};
  batch.modify = [&](double score, const ScorePlace& at) {
    return at.key / 40 == at.query / 40 - 1
               ? score + biases[static_cast<std::size_t>(at.head * 150 + at.key)]
               : -HUGE_VAL;
  };
  EXPECT_TRUE(
      matches(batch, {.modifiers = {same_document.with({documents, -1}), bias.with({table})}}));
}

TEST_P(AttentionFeatures, OneLongSequenceIsSplitInStatedWorkspace) {
  const AttentionBatch batch{{1}, {5000}, 4, 1};
  const DeviceTensor q(device(), bf16, {1, 4, 1, 64});
  const DeviceTensor out(device(), bf16, q.shape());
  const TensorView keys(q.data(), bf16, {1, 1, 5000, 64}, {0, 0, 0, 1});
  const AttentionPlan plan = plan_attention(q, keys, keys, out, device());
  EXPECT_TRUE(plan.tuning.tile_queries == 64 && plan.tuning.splits > 1 && !plan.repacks);
  const Buffer memory(device(), plan.workspace_bytes);
  EXPECT_TRUE(batch.matches(device(), {.workspace = {{memory.data(), memory.size()}}}));
  EXPECT_TRUE(fails(ErrorKind::argument, {"this call needs"}, [&] {
    (void)batch.matches(device(), {.workspace = {{memory.data(), memory.size() - 1}}});
  }));
  EXPECT_TRUE(batch.matches(device(), {.tuning = {{64, 64, 100}}}));
}

TEST_P(AttentionFeatures, ThePortableKernelServesWhatOthersDoNotOrWhenForced) {
  const auto is_portable = [&](std::int64_t queries, std::int64_t depth,
                               const AttentionOptions& options) {
    const DeviceTensor q(device(), bf16, {1, 1, queries, depth});
    return plan_attention(q, q, q, DeviceTensor(device(), bf16, q.shape()), device(), options)
        .portable;
  };
  const bool is_hopper = family() == Target::sm_90a;
  EXPECT_EQ(is_portable(500, 128, {}), !is_hopper && !has_tensor_memory(family()));
  EXPECT_EQ(is_portable(500, 256, {}), !is_hopper);
  EXPECT_EQ(is_portable(1, 128, {}), !is_hopper);
  EXPECT_TRUE(is_portable(500, 128, {.portable = true}));
  EXPECT_TRUE(AttentionBatch({{130}, {100}}).matches(device(), {.causal = true, .portable = true}));
  const int foreign = device().target() == Target::sm_90a ? 256 : 192;
  EXPECT_TRUE(fails(ErrorKind::argument, {"needs sm_"},
                    [&] { is_portable(500, 64, {.tuning = {{foreign, 128}}}); }));
}

TEST_P(AttentionFeatures, NoKeysAtAllGiveMinusInfinity) { EXPECT_TRUE(matches({{4}, {0}})); }

TEST_P(AttentionFeatures, EmptyPackedBatchesTouchOnlyTheirOwnRows) {
  const DeviceTensor x(device(), f16, {4, 1, 8}, Numbers(32, 1));
  const DeviceTensor out(device(), f16, x.shape(), Numbers(32, 5));
  const DeviceTensor offsets(device(), i32, {2}, {1, 3});
  const TensorView none = offsets.slice(0, 0, 1);
  attention(x, x, x, out, stream(), {.query_offsets = none, .key_offsets = none});
  EXPECT_EQ(out.read(), Numbers(32, 5));
  attention(x, x.slice(0, 0, 0), x.slice(0, 0, 0), out, stream(),
            {.query_offsets = offsets, .key_offsets = offsets});
  EXPECT_EQ(out.read(), sequence(32, [](std::int64_t i) { return i >= 8 && i < 24 ? 0 : 5; }));
}

TEST_P(AttentionFeatures, WrongTableEntriesStayInsideTheTensors) {
  const DeviceTensor x(device(), f16, {40, 1, 8}, Numbers(320, 1));
  const GuardedTensor out(device(), f16, {40, 1, 8});
  const DeviceTensor offsets(device(), i32, {3}, {-7, 20, 2e9});
  for (const AttentionTuning& tuning :
       {AttentionTuning{prefill_queries(), 64}, {64, 64, 2}, balanced()}) {
    attention(x, x, x, out, stream(),
              {.query_offsets = offsets,
               .key_offsets = offsets,
               .kv_lengths = offsets.slice(0, 1, 2),
               .tuning = tuning});
    EXPECT_EQ(out.read(), Numbers(320, 1));
  }
}

TEST_P(AttentionFeatures, RefusesOptionsThatDoNotFit) {
  const DeviceTensor x(device(), bf16, {2, 3, 4, 8});
  const DeviceTensor out(device(), bf16, x.shape(), Numbers(192, 5));
  const DeviceTensor table(device(), i32, {2, 1});
  const auto refused = [&](const std::string& message, const AttentionOptions& options) {
    return fails(ErrorKind::argument, {message},
                 [&] { attention(x, x, x, out, stream(), options); });
  };
  const ScoreModifier integers("integers",
                               [](const Tile&, const ScoreContext& at) { return at.key; });
  EXPECT_TRUE(refused("side of the window is -1", {.window_left = -1}));
  EXPECT_TRUE(refused("'lse' has shape [2, 1]", {.lse = table}));
  EXPECT_TRUE(refused("'lse' overlaps 'out'", {.lse = {{out.data(), f32, {2, 3, 4}}}}));
  EXPECT_TRUE(refused("[rows,H,D], since offsets are given", {.query_offsets = table}));
  EXPECT_TRUE(refused("'kv_lengths' is i32[1]", {.kv_lengths = {{table.data(), i32, {1}}}}));
  EXPECT_TRUE(refused("'sinks' has shape [2]", {.sinks = {{table.data(), f32, {2}}}}));
  EXPECT_TRUE(refused("'bias' is i32", {.bias = table}));
  EXPECT_TRUE(refused("numbers to add go in 'bias'", {.mask = x}));
  EXPECT_TRUE(
      refused("[2, 3, 4, 8], which does not broadcast to [B,H,Sq,Sk] = [2, 3, 4, 4]", {.bias = x}));
  EXPECT_TRUE(refused("'out' overlaps 'bias'", {.bias = out.slice(3, 0, 4)}));
  EXPECT_TRUE(refused("not batch-invariant", {.tuning = {{64, 64, 2}}, .batch_invariant = true}));
  EXPECT_TRUE(refused("slopes are f32[2]", {.modifiers = {alibi({table.data(), f32, {2}})}}));
  EXPECT_TRUE(refused("'integers' gives i32", {.modifiers = {integers}}));
  EXPECT_TRUE(
      refused("as a number, but was not given one", {.modifiers = {soft_cap(1).without_inputs()}}));
  EXPECT_TRUE(fails(ErrorKind::argument, {"cap is 0"}, [] { soft_cap(0); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"3 heads, which is no multiple of the 2"},
                    [&] { attention(x, x.slice(1, 0, 2), x.slice(1, 0, 2), out, stream()); }));
  EXPECT_EQ(out.read(), Numbers(192, 5));
}

TEST_P(AttentionFeatures, PagesBehindTheWindowMayHoldAnything) {
  EXPECT_TRUE(matches({{1}, {2}}, {.causal = true, .window_left = 0}));
  for (const std::int64_t page_size : {16, 1}) {
    EXPECT_TRUE(matches({.queries = {2, 2},
                         .keys = {100, 37},
                         .storage = KeyStorage::paged,
                         .page_size = page_size},
                        {.causal = true, .window_left = 9}));
  }
}

TEST_P(AttentionFeatures, AMeanOfTheLargestF16IsThatNumber) {
  const auto first_column = [](const Numbers& column) {
    return sequence(std::ssize(column) * 64, [&](auto i) {
      return i % 64 == 0 ? column[static_cast<std::size_t>(i / 64)] : 0;
    });
  };
  const DeviceTensor q(device(), f16, {1, 1, 1, 64}, first_column({1}));
  const DeviceTensor k(device(), f16, {1, 1, 8, 64}, first_column({0, -1, -1, -1, -1, -1, -1, -1}));
  for (const double value : {65504.0, -65504.0, HUGE_VAL}) {
    const DeviceTensor v(device(), f16, {1, 1, 8, 64}, Numbers(512, value));
    for (const AttentionTuning& tuning :
         {AttentionTuning{prefill_queries(), 64}, {64, 64}, {64, 32, 3}}) {
      const GuardedTensor out(device(), f16, {1, 1, 1, 64});
      attention(q, k, v, out, stream(), {.scale = -std::log(0.50026F), .tuning = tuning});
      EXPECT_EQ(out.read(), Numbers(64, value)) << to_string(tuning);
    }
  }
}

}  // namespace
}  // namespace lanewise::test
