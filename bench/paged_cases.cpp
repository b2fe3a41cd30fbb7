// Attention on paged caches, against the least time that the hardware allows.

#include "case_parts.hpp"
#include "seeded.hpp"

#include <lanewise/layout/int_tuple.hpp>
#include <lanewise/ops.hpp>

#include <algorithm>
#include <numeric>
#include <utility>

namespace lanewise::bench {
namespace {

constexpr std::int64_t most_draft_tokens = 8;

struct Request {
  std::int64_t queries;
  std::int64_t keys;
};

struct PagedBatch {
  std::vector<Request> requests;
  std::int64_t heads = 32;
  std::int64_t key_heads = 8;
  std::int64_t page_keys = 16;
  /// As in MLA, whose values are the first columns of its keys.
  bool is_latent = false;

  [[nodiscard]] std::int64_t depth() const { return is_latent ? 576 : 128; }
  [[nodiscard]] std::int64_t value_depth() const { return is_latent ? 512 : 128; }

  [[nodiscard]] double cache_bytes() const {
    std::int64_t keys = 0;
    for (const Request& request : requests) keys += request.keys;
    return static_cast<double>(2 * keys * key_heads * (depth() + (is_latent ? 0 : value_depth())));
  }

  /// An H100 reading the cache at 3 TB/s, and then taking prefill's products at 650 TFLOP/s.
  [[nodiscard]] double floor_seconds() const {
    std::int64_t pairs = 0;
    for (const auto& [queries, keys] : requests)
      pairs += queries > most_draft_tokens ? queries * keys - queries * (queries - 1) / 2 : 0;
    return cache_bytes() / 3e12 +
           static_cast<double>(2 * pairs * heads * (depth() + value_depth())) / 650e12;
  }
};

/// Pages lie in random order.
struct PagedTables {
  PagedTables(const Device& device, const PagedBatch& batch)
      : offsets(device, i32, {std::ssize(batch.requests) + 1}),
        lengths(device, i32, {std::ssize(batch.requests)}),
        pages(device, i32,
              {std::ssize(batch.requests),
               ceil_div(std::ranges::max(batch.requests, {}, &Request::keys).keys,
                        batch.page_keys)}) {
    std::vector<double> starts{0};
    std::vector<double> keys;
    for (const Request& request : batch.requests) {
      rows += request.queries;
      page_count += ceil_div(request.keys, batch.page_keys);
      starts.push_back(static_cast<double>(rows));
      keys.push_back(static_cast<double>(request.keys));
    }
    offsets.write(starts);
    lengths.write(keys);

    std::vector<double> unused(static_cast<std::size_t>(page_count));
    std::iota(unused.begin(), unused.end(), 0);
    std::ranges::shuffle(unused, std::mt19937(static_cast<std::uint32_t>(page_count)));
    std::vector<double> entries(static_cast<std::size_t>(pages.size()));
    auto from = unused.begin();
    auto to = entries.begin();
    for (const Request& request : batch.requests) {
      from = std::ranges::copy_n(from, ceil_div(request.keys, batch.page_keys), to).in;
      to += pages.extent(1);
    }
    pages.write(entries);
  }

  DeviceTensor offsets;
  DeviceTensor lengths;
  DeviceTensor pages;
  std::int64_t rows = 0;
  std::int64_t page_count = 0;
};

Contest paged_contest(const PagedBatch& batch, const Stream& stream) {
  const PagedTables tables(stream.device(), batch);
  const std::size_t sets = rotating_sets(batch.cache_bytes());
  const Dims cache{tables.page_count, batch.page_keys, batch.key_heads, batch.depth()};
  const Rotating q = random_sets(stream, sets, bf16, {tables.rows, batch.heads, batch.depth()});
  const Rotating k = random_sets(stream, sets, bf16, cache);
  const Rotating v = batch.is_latent ? k : random_sets(stream, sets, bf16, cache);
  const Rotating out =
      random_sets(stream, sets, bf16, {tables.rows, batch.heads, batch.value_depth()});
  const auto with = [&](const AttentionOptions& chosen) -> Call {
    return [=](std::size_t set) {
      AttentionOptions options = chosen;
      options.causal = true;
      options.query_offsets = tables.offsets;
      options.kv_lengths = tables.lengths;
      options.page_table = tables.pages;
      attention(q[set], k[set].transposed(1, 2),
                v[set].transposed(1, 2).slice(3, 0, batch.value_depth()), out[set], stream,
                options);
    };
  };
  // Memory from the pool would put an allocation in the graph.
  const Buffer memory(stream.device(), std::size_t{1} << 30);
  const Workspace workspace{memory.data(), memory.size()};
  const Call ours = [memory, call = with({.workspace = workspace})](std::size_t set) { call(set); };
  // The kernel that checks ours neither balances nor splits.
  Contest contest =
      checked({{"lanewise", "the portable kernel"},
               {ours, with({.tuning = {{batch.is_latent ? 64 : 128, 16}}, .portable = true})},
               sets,
               1e-9 * batch.cache_bytes(),
               "GB/s"},
              1, out[0], stream);
  contest.names[1] = "invariant";
  contest.calls[1] = with({.workspace = workspace, .batch_invariant = true});
  contest.floor_seconds = batch.floor_seconds();
  return contest;
}

Case paged_case(const std::string& name, const PagedBatch& batch) {
  return {name, [=](const Stream& stream) { return paged_contest(batch, stream); }};
}

/// Decoding or drafting requests, perhaps one of them very long, and up to three chunks of prefill.
PagedBatch mixed_batch(Seeded& random) {
  constexpr auto groups =
      std::to_array<std::pair<int, int>>({{32, 8}, {64, 8}, {28, 4}, {16, 2}, {16, 16}});
  const auto& [heads, key_heads] = random.one_of(groups);
  PagedBatch batch{{}, heads, key_heads, random.one_of(std::array{16, 16, 32, 128})};
  const std::int64_t drafts =
      random.one_of(std::array<std::int64_t, 4>{1, 1, 4, most_draft_tokens});
  for (std::int64_t left = random.log_uniform(1, 256); left > 0; --left)
    batch.requests.push_back({random.uniform(1, drafts), random.log_uniform(64, 16384)});
  if (random.uniform(0, 1) == 0) batch.requests[0].keys = random.log_uniform(32768, 131072);
  for (std::int64_t left = random.uniform(0, 3); left > 0; --left) {
    const std::int64_t chunk = random.log_uniform(32, 2048);
    const Request prefill{chunk, chunk + random.log_uniform(1, 32768) - 1};
    batch.requests.insert(batch.requests.begin() + random.uniform(0, std::ssize(batch.requests)),
                          prefill);
  }
  return batch;
}

}  // namespace

std::vector<Case> paged_attention_cases() {
  constexpr double least_floor_seconds = 50e-6;
  std::vector<Case> cases;
  Seeded random(3);
  while (cases.size() < 50) {
    const PagedBatch batch = mixed_batch(random);
    if (batch.floor_seconds() < least_floor_seconds) continue;
    cases.push_back(paged_case(fmt::format("mixed/{}/{}on{}/{}requests", cases.size(), batch.heads,
                                           batch.key_heads, batch.requests.size()),
                               batch));
  }
  for (const auto& [count, keys] : {std::pair{4U, 65536}, {32U, 8192}, {128U, 4096}}) {
    const std::vector<Request> requests(count, {1, keys});
    cases.push_back(
        paged_case(fmt::format("latent/{}x{}", count, keys), {requests, 16, 1, 64, true}));
    cases.push_back(
        paged_case(fmt::format("single_key_pages/{}x{}", count, keys), {requests, 32, 8, 1}));
  }
  return cases;
}

}  // namespace lanewise::bench
