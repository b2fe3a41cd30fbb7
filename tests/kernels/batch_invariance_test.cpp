#include "support/device_test.hpp"

#include <lanewise/ops.hpp>

#include <set>

namespace lanewise::test {
namespace {

class BatchInvariance : public DeviceTest {
 protected:
  [[nodiscard]] DeviceTensor random(const Dims& shape, double deviation = 1) {
    const std::int64_t size = TensorView(nullptr, bf16, shape).size();
    return {device(), bf16, shape, normal(size, bf16, ++seed_, deviation)};
  }

  /// The elements from `first` on, as many as `like` has.
  static Numbers part_of(const Numbers& all, std::int64_t first, const Numbers& like) {
    return {all.begin() + first, all.begin() + first + std::ssize(like)};
  }

 private:
  std::uint64_t seed_ = 0;
};
INSTANTIATE_TEST_SUITE_P(On, BatchInvariance, DeviceTest::every_family(), DeviceTest::name);

TEST_P(BatchInvariance, AProductsRowsAreTheSameAloneAndInAnyPlace) {
  // Enough for a block to take several tiles.
  const std::int64_t m = device().is_simulator() ? 600 : 40000;
  constexpr std::int64_t n = 64;
  const DeviceTensor x = random({m, 320});
  const DeviceTensor w = random({2, n, 320});
  const auto [gate, up] = GateAndUp::halves(TensorView(w.data(), bf16, {2 * n, 320}));
  for (const bool gated : {false, true}) {
    const auto rows = [&](std::int64_t first, std::int64_t count) {
      const DeviceTensor out(device(), f32, {count, n});
      const TensorView own = x.slice(0, first, count);
      if (gated) {
        gemm_swiglu(own, gate, up, out, stream(), {.batch_invariant = true});
      } else {
        gemm(own, up.transposed(), out, stream(), {.batch_invariant = true});
      }
      return out.read();
    };
    const Numbers all = rows(0, m);
    for (const std::int64_t count : {1, 77, 300}) {
      const Numbers some = rows(m - count, count);
      EXPECT_TRUE(some == part_of(all, (m - count) * n, some)) << count << " rows";
    }
  }
}

TEST_P(BatchInvariance, EveryTileGivesAProductTheSameBits) {
  const DeviceTensor a = random({20, 200});
  const DeviceTensor b = random({24, 200});
  std::set<Numbers> results;
  for (const GemmTuning& tuning : catalog::gemm_tunings(family())) {
    if (tuning.schedule == GemmSchedule::split_k) continue;
    const DeviceTensor out(device(), f32, {20, 24});
    gemm(a, b.transposed(), out, stream(), {.tuning = tuning, .batch_invariant = true});
    results.insert(out.read());
  }
  EXPECT_EQ(results.size(), 1U);
}

TEST_P(BatchInvariance, NoLongProductIsSplit) {
  const DeviceTensor x(device(), bf16, {8, 16384});
  const DeviceTensor out(device(), bf16, {8, 8});
  EXPECT_NE(plan_gemm(x, x.transposed(), out, device(), {.batch_invariant = true}).tuning.schedule,
            GemmSchedule::split_k);
  EXPECT_TRUE(fails(ErrorKind::argument, {"splits K"}, [&] {
    gemm(x, x.transposed(), out, stream(),
         {.tuning = {{64, 64, GemmSchedule::split_k, 2}}, .batch_invariant = true});
  }));
}

TEST_P(BatchInvariance, AQueryIsTheSameInPrefillInAChunkAndInDecoding) {
  constexpr std::int64_t length = 400;
  constexpr std::int64_t heads = 2;
  constexpr std::int64_t depth = 64;
  const DeviceTensor q = random({length, heads, depth}, 4);
  // The cache has room for more keys than any call uses.
  const DeviceTensor k = random({1, 1, 2 * length, depth});
  const DeviceTensor v = random(k.shape());
  const auto attend = [&](std::int64_t first, std::int64_t count, bool is_paged) {
    const DeviceTensor out(device(), bf16, {count, heads, depth});
    const DeviceTensor lse(device(), f32, {count, heads});
    const DeviceTensor offsets(device(), i32, {2}, {0, static_cast<double>(count)});
    const DeviceTensor used(device(), i32, {1}, {static_cast<double>(first + count)});
    const DeviceTensor pages(device(), i32, {1, 50}, counting(50));
    AttentionOptions options{
        .causal = true, .lse = lse, .query_offsets = offsets, .batch_invariant = true};
    if (is_paged) {
      options.kv_lengths = used;
      options.page_table = pages;
    }
    const auto cache = [&](const TensorView& all) {
      return is_paged ? TensorView(all.data(), bf16, {50, 1, 16, depth})
                      : all.slice(2, 0, first + count);
    };
    attention(q.slice(0, first, count), cache(k), cache(v), out, stream(), options);
    return std::pair(out.read(), lse.read());
  };
  const auto [all, all_lse] = attend(0, length, false);
  for (const auto& [first, count] : {std::pair{399, 1}, {300, 2}, {211, 150}}) {
    const auto [some, lse] = attend(first, count, true);
    EXPECT_TRUE(some == part_of(all, first * heads * depth, some)) << count << " queries";
    EXPECT_TRUE(lse == part_of(all_lse, first * heads, lse)) << count << " queries";
  }
}

/// Only Hopper's kernels split a batch-invariant call's keys.
class InvariantSplits : public BatchInvariance {};
INSTANTIATE_TEST_SUITE_P(On, InvariantSplits, DeviceTest::backends(), DeviceTest::name);

TEST_P(InvariantSplits, ALongRequestIsTheSameAloneAndAmongOthers) {
  constexpr std::int64_t heads = 8;
  constexpr std::int64_t depth = 64;
  constexpr std::int64_t page_keys = 256;
  constexpr double keys = 3100;
  const DeviceTensor q = random({100, heads, depth}, 4);
  const DeviceTensor k = random({16, 1, page_keys, depth});
  const DeviceTensor v = random(k.shape());
  // The request's queries come first in q. Every sequence has the same pages.
  for (const std::int64_t count : {1, 11}) {
    const auto attend = [&](const Numbers& starts, const Numbers& lengths, std::int64_t pages) {
      const auto rows = static_cast<std::int64_t>(starts.back());
      const DeviceTensor out(device(), bf16, {rows, heads, depth});
      const DeviceTensor offsets(device(), i32, {std::ssize(starts)}, starts);
      const DeviceTensor used(device(), i32, {std::ssize(lengths)}, lengths);
      Numbers entries;
      for (std::int64_t i = 0; i < std::ssize(lengths) * pages; ++i)
        entries.push_back(static_cast<double>(i % pages));
      const DeviceTensor table(device(), i32, {std::ssize(lengths), pages}, entries);
      attention(q.slice(0, 0, rows), k, v, out, stream(),
                {.causal = true,
                 .query_offsets = offsets,
                 .kv_lengths = used,
                 .page_table = table,
                 .batch_invariant = true});
      return out.read();
    };
    const auto own = static_cast<double>(count);
    const Numbers alone = attend({0, own}, {keys}, 13);
    EXPECT_TRUE(alone == part_of(attend({0, own, own + 1, 40}, {keys, 4000, 100}, 16), 0, alone));

    const auto dense = [&](const TensorView& pages) {
      return TensorView(pages.data(), bf16, {1, 1, static_cast<std::int64_t>(keys), depth});
    };
    const auto by_head = [&](const TensorView& rows) {
      return TensorView(rows.data(), bf16, {1, count, heads, depth}).transposed(1, 2);
    };
    const DeviceTensor out(device(), bf16, {count, heads, depth});
    attention(by_head(q), dense(k), dense(v), by_head(out), stream(),
              {.causal = true, .batch_invariant = true});
    EXPECT_TRUE(alone == out.read()) << count << " queries";
    attention(by_head(q), dense(k), dense(v), by_head(out), stream(), {.causal = true});
    EXPECT_TRUE(close(alone, out.read(), bf16, 4));
  }
}

}  // namespace
}  // namespace lanewise::test
