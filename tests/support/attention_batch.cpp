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

double key_scale(std::int64_t key_head) { return 0.75 + 0.25 * static_cast<double>(key_head); }
constexpr double value_scale = 0.375;

/// A batch's inputs, and its outputs in float64.
struct Reference {
  Reference(const AttentionBatch& given, const AttentionOptions& chosen)
      : batch(given), options(chosen) {
    for (std::size_t sequence = 0; sequence < batch.queries.size(); ++sequence) {
      const std::int64_t shift =
          options.top_left ? 0 : batch.keys[sequence] - batch.queries[sequence];
      for (std::int64_t i = 0; i < batch.queries[sequence] * batch.heads; ++i) {
        const std::int64_t query = i / batch.heads;
        const std::int64_t head = i % batch.heads;
        attend({static_cast<std::int64_t>(sequence), head, query, 0, query + shift},
               q_place.rows[sequence][static_cast<std::size_t>(query)] * batch.heads + head);
      }
    }
    for (std::int64_t i = 0; i < std::ssize(is_used); ++i) {
      if (is_used[static_cast<std::size_t>(i)]) continue;
      std::fill_n(k.begin() + i * batch.depth, batch.depth, NAN);
      std::fill_n(v.begin() + i * batch.value_depth, batch.value_depth, NAN);
    }
  }

  /// `line` counts the rows of q, of all heads.
  void attend(ScorePlace at, std::int64_t line) {
    const auto& key_rows = k_place.rows[static_cast<std::size_t>(at.sequence)];
    const auto key_line = [&](std::size_t key) {
      return key_rows[key] * batch.key_heads + at.head / (batch.heads / batch.key_heads);
    };
    const bool is_scaled = is_fp8(batch.cache_dtype);
    const double scale = options.scale.value_or(1 / std::sqrt(batch.depth)) *
                         (is_scaled ? key_scale(at.head / (batch.heads / batch.key_heads)) : 1);
    const auto own = q.begin() + line * batch.depth;
    Numbers scores(key_rows.size(), -HUGE_VAL);
    Numbers slopes(key_rows.size(), scale);
    for (std::size_t key = 0; key < key_rows.size(); ++key) {
      at.key = static_cast<std::int64_t>(key);
      if (!is_seen(options, at)) continue;
      is_used[static_cast<std::size_t>(key_line(key))] = true;
      const double score = scale * std::inner_product(own, own + batch.depth,
                                                      k.begin() + key_line(key) * batch.depth, 0.0);
      scores[key] = batch.modify ? batch.modify(score, at) : score;
      if (batch.modify && batch.backward && std::isfinite(scores[key]))
        slopes[key] *= (batch.modify(score + 1e-6, at) - scores[key]) / 1e-6;
    }
    if (!batch.sinks.empty()) scores.push_back(batch.sinks[static_cast<std::size_t>(at.head)]);
    lse[static_cast<std::size_t>(line)] = normalise(scores);
    double* row = out.data() + line * batch.value_depth;
    std::fill_n(row, batch.value_depth, 0);
    for (std::size_t key = 0; key < key_rows.size(); ++key) {
      const double* values = batch.values_in_keys ? k.data() + key_line(key) * batch.depth
                                                  : v.data() + key_line(key) * batch.value_depth;
      for (std::int64_t i = 0; i < batch.value_depth; ++i)
        row[i] += scores[key] * values[i] * (is_scaled ? value_scale : 1);
    }
    if (!batch.backward) return;
    const double* d_row = d_out.data() + line * batch.value_depth;
    const double delta = std::inner_product(row, row + batch.value_depth, d_row, 0.0);
    if (!batch.sinks.empty()) d_sinks[static_cast<std::size_t>(at.head)] -= scores.back() * delta;
    for (std::size_t key = 0; key < key_rows.size(); ++key) {
      const auto add = [](Numbers& to, std::int64_t to_line, std::int64_t width, double factor,
                          const double* from) {
        for (std::int64_t i = 0; i < width; ++i)
          to.begin()[to_line * width + i] += factor * from[i];
      };
      const double dp = std::inner_product(d_row, d_row + batch.value_depth,
                                           v.begin() + key_line(key) * batch.value_depth, 0.0);
      const double ds = scores[key] * (dp - delta) * slopes[key];
      add(d_q, line, batch.depth, ds, k.data() + key_line(key) * batch.depth);
      add(d_k, key_line(key), batch.depth, ds, &*own);
      add(d_v, key_line(key), batch.value_depth, scores[key], d_row);
    }
  }

  const AttentionBatch& batch;
  const AttentionOptions& options;
  Placement q_place =
      placed(batch.queries, batch.packs_queries ? KeyStorage::packed : KeyStorage::dense, 1);
  Placement k_place = placed(batch.keys, batch.storage, batch.page_size);
  Numbers q = filled(q_place, batch.heads* batch.depth, batch.dtype, 1, 2);
  Numbers k = filled(k_place, batch.key_heads* batch.depth, batch.cache_dtype, 2, 1);
  Numbers v = filled(k_place, batch.key_heads* batch.value_depth, batch.cache_dtype, 3, 1);
  Numbers lse = Numbers(q.size() / static_cast<std::size_t>(batch.depth), NAN);
  Numbers out = Numbers(lse.size() * static_cast<std::size_t>(batch.value_depth), NAN);
  std::vector<bool> is_used = std::vector<bool>(k.size() / static_cast<std::size_t>(batch.depth));
  Numbers d_out = filled(q_place, batch.heads* batch.value_depth, batch.dtype, 4, 1);
  Numbers d_q = Numbers(q.size());
  Numbers d_k = Numbers(k.size());
  Numbers d_v = Numbers(v.size());
  Numbers d_sinks = Numbers(batch.sinks.size());
};

/// Where a query has one key, dS is the difference of two equal numbers, so roundings are relative
/// to 1.
testing::AssertionResult close_gradient(Numbers actual, Numbers expected, DType dtype,
                                        const char* name) {
  for (Numbers* each : {&actual, &expected}) each->resize(2 * each->size(), 1);
  return close(actual, expected, dtype, 24) << " in " << name;
}

}  // namespace

testing::AssertionResult AttentionBatch::matches(const Device& device,
                                                 AttentionOptions options) const {
  const Reference reference(*this, options);
  const Placement& q_place = reference.q_place;
  const Placement& k_place = reference.k_place;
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
  const GuardedTensor out = tensor(q_place, packs_queries, {heads, value_depth}, dtype, {});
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
  const DeviceTensor sink_table(device, f32, {std::ssize(sinks)}, sinks);
  if (!sinks.empty()) options.sinks = sink_table;
  const DeviceTensor key_scales(device, f32, {key_heads}, sequence(key_heads, key_scale));
  const DeviceTensor value_scales(device, f32, {}, {value_scale});
  if (is_fp8(cache_dtype)) {
    options.k_scale = key_scales;
    options.v_scale = value_scales;
  }
  const GuardedTensor key_tensor =
      tensor(k_place, packs_keys, {key_heads, depth}, cache_dtype, reference.k);
  const GuardedTensor value_tensor =
      tensor(k_place, packs_keys, {key_heads, value_depth}, cache_dtype, reference.v);
  const GuardedTensor query_tensor =
      tensor(q_place, packs_queries, {heads, depth}, dtype, reference.q);
  attention(view(query_tensor, packs_queries), view(key_tensor, packs_keys),
            view(values_in_keys ? key_tensor.slice(-1, 0, value_depth) : TensorView(value_tensor),
                 packs_keys),
            view(out, packs_queries), device.stream(), options);

  // The probabilities are rounded as well as the output.
  testing::AssertionResult result = close(out.read(), reference.out, dtype, 5);
  if (result)
    result = close(lse.read(), reference.lse, f32, modify ? 8192 : 256) << " in the log-sum-exp";
  if (result && backward) {
    const GuardedTensor d_q = tensor(q_place, packs_queries, {heads, depth}, dtype, {});
    const GuardedTensor d_k = tensor(k_place, packs_keys, {key_heads, depth}, dtype, {});
    const GuardedTensor d_v = tensor(k_place, packs_keys, {key_heads, value_depth}, dtype, {});
    const GuardedTensor d_sinks(device, f32, {heads});
    attention_backward(
        view(query_tensor, packs_queries), view(key_tensor, packs_keys),
        view(value_tensor, packs_keys), view(out, packs_queries),
        view(tensor(q_place, packs_queries, {heads, value_depth}, dtype, reference.d_out),
             packs_queries),
        {view(d_q, packs_queries),
         view(d_k, packs_keys),
         view(d_v, packs_keys),
         {},
         sinks.empty() ? std::nullopt : std::optional<TensorView>(d_sinks)},
        device.stream(), options, *backward);
    result = close_gradient(d_q.read(), reference.d_q, dtype, "dQ");
    if (result) result = close_gradient(d_k.read(), reference.d_k, dtype, "dK");
    if (result) result = close_gradient(d_v.read(), reference.d_v, dtype, "dV");
    if (result && !sinks.empty())
      result = close_gradient(d_sinks.read(), reference.d_sinks, dtype, "the sinks' gradient");
  }
  return result << " for depth " << depth << " and " << value_depth
                << (options.tuning ? ", " + to_string(*options.tuning) : "");
}

}  // namespace lanewise::test
