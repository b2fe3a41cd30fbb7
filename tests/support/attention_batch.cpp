#include "support/attention_batch.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lanewise::test {
namespace {

/// Rows [H,D] of a tensor [B,S,H,D], and for each position of each sequence, its row.
struct Placement {
  std::int64_t batches;
  std::int64_t length;
  std::vector<std::vector<std::int64_t>> rows;
  Numbers table;
};

Placement placed(const std::vector<std::int64_t>& lengths, KeyStorage storage,
                 std::int64_t page_size) {
  const auto count = std::ssize(lengths);
  const std::int64_t longest = std::ranges::max(lengths) + (storage == KeyStorage::dense ? 0 : 5);
  const std::int64_t pages = longest / page_size + 1;
  Placement placement{count, longest, {}, {}};
  // Packed rows start after some unused ones, and pages are in reverse order.
  std::int64_t next = 3;
  if (storage == KeyStorage::packed) placement.table = {3};
  for (std::int64_t sequence = 0; sequence < count; ++sequence) {
    const std::int64_t length = lengths[static_cast<std::size_t>(sequence)];
    const auto page_of = [&](std::int64_t i) {
      return (pages - 1 - i / page_size) * count + sequence;
    };
    std::vector<std::int64_t>& rows = placement.rows.emplace_back();
    for (std::int64_t i = 0; i < length; ++i) {
      rows.push_back(storage == KeyStorage::packed  ? next++
                     : storage == KeyStorage::paged ? page_of(i) * page_size + i % page_size
                                                    : sequence * longest + i);
    }
    if (storage == KeyStorage::packed) placement.table.push_back(static_cast<double>(next));
    for (std::int64_t i = 0; storage == KeyStorage::paged && i < pages * page_size; i += page_size)
      placement.table.push_back(i < length ? static_cast<double>(page_of(i)) : 1e9);
  }
  if (storage == KeyStorage::packed) return {1, next + 200, placement.rows, placement.table};
  if (storage == KeyStorage::paged)
    return {pages * count, page_size, placement.rows, placement.table};
  return placement;
}

Numbers filled(const Placement& placement, std::int64_t width, DType dtype, std::uint64_t seed,
               double deviation) {
  const Numbers random =
      normal(placement.batches * placement.length * width, dtype, seed, deviation);
  Numbers values(random.size(), NAN);
  for (const auto& rows : placement.rows) {
    for (const std::int64_t row : rows)
      std::copy_n(random.begin() + row * width, width, values.begin() + row * width);
  }
  return values;
}

bool is_seen(const AttentionOptions& options, const ScorePlace& at) {
  const std::int64_t after = at.key - at.own_key;
  return (!options.causal || after <= 0) && after <= options.window_right.value_or(after) &&
         -after <= options.window_left.value_or(-after);
}

/// Turns scores into probabilities, and returns their log-sum-exp.
double normalise(Numbers& scores) {
  const double peak = scores.empty() ? -HUGE_VAL : std::ranges::max(scores);
  for (double& score : scores) score = peak == -HUGE_VAL ? 0 : std::exp(score - peak);
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) score /= std::max(total, 1.0);
  return peak + std::log(total);
}

}  // namespace

testing::AssertionResult AttentionBatch::matches(const Device& device,
                                                 AttentionOptions options) const {
  const Placement q_place =
      placed(queries, packs_queries ? KeyStorage::packed : KeyStorage::dense, 1);
  const Placement k_place = placed(keys, storage, page_size);
  const Numbers q = filled(q_place, heads * depth, dtype, 1, 2);
  Numbers k = filled(k_place, key_heads * depth, dtype, 2, 1);
  Numbers v = filled(k_place, key_heads * depth, dtype, 3, 1);

  Numbers expected(q.size(), NAN);
  Numbers expected_lse(q.size() / static_cast<std::size_t>(depth), NAN);
  const double scale = options.scale.value_or(1 / std::sqrt(depth));
  std::vector<bool> is_used(k.size() / static_cast<std::size_t>(depth));
  const auto attend = [&](ScorePlace at, std::int64_t line) {
    const auto& key_rows = k_place.rows[static_cast<std::size_t>(at.sequence)];
    const auto start = [&](std::size_t key) {
      return (key_rows[key] * key_heads + at.head / (heads / key_heads)) * depth;
    };
    Numbers scores;
    for (at.key = 0; at.key < std::ssize(key_rows); ++at.key) {
      const auto own = q.begin() + line * depth;
      const double score =
          scale * std::inner_product(own, own + depth, k.begin() + start(scores.size()), 0.0);
      if (is_seen(options, at))
        is_used[static_cast<std::size_t>(start(scores.size()) / depth)] = true;
      scores.push_back(!is_seen(options, at) ? -HUGE_VAL : modify ? modify(score, at) : score);
    }
    expected_lse[static_cast<std::size_t>(line)] = normalise(scores);
    double* row = expected.data() + line * depth;
    std::fill_n(row, depth, 0);
    for (std::size_t key = 0; key < scores.size(); ++key) {
      for (std::int64_t i = 0; i < depth; ++i) row[i] += scores[key] * v.data()[start(key) + i];
    }
  };
  for (std::size_t sequence = 0; sequence < queries.size(); ++sequence) {
    for (std::int64_t i = 0; i < queries[sequence] * heads; ++i) {
      const std::int64_t query = i / heads;
      attend({static_cast<std::int64_t>(sequence), i % heads, query, 0,
              options.top_left ? query : query + keys[sequence] - queries[sequence]},
             q_place.rows[sequence][static_cast<std::size_t>(query)] * heads + i % heads);
    }
  }

  for (std::size_t i = 0; i < k.size(); ++i) {
    if (!is_used[i / static_cast<std::size_t>(depth)]) k[i] = v[i] = NAN;
  }

  const auto tensor = [&](const Placement& place, bool packed, const Dims& row, DType type,
                          const Numbers& values) {
    std::vector<std::int64_t> shape{place.batches, place.length};
    shape.insert(shape.end(), row.begin(), row.end());
    return GuardedTensor(device, type, Dims(std::span(shape).subspan(packed ? 1 : 0)), {}, values);
  };
  const auto view = [](const TensorView& whole, bool packed) {
    return packed ? whole : whole.transposed(1, 2);
  };
  const bool packs_keys = storage == KeyStorage::packed;
  const GuardedTensor out = tensor(q_place, packs_queries, {heads, depth}, dtype, {});
  const GuardedTensor lse = tensor(q_place, packs_queries, {heads}, f32, {});
  const auto count = std::ssize(keys);
  const DeviceTensor query_table(device, i32, {std::ssize(q_place.table)}, q_place.table);
  const DeviceTensor key_table(device, i32, {std::ssize(k_place.table)}, k_place.table);
  const DeviceTensor lengths(device, i32, {count}, Numbers(keys.begin(), keys.end()));
  options.lse = view(lse, packs_queries);
  if (packs_queries) options.query_offsets = query_table;
  if (packs_keys) options.key_offsets = key_table;
  if (storage == KeyStorage::lengths || storage == KeyStorage::paged) options.kv_lengths = lengths;
  if (storage == KeyStorage::paged)
    options.page_table = TensorView(key_table.data(), i32, {count, key_table.size() / count});
  attention(view(tensor(q_place, packs_queries, {heads, depth}, dtype, q), packs_queries),
            view(tensor(k_place, packs_keys, {key_heads, depth}, dtype, k), packs_keys),
            view(tensor(k_place, packs_keys, {key_heads, depth}, dtype, v), packs_keys),
            view(out, packs_queries), device.stream(), options);

  // The probabilities are rounded as well as the output.
  testing::AssertionResult result = close(out.read(), expected, dtype, 5);
  if (result)
    result = close(lse.read(), expected_lse, f32, modify ? 8192 : 256) << " in the log-sum-exp";
  return result << " for depth " << depth
                << (options.tuning ? ", " + to_string(*options.tuning) : "");
}

}  // namespace lanewise::test
