#include "support/checks.hpp"

#include <lanewise/dsl/debug.hpp>
#include <lanewise/levels/block_kernel.hpp>
#include <lanewise/ops/decoding.hpp>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::kv_append {
namespace {

constexpr int block_heads = 8;

/// A block takes a few heads of one token. It loads everything first, so as to wait only once.
void append(const GlobalTensor& q, const GlobalTensor& k, const GlobalTensor& v,
            const GlobalTensor& cos, const GlobalTensor& sin, const GlobalTensor& kv_lengths,
            const GlobalTensor& turned_q, const GlobalTensor& k_cache, const GlobalTensor& v_cache,
            const GlobalTensor& length, int pairs, int depth, int width) {
  const Value batch = block::index(0) / k.extent(2);
  const Value token = block::index(0) % k.extent(2);
  const Value head = block::index(1) * block_heads;
  const Value end = load(kv_lengths(batch));
  const Value slot = max(end, 0) - k.extent(2) + token;
  std::vector<std::pair<GlobalTensor, Block>> stores;
  const auto part = [&](const GlobalTensor& x, const Value& row, int start, int count) {
    return x[batch].window({block_heads, 1, count}, {head, row, start});
  };
  const auto carry = [&](const GlobalTensor& from, const GlobalTensor& to, const Value& row,
                         int turned, int all) {
    if (turned > 0) {
      const auto angles = [&](const GlobalTensor& x) {
        return load(x[batch].window({1, 1, turned}, {0, token, 0})).to(f32);
      };
      const Block c = angles(cos), s = angles(sin);
      const Block a = load(part(from, token, 0, turned)).to(f32);
      const Block b = load(part(from, token, turned, turned)).to(f32);
      stores.emplace_back(part(to, row, 0, turned), a * c - b * s);
      stores.emplace_back(part(to, row, turned, turned), b * c + a * s);
    }
    if (const int rest = all - 2 * turned; rest > 0)
      stores.emplace_back(part(to, row, 2 * turned, rest),
                          load(part(from, token, 2 * turned, rest)));
  };
  carry(q, turned_q, token, pairs, depth);
  carry(k, k_cache, slot, pairs, depth);
  carry(v, v_cache, slot, 0, width);
  device_assert(end <= k_cache.extent(2), "kv_append: a length is past the end of the cache");
  for (const auto& [to, values] : stores) store(to, values);
  store(length.tile({1}, {0}), full({1}, end.to(i64)), (block::index(0) | block::index(1)) == 0);
}

}  // namespace
}  // namespace kernels::kv_append

void kv_append(const TensorView& k, const TensorView& v, const TensorView& kv_lengths,
               const TensorView& k_cache, const TensorView& v_cache, const Stream& stream,
               const KvAppendOptions& options) {
  using namespace kernels::kv_append;
  using support::Named;
  constexpr support::Checks checks("kv_append");
  constexpr std::int64_t most_depth = 4096;
  const auto& [cos, sin, q, turned_q, length] = options;
  checks.rank({"k", k}, 4, "[B,H,S,D]");
  checks.rank({"k_cache", k_cache}, 4, "[B,H,capacity,D]");
  const std::int64_t batches = k.extent(0), heads = k.extent(1), tokens = k.extent(2);
  for (const auto& [rows, cache] : {std::pair<Named, Named>{{"k", k}, {"k_cache", k_cache}},
                                    {{"v", v}, {"v_cache", v_cache}}}) {
    checks.rank(rows, 4, "[B,H,S,D]");
    const std::int64_t depth = rows.view.extent(3);
    checks.float_type(rows);
    checks.same_type(cache, rows);
    checks.shape(rows, {batches, heads, tokens, depth}, "[B,H,S,D]");
    checks.shape(cache, {batches, heads, k_cache.extent(2), depth}, "[B,H,capacity,D]");
    if (depth > most_depth)
      checks.refuse("'{}' has heads of {}, but at most {} fit", rows.name, depth, most_depth);
  }
  checks.shape({"kv_lengths", kv_lengths}, {batches}, "[B]");
  if (kv_lengths.dtype() != i32)
    checks.refuse("'kv_lengths' is {} but must be i32", to_string(kv_lengths.dtype()));
  if (cos.has_value() != sin.has_value() || q.has_value() != turned_q.has_value())
    checks.refuse("'cos' and 'sin' must be given together, and so must 'q' and 'turned_q'");
  if (length && (length->dtype() != i64 || length->rank() != 0 || k.size() == 0))
    checks.refuse("'length' must be an i64 with no axes, and needs a 'k' that is not empty");
  const std::int64_t pairs = cos && cos->rank() > 0 ? cos->extent(-1) : 0;
  const TensorView angles(nullptr, f32, {batches, 1, tokens, pairs});
  if (cos && sin) {
    checks.floats({{"cos", cos}, {"sin", sin}}, cos->shape(), "the shape of 'cos'");
    checks.broadcasts({"cos", *cos}, {"[B,1,S,P]", angles});
    if (cos->rank() == 0 || 2 * pairs > k.extent(3))
      checks.refuse("'cos' must end in an axis of at most {} angles, one a pair", k.extent(3) / 2);
  }
  if (q && turned_q) {
    checks.rank({"q", *q}, 4, "[B,Hq,S,D]");
    checks.floats({{"q", q}, {"turned_q", turned_q}}, {batches, q->extent(1), tokens, k.extent(3)},
                  "[B,Hq,S,D]");
    checks.same_type({"turned_q", *turned_q}, {"q", *q});
    for (const Named cache : {Named{"k_cache", k_cache}, {"v_cache", v_cache}})
      checks.apart(cache, {"q", *q});
  }
  checks.outputs(
      {{"k_cache", k_cache}, {"v_cache", v_cache}, {"turned_q", turned_q}, {"length", length}},
      {{"k", k}, {"v", v}, {"kv_lengths", kv_lengths}, {"cos", cos}, {"sin", sin}}, {{"q", q}});
  const std::int64_t groups = ceil_div(std::max(heads, q ? q->extent(1) : 0), block_heads);
  if (batches * tokens * groups == 0) return;
  const TensorView none = k.slice(1, 0, 0);
  const auto spread = [&](const std::optional<TensorView>& table) {
    return table ? support::broadcast(*table, angles.shape()) : none;
  };
  static const BlockKernel kernel("kv_append", append);
  kernel.launch(stream, {batches * tokens, groups},
                {q.value_or(none), k, v, spread(cos), spread(sin), kv_lengths,
                 turned_q.value_or(k_cache.slice(1, 0, 0)), k_cache, v_cache,
                 length ? length->unsqueeze(0) : TensorView(nullptr, i64, {0}), pairs, k.extent(3),
                 v.extent(3)});
}

}  // namespace lanewise::inline LANEWISE_ABI
