#include "support/attention_batch.hpp"
#include "support/device_test.hpp"

#include <lanewise/ops/catalog.hpp>

#include <algorithm>
#include <cmath>
#include <random>
#include <ranges>
#include <stdexcept>

namespace lanewise::test {
namespace {

class BalancedAttention : public DeviceTest {
 protected:
  /// For 32 heads on 8, in 64 paged sequences of up to 131072 keys.
  [[nodiscard]] AttentionPlan plan_for(std::int64_t rows, AttentionOptions options = {}) const {
    const DeviceTensor memory(device(), i32, {64, 8192});
    const DeviceTensor out(device(), bf16, {rows, 32, 128});
    const TensorView cache(memory.data(), bf16, {100, 8, 16, 128}, {0, 0, 0, 1});
    options.query_offsets = TensorView(memory.data(), i32, {65});
    options.kv_lengths = TensorView(memory.data(), i32, {64});
    options.page_table = memory;
    return plan_attention(TensorView(memory.data(), bf16, out.shape(), {0, 0, 1}), cache, cache,
                          out, device(), options);
  }
};
INSTANTIATE_TEST_SUITE_P(On, BalancedAttention, DeviceTest::every_family(), DeviceTest::name);

TEST_P(BalancedAttention, DecodingDraftsAndChunksShareACall) {
  const AttentionBatch batch{.queries = {1, 70, 0, 4, 1, 1},
                             .keys = {2500, 300, 40, 900, 0, 17},
                             .heads = 4,
                             .key_heads = 2,
                             .packs_queries = true,
                             .storage = KeyStorage::paged};
  EXPECT_TRUE(batch.matches(device(), {.causal = true}));
  EXPECT_TRUE(batch.matches(device(), {.causal = true, .window_left = 500}));
}

TEST_P(BalancedAttention, MoreSequencesThanTheSchedulerSortsAtOnce) {
  AttentionBatch batch{
      .queries = {}, .keys = {}, .depth = 8, .packs_queries = true, .storage = KeyStorage::packed};
  for (std::int64_t i = 0; i < 270; ++i) {
    batch.queries.push_back(i % 20 == 5 ? 2 : 0);
    batch.keys.push_back(i % 260 == 5 ? 600 : i % 7);
  }
  EXPECT_TRUE(batch.matches(device(), {.tuning = {{64, 16, AttentionTuning::balanced}}}));
}

TEST_P(BalancedAttention, WorkspaceStopsGrowingWithTheBatch) {
  const AttentionOptions options{.tuning = {{64, 64, AttentionTuning::balanced}}};
  EXPECT_EQ(plan_for(64).tuning.splits, AttentionTuning::balanced);
  EXPECT_EQ(plan_for(256, options).workspace_bytes, plan_for(1024, options).workspace_bytes);
}

TEST_P(BalancedAttention, WithoutRoomForAScheduleWorkIsDividedEvenly) {
  const AttentionOptions no_room{.causal = true, .workspace = {{nullptr, 0}}};
  const AttentionPlan plan = plan_for(256, no_room);
  EXPECT_EQ(plan.tuning.splits, 1);
  EXPECT_EQ(plan.workspace_bytes, 0);
  const AttentionBatch batch{
      .queries = {1, 20}, .keys = {200, 30}, .packs_queries = true, .storage = KeyStorage::paged};
  EXPECT_TRUE(batch.matches(device(), no_room));
}

/// Runs the scheduler of a causal, paged call alone, and plays its items out on an H100's blocks.
class AttentionSchedule : public testing::Test {
 protected:
  struct Request {
    std::int64_t queries;
    std::int64_t keys;
  };

  /// The work of the mean block over that of the busiest.
  [[nodiscard]] double balance_of(const std::vector<Request>& requests) const {
    std::vector<double> busy(blocks);
    const Numbers entries = schedule_for(requests);
    std::vector<bool> is_listed(requests.size());
    std::int64_t items = 0;
    for (std::size_t place = 0; place < entries.size(); place += columns) {
      const auto sequence = static_cast<std::size_t>(entries[place]);
      is_listed.at(sequence) = true;
      EXPECT_EQ(entries[place + 2], items);
      for (const double steps :
           steps_of(requests.at(sequence), static_cast<std::int64_t>(entries[place + 1]))) {
        *std::ranges::min_element(busy) += steps + 1;
        ++items;
      }
    }
    EXPECT_EQ(is_listed, std::vector(requests.size(), true));
    double unsplit = 0;
    for (const Request& request : requests) {
      for (const double steps : steps_of(request, 1)) unsplit += steps + 1;
    }
    return unsplit / blocks / std::ranges::max(busy);
  }

 private:
  static constexpr int blocks = 132;
  static constexpr int tile = 128;
  static constexpr int group = 4;
  static constexpr int key_heads = 8;
  static constexpr int columns = 8;

  /// Of each item, in the kernels' order.
  static Numbers steps_of(const Request& request, std::int64_t splits) {
    Numbers all;
    for (std::int64_t split = 0; split < splits; ++split) {
      for (std::int64_t past = ceil_div(request.queries * group, tile); past > 0; --past) {
        const std::int64_t unseen =
            std::max<std::int64_t>(request.queries - past * tile / group, 0);
        const std::int64_t steps = ceil_div(request.keys - unseen, tile);
        const std::int64_t each = ceil_div(steps, splits);
        all.insert(all.end(), key_heads,
                   static_cast<double>(std::clamp<std::int64_t>(steps - split * each, 1, each)));
      }
    }
    return all;
  }

  [[nodiscard]] Numbers schedule_for(const std::vector<Request>& requests) const {
    Numbers starts{0};
    Numbers keys;
    for (const Request& request : requests) {
      starts.push_back(starts.back() + static_cast<double>(request.queries));
      keys.push_back(static_cast<double>(request.keys));
    }
    const std::int64_t count = std::ssize(requests);
    const DeviceTensor offsets(device_, i32, {count + 1}, starts);
    const DeviceTensor lengths(device_, i32, {count}, keys);
    const DeviceTensor schedule(device_, i32, {count, columns});
    const DeviceTensor counts(device_, i32, {3});
    // It reads only the shapes of these.
    const DeviceTensor unread(device_, i32, {8192});
    const auto rows = static_cast<std::int64_t>(starts.back());
    const TensorView q(unread.data(), bf16, {1, group * key_heads, rows, 128}, {0, 0, 0, 1});
    const TensorView cache(unread.data(), bf16, {1, key_heads, 16, 128}, {0, 0, 0, 1});
    const TensorView pages(unread.data(), i32, {count, 8192}, {0, 1});
    scheduler_.launch(device_.stream(), 1,
                      {q, cache, cache, q, 1.0F, 0, offsets, lengths, pages, schedule, counts,
                       blocks, 4 * blocks * tile});
    return schedule.read();
  }

  static Kernel paged_scheduler() {
    // They come near the end, and tracing the rest is slow.
    const auto variants = catalog::variants(Target::sm_90a);
    for (const auto& variant : std::views::reverse(variants)) {
      const Kernel kernel = variant();
      const auto& arguments = detail::module_of(kernel).arguments;
      if (kernel.name() == "attention_schedule" &&
          std::ranges::count(arguments, "page_table", &detail::ir::Argument::name) > 0)
        return kernel;
    }
    throw std::logic_error("the catalog has no scheduler for pages");
  }

  Device device_ = Device::simulator(Target::sm_90a);
  Function scheduler_ = device_.load(paged_scheduler());
};

TEST_F(AttentionSchedule, SkewedBatchesKeepEveryBlockBusy) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto log_uniform = [&](double least, double most) {
    return std::llround(least * std::pow(most / least, std::uniform_real_distribution()(random)));
  };
  double logs = 0;
  constexpr int batches = 30;
  for (int i = 0; i < batches; ++i) {
    std::vector<Request> requests{{1, log_uniform(32768, 131072)}};
    const std::int64_t queries = i % 3 == 0 ? 4 : 1;
    for (std::int64_t left = log_uniform(1, 400); left > 0; --left)
      requests.push_back({queries, log_uniform(64, 16384)});
    for (int chunks = i % 4; chunks > 0; --chunks) {
      const std::int64_t chunk = log_uniform(64, 2048);
      requests.push_back({chunk, chunk + log_uniform(1, 16384)});
    }
    std::ranges::shuffle(requests, random);
    const double balance = balance_of(requests);
    EXPECT_GT(balance, 0.8) << "batch " << i;
    logs += std::log(balance);
  }
  EXPECT_GT(std::exp(logs / batches), 0.9);
}

}  // namespace
}  // namespace lanewise::test
