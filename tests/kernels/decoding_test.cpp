#include "reference/reference.hpp"
#include "support/device_test.hpp"

#include <lanewise/ops.hpp>

namespace lanewise::test {
namespace {

class DecodingStep : public DeviceTest {
 protected:
  [[nodiscard]] DeviceTensor random(const Dims& shape, std::uint64_t seed) const {
    return {device(), bf16, shape, normal(TensorView(nullptr, bf16, shape).size(), bf16, seed)};
  }
};
INSTANTIATE_TEST_SUITE_P(On, DecodingStep, DeviceTest::every_family(), DeviceTest::name);

TEST_P(DecodingStep, ThreeProductsLieSideBySide) {
  for (const auto& [m, n_q, n_k, n_v, k] :
       std::vector<std::array<std::int64_t, 5>>{{1, 256, 64, 128, 512},
                                                {19, 128, 128, 64, 328},
                                                {3, 40, 0, 21, 72},
                                                {130, 64, 8, 8, 64}}) {
    const std::int64_t n = n_q + n_k + n_v;
    const DeviceTensor x = random({m, k}, 1), bias = random({n}, 2);
    const std::array weights{random({n_q, k}, 3), random({n_k, k}, 4), random({n_v, k}, 5)};
    const GuardedTensor out(device(), bf16, {m, n});
    gemm_qkv(x, weights[0], weights[1], weights[2], out, stream(),
             {.bias = bias, .constant_weights = true});
    Numbers joined;
    for (const DeviceTensor& each : weights) std::ranges::copy(each.read(), back_inserter(joined));
    Numbers expected = reference::reference_product(x.read(), joined, static_cast<std::size_t>(m),
                                                    static_cast<std::size_t>(n));
    const Numbers terms = bias.read();
    for (std::size_t i = 0; i < expected.size(); ++i) expected[i] += terms[i % terms.size()];
    EXPECT_TRUE(close(out.read(), expected, bf16)) << to_string(out);
  }
}

TEST_P(DecodingStep, WeightsThatLoadEarlyGiveTheSameBits) {
  if (family() != Target::sm_90a) GTEST_SKIP() << "only Hopper's kernels load them early";
  using enum GemmSchedule;
  for (const auto& [m, n, k] : {std::array{3, 200, 1160}, {300, 72, 72}}) {
    const DeviceTensor x = random({m, k}, 1), w = random({n, k}, 2), up = random({n, k}, 3);
    const GuardedTensor early(device(), bf16, {m, n}), late(device(), bf16, {m, n});
    for (const GemmTuning& tuning : std::vector<GemmTuning>{
             {.tile_m = 64, .tile_n = 64, .schedule = split_k, .cluster = 2},
             {.tile_m = 64, .tile_n = 128, .schedule = ping_pong, .cluster = 2},
             {.tile_m = 128, .tile_n = 64, .schedule = cooperative, .cluster = 1}}) {
      gemm(x, w.transposed(), early, stream(), {.tuning = tuning, .constant_weights = true});
      gemm(x, w.transposed(), late, stream(), {.tuning = tuning});
      EXPECT_EQ(early.read(), late.read()) << to_string(tuning);
      gemm_swiglu(x, w, up, early, stream(), {.tuning = tuning, .constant_weights = true});
      gemm_swiglu(x, w, up, late, stream(), {.tuning = tuning});
      EXPECT_EQ(early.read(), late.read()) << to_string(tuning);
    }
  }
}

TEST_P(DecodingStep, OneLengthServesEverySequenceWithNoSchedule) {
  const DeviceTensor q = random({2, 2, 1, 64}, 1), k = random({2, 1, 1100, 64}, 2);
  const DeviceTensor lengths(device(), i32, {2}, {300, 7});
  const AttentionOptions options{.kv_lengths = TensorView(lengths.data(), i32, {2}, {0})};
  const GuardedTensor out(device(), bf16, q.shape()), expected(device(), bf16, q.shape());
  attention(q, k, k, out, stream(), options);
  attention(q, k.slice(2, 0, 300), k.slice(2, 0, 300), expected, stream());
  EXPECT_TRUE(close(out.read(), expected.read(), bf16, 2));
  EXPECT_NE(plan_attention(q, k, k, out, device(), options).tuning.splits,
            AttentionTuning::balanced);
}

TEST_P(DecodingStep, NewKeysEndAtEachLength) {
  constexpr std::size_t heads = 9, tokens = 2, capacity = 5, depth = 24, pairs = 8, width = 40;
  const Numbers lengths{4, 0, 5, 1};
  const DeviceTensor q = random({4, 18, tokens, depth}, 1),
                     k = random({4, heads, tokens, depth}, 2);
  const DeviceTensor v = random({4, heads, tokens, width}, 3), ends(device(), i32, {4}, lengths);
  const DeviceTensor cos = random({tokens, pairs}, 4), sin = random({tokens, pairs}, 5);
  const auto turned = [&](const DeviceTensor& x) {
    Numbers all = x.read();
    const Numbers c = cos.read(), s = sin.read();
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (i % depth >= pairs) continue;
      const std::size_t angle = i / depth % tokens * pairs + i % depth;
      const double a = all[i], b = all[i + pairs];
      all[i] = a * c[angle] - b * s[angle];
      all[i + pairs] = b * c[angle] + a * s[angle];
    }
    return all;
  };
  const auto appended = [&](const Numbers& rows, std::size_t size) {
    Numbers cache(4 * heads * capacity * size, 1);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::size_t head = i / size / tokens;
      const auto end = static_cast<std::size_t>(lengths[head / heads]) + i / size % tokens;
      if (end >= tokens) cache[(head * capacity + end - tokens) * size + i % size] = rows[i];
    }
    return cache;
  };
  const GuardedTensor keys(device(), bf16, {4, heads, capacity, depth}, {},
                           Numbers(4 * heads * capacity * depth, 1));
  const GuardedTensor values(device(), bf16, {4, heads, capacity, width}, {},
                             Numbers(4 * heads * capacity * width, 1));
  const DeviceTensor length(device(), i64, {}, {0});
  const Numbers expected_q = turned(q);
  kv_append(k, v, ends, keys, values, stream(),
            {.cos = cos, .sin = sin, .q = q, .turned_q = q, .length = length});
  EXPECT_TRUE(close(q.read(), expected_q, bf16));
  EXPECT_TRUE(close(keys.read(), appended(turned(k), depth), bf16));
  EXPECT_EQ(values.read(), appended(v.read(), width));
  EXPECT_EQ(length.read(), Numbers{4});

  kv_append(k, v, ends, keys, values, stream());
  EXPECT_EQ(keys.read(), appended(k.read(), depth));
}

TEST_P(DecodingStep, RefusesWhatDoesNotFit) {
  const DeviceTensor k = random({1, 1, 1, 8}, 1), keys = random({1, 1, 2, 8}, 2);
  const DeviceTensor values = random({1, 1, 2, 8}, 3), ends(device(), i32, {1}, {3});
  const DeviceTensor angles = random({5}, 4), x = random({2, 8}, 5), out = random({2, 5}, 6);
  const auto append = [&](const TensorView& to, const KvAppendOptions& options) {
    return [&, to, options] { kv_append(k, k, ends, keys, to, stream(), options); };
  };
  EXPECT_TRUE(fails(ErrorKind::argument, {"'v_cache'"}, append(keys, {})));
  EXPECT_TRUE(fails(ErrorKind::argument, {"'v_cache'"}, append(values.slice(2, 0, 1), {})));
  EXPECT_TRUE(fails(ErrorKind::argument, {"together"}, append(values, {.cos = angles})));
  EXPECT_TRUE(fails(ErrorKind::argument, {"at most 4 angles"}, append(values, {angles, angles})));
  EXPECT_TRUE(fails(ErrorKind::argument, {"'out'"}, [&] { gemm_qkv(x, x, x, x, out, stream()); }));
  // On a GPU a failed assertion would end the context.
  if (GetParam() == Backend::simulator) {
    EXPECT_TRUE(fails(ErrorKind::fault, {"past the end of the cache"}, append(values, {})));
  }
}

}  // namespace
}  // namespace lanewise::test
