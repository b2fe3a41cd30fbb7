#include "support/attention_batch.hpp"
#include "support/device_test.hpp"

namespace lanewise::test {
namespace {

class Fp8Cache : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, Fp8Cache, DeviceTest::every_family(), DeviceTest::name);

TEST_P(Fp8Cache, DecodesFromEveryStorageAndDepth) {
  using enum KeyStorage;
  for (const auto& [storage, depth, page_size] : {std::tuple{dense, 128, 0},
                                                  {lengths, 80, 0},
                                                  {packed, 256, 0},
                                                  {paged, 64, 16},
                                                  {paged, 192, 3}}) {
    const AttentionBatch batch{.queries = {2, 2},
                               .keys = {700, storage == dense ? 700 : 33},
                               .heads = 6,
                               .key_heads = 2,
                               .depth = depth,
                               .dtype = depth == 64 ? f16 : bf16,
                               .storage = storage,
                               .page_size = std::max(page_size, 1),
                               .cache_dtype = depth == 80 ? e5m2 : e4m3};
    EXPECT_TRUE(batch.matches(device(), {.causal = true}));
  }
}

TEST_P(Fp8Cache, ServesPrefillAndMixedBatchesWithOptions) {
  AttentionBatch batch{.queries = {150}, .keys = {200}, .heads = 2, .cache_dtype = e4m3};
  EXPECT_TRUE(batch.matches(device(), {.causal = true, .window_left = 70}));
  EXPECT_TRUE(batch.matches(device(), {.batch_invariant = true}));
  batch.queries = {1, 90, 0};
  batch.keys = {300, 100, 7};
  batch.packs_queries = true;
  batch.storage = KeyStorage::paged;
  batch.sinks = {0.5, -1};
  batch.modify = [](double score, const ScorePlace&) { return 3 * std::tanh(score / 3); };
  EXPECT_TRUE(batch.matches(device(), {.causal = true, .modifiers = {soft_cap(3)}}));
}

TEST(Fp8CacheChecks, NameTheCause) {
  const Device device = Device::simulator(Target::sm_90a);
  const auto call = [&](DType cache, std::int64_t depth, const AttentionOptions& options) {
    return [=, &device] {
      const DeviceTensor k(device, cache, {1, 2, 4, depth});
      attention(DeviceTensor(device, bf16, k.shape()), k, k, DeviceTensor(device, bf16, k.shape()),
                device.stream(), options);
    };
  };
  const DeviceTensor three(device, f32, {3});
  EXPECT_TRUE(fails(ErrorKind::argument, {"multiples of 16 up to 256"}, call(e4m3, 72, {})));
  EXPECT_TRUE(fails(ErrorKind::argument, {"'k_scale' has shape [3]", "[Hkv]"},
                    call(e4m3, 64, {.k_scale = three})));
  EXPECT_TRUE(fails(ErrorKind::argument, {"'v_scale' is for an FP8 cache"},
                    call(bf16, 64, {.v_scale = three})));
}

}  // namespace
}  // namespace lanewise::test
