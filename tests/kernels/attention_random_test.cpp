#include "support/attention_batch.hpp"
#include "support/device_test.hpp"

#include <cmath>
#include <random>

namespace lanewise::test {
namespace {

class RandomAttention : public DeviceTest {
 protected:
  [[nodiscard]] testing::AssertionResult matches(std::uint64_t seed, bool with_gradients = false) {
    random_.seed(seed);
    AttentionBatch batch = random_batch();
    AttentionOptions options{
        .causal = chance(2), .top_left = chance(4), .batch_invariant = chance(4)};
    if (chance(4)) options.window_left = up_to(90);
    if (chance(6)) options.window_right = up_to(90);
    if (!options.batch_invariant && chance(4))
      options.tuning = {64, 16, one_of({3, AttentionTuning::balanced})};

    if (with_gradients) {
      batch.backward = {.deterministic = chance(2)};
      batch.depth = batch.depth > 256 ? 64 : batch.depth;
      batch.value_depth = batch.value_depth > 256 ? batch.depth : batch.value_depth;
      batch.values_in_keys = false;
      if (batch.storage == KeyStorage::paged) batch.storage = KeyStorage::packed;
      if (chance(3)) options.modifiers = {soft_cap(3)};
      // Hopper's kernel then adds up dQ in one pass.
      if (family() == Target::sm_90a && batch.depth <= 128 && chance(3)) {
        for (std::int64_t& keys : batch.keys) keys += 700;
      }
    }

    // One number for each key serves as both.
    const std::int64_t keys = std::ranges::max(batch.keys);
    const Numbers biases = sequence(keys, [](std::int64_t i) { return i * i % 5; });
    const DeviceTensor bias(device(), one_of({f32, bf16}), {keys}, biases);
    const DeviceTensor mask(device(), u8, {keys}, biases);
    if (chance(3)) options.bias = bias;
    if (chance(3)) options.mask = mask;
    batch.modify = [&](double score, const ScorePlace& at) {
      const double own = biases[static_cast<std::size_t>(at.key)];
      if (!options.modifiers.empty()) score = 3 * std::tanh(score / 3);
      return options.mask && own == 0 ? -HUGE_VAL : options.bias ? score + own : score;
    };
    return batch.matches(device(), options) << ", with seed " << seed;
  }

 private:
  AttentionBatch random_batch() {
    using enum KeyStorage;
    AttentionBatch batch{.queries = {},
                         .keys = {},
                         .key_heads = 1 + up_to(1),
                         .depth = one_of({8, 64, 88, 128, 136, 256, 328, 576}),
                         .dtype = one_of({f16, bf16}),
                         .packs_queries = chance(2),
                         .storage = one_of({dense, lengths, packed, paged, paged}),
                         .page_size = one_of({1, 3, 16, 20, 64})};
    batch.heads = batch.key_heads * one_of({1, 3});
    batch.value_depth = one_of({16, 64, 96, 128, 192, 256, 320, 512});
    if (batch.depth <= 256 && chance(2)) batch.value_depth = batch.depth;
    batch.values_in_keys = batch.value_depth <= batch.depth && chance(2);
    if (chance(3)) batch.sinks = normal(batch.heads, f32, random_(), 3);
    for (std::int64_t i = 1 + up_to(2); i > 0; --i) {
      const bool is_first = batch.keys.empty();
      batch.queries.push_back(is_first || batch.packs_queries ? 1 + up_to(one_of({2, 80}))
                                                              : batch.queries[0]);
      batch.keys.push_back(is_first                 ? 2 + up_to(200)
                           : batch.storage == dense ? batch.keys[0]
                                                    : up_to(200));
    }
    return batch;
  }

  std::int64_t up_to(std::int64_t most) {
    return std::uniform_int_distribution<std::int64_t>(0, most)(random_);
  }
  bool chance(std::int64_t one_in) { return up_to(one_in - 1) == 0; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[up_to(std::ssize(choices) - 1)];
  }

  std::mt19937_64 random_{static_cast<std::uint64_t>(GetParam())};
};
INSTANTIATE_TEST_SUITE_P(On, RandomAttention, DeviceTest::every_family(), DeviceTest::name);

TEST_P(RandomAttention, OptionsCombine) {
  const std::uint64_t count = device().is_simulator() ? 8 : 40;
  const std::uint64_t first = count * static_cast<std::uint64_t>(GetParam());
  for (std::uint64_t seed = first; seed < first + count; ++seed) EXPECT_TRUE(matches(seed));
}

TEST_P(RandomAttention, OptionsCombineInTheGradients) {
  const char* many = std::getenv("LANEWISE_GRADIENT_SEEDS");
  const std::uint64_t count = many != nullptr           ? std::stoull(many)
                              : device().is_simulator() ? 5
                                                        : 10;
  const std::uint64_t first = count * static_cast<std::uint64_t>(GetParam());
  for (std::uint64_t seed = first; seed < first + count; ++seed) EXPECT_TRUE(matches(seed, true));
}

}  // namespace
}  // namespace lanewise::test
