// Attention's gradients, at the block level. With P = exp(S - lse) and delta = rowsum(dO O):
//
//   dP = dO V'    dS = P (dP - delta)    dV = P' dO    dK = dS' Q    dQ = dS K
//
// Every pass computes S and dP again, so nothing of Sq x Sk is stored.

#include "attention/backward.hpp"

#include "attention/backward_items.hpp"
#include "attention/dropout.hpp"
#include "attention/modifiers.hpp"

#include <lanewise/ops/attention_scores.hpp>

#include <numbers>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {
namespace {

using std::numbers::log2e;

class Backward {
 public:
  Backward(const BackwardConfig& config, const BackwardModifiers& modifiers,
           const BlockArguments& arguments)
      : config_(config), modifiers_(modifiers), next_(arguments.begin()) {
    for (const auto& [modifier, count] : modifiers) {
      const auto first = std::exchange(next_, next_ + static_cast<std::ptrdiff_t>(count));
      modifier_inputs_.emplace_back(first, next_);
    }
  }

  /// S and its gradients are transposed here, with a row for each key.
  void keep_keys() {
    const bool adds_queries = config_.pass == BackwardPass::everything;
    const auto d_q = next_if<GlobalTensor>(adds_queries);
    const auto d_k = next_if<GlobalTensor>(config_.pass != BackwardPass::values);
    const auto d_v = next_if<GlobalTensor>(config_.pass != BackwardPass::keys);
    const Owner own = owner(sequences_.key_offsets, k_, config_.tile_keys);
    const Sequence& sequence = own.sequence;
    const Value first_key = window_.seen(sequence).first + own.first;
    const Place keys_at{sequence, own.head, constant(i32, 0), first_key};
    const Block keys = load(key_tile(k_, keys_at, config_.head_dim));
    const std::optional<Block> values =
        d_k ? std::optional(load(key_tile(v_, keys_at, config_.value_dim))) : std::nullopt;
    std::optional<BlockVar> d_keys;
    std::optional<BlockVar> d_values;
    if (d_k) d_keys.emplace(zeros({config_.tile_keys, config_.head_dim}));
    if (d_v) d_values.emplace(zeros({config_.tile_keys, config_.value_dim}));

    const auto [first, end] = queries_seeing(window_, sequence, first_key, config_.tile_keys);
    const Value group = q_.extent(1) / k_.extent(1);
    for (const Value head : range(own.head * group, (own.head + 1) * group)) {
      for (const Value tile :
           pipelined(range(first / config_.tile_queries, ceil_div(end, config_.tile_queries)), 2)) {
        const Place at{sequence, head, tile * config_.tile_queries, first_key, true};
        const Block queries = load(query_tile(q_, at, config_.head_dim));
        const Block d_rows = load(query_tile(d_out_, at, config_.value_dim));
        const Block s = dot(keys, queries.transposed());
        const std::optional<Block> dp =
            d_k ? std::optional(dot(*values, d_rows.transposed())) : std::nullopt;
        const Weights weights = weights_of(s, at);
        const std::optional<Block> ds =
            d_k ? std::optional(product_gradients(weights, *dp, at)) : std::nullopt;
        if (d_v) *d_values += dot(weights.dropped(weights.p).to(q_.dtype()), d_rows);
        if (d_k) *d_keys += dot(*ds, queries);
        if (d_q) atomic::add(query_tile(*d_q, at, config_.head_dim), dot(ds->transposed(), keys));
      }
    }
    if (d_k) store(key_tile(*d_k, keys_at, config_.head_dim), *d_keys);
    if (d_v) store(key_tile(*d_v, keys_at, config_.value_dim), *d_values);
  }

  void keep_queries() {
    const auto d_q = next<GlobalTensor>();
    const Owner own = owner(sequences_.query_offsets, q_, config_.tile_queries, true);
    const Sequence& sequence = own.sequence;
    const Place rows{sequence, own.head, own.first, constant(i32, 0)};
    const Block queries = load(query_tile(q_, rows, config_.head_dim));
    const Block d_rows = load(query_tile(d_out_, rows, config_.value_dim));
    BlockVar d_queries(zeros({config_.tile_queries, config_.head_dim}));

    const Value diagonal = window_.own_key(sequence, own.first);
    // Keys before this may hold anything, so it is not rounded down.
    const Value first = window_.left ? max(diagonal - *window_.left, 0) : constant(i32, 0);
    const Value count = where(own.first < sequence.queries.count, window_.seen(sequence).second, 0);
    const Value end =
        window_.right ? min(diagonal + config_.tile_queries + *window_.right, count) : count;
    for (const Value tile : pipelined(range(ceil_div(end - first, config_.tile_keys)), 2)) {
      const Place at{sequence, own.head, own.first, first + tile * config_.tile_keys};
      const Block keys = load(key_tile(k_, shared_by_group(at), config_.head_dim));
      const Block s = dot(queries, keys.transposed());
      const Block dp =
          dot(d_rows, load(key_tile(v_, shared_by_group(at), config_.value_dim)).transposed());
      d_queries += dot(product_gradients(weights_of(s, at), dp, at), keys);
    }
    store(query_tile(d_q, rows, config_.head_dim), d_queries);
  }

  /// A block adds up all the scores that its part of the bias is broadcast to.
  void keep_bias() {
    const auto d_bias = next<GlobalTensor>();
    const Shape shape{config_.tile_queries, config_.tile_keys};
    Value rest = block::index();
    std::array<Value, 4> own;
    for (int axis = 4; axis-- > 0;) {
      const Value count = ceil_div(d_bias.extent(axis), axis < 2 ? 1 : shape.at(axis == 2 ? 0 : 1));
      own.at(static_cast<std::size_t>(axis)) = rest % count;
      rest /= count;
    }
    const auto along = [&](int axis, const Value& all) {
      const Value& first = own.at(static_cast<std::size_t>(axis));
      return range(first, where(d_bias.extent(axis) == 1, all, min(first + 1, all)));
    };
    BlockVar total(zeros(shape));
    for (const Value index : along(0, sequences_.count())) {
      const Sequence sequence = sequences_.of_thread(index);
      for (const Value head : along(1, q_.extent(1))) {
        for (const Value down : along(2, ceil_div(sequence.queries.count, shape[0]))) {
          for (const Value across : along(3, ceil_div(sequence.keys.count, shape[1]))) {
            const Place at{sequence, head, down * shape[0], across * shape[1]};
            const Block s =
                dot(load(query_tile(q_, at, config_.head_dim)),
                    load(key_tile(k_, shared_by_group(at), config_.head_dim)).transposed());
            const Block dp =
                dot(load(query_tile(d_out_, at, config_.value_dim)),
                    load(key_tile(v_, shared_by_group(at), config_.value_dim)).transposed());
            // Values that no query sees may hold anything.
            const Weights weights = weights_of(s, at);
            total +=
                where(weights.p == 0, 0, weights.p * (weights.dropped(dp) + per_query(delta_, at)));
          }
        }
      }
    }
    const Block columns = config_.sums_queries ? total.sum(0) : Block(total);
    const Block sums = config_.sums_keys ? columns.sum(1) : columns;
    store(d_bias[own[0]][own[1]].window(sums.shape(), {own[2] * shape[0], own[3] * shape[1]}),
          sums);
  }

 private:
  /// Of a tile of scores, within its sequence.
  struct Place {
    Sequence sequence;
    Value head;
    Value query;
    Value key;
    bool is_transposed = false;
  };

  struct Owner {
    Sequence sequence;
    Value head;
    /// It can be past the end.
    Value first;
  };

  struct Weights {
    Block p;
    /// Of the modifiers.
    std::optional<Block> slope;
    /// Dropout's factors.
    std::optional<Block> kept;

    [[nodiscard]] Block dropped(const Block& x) const { return kept ? x * *kept : x; }
  };

  template <class T>
  T next() {
    return std::get<T>(*next_++);
  }
  template <class T>
  std::optional<T> next_if(bool is_there) {
    return is_there ? std::optional(next<T>()) : std::nullopt;
  }

  [[nodiscard]] Owner owner(const std::optional<GlobalTensor>& offsets, const GlobalTensor& tensor,
                            int size, bool last_first = false) const {
    const Value order = block::index() % tiles_;
    const Value tile = last_first ? tiles_ - 1 - order : order;
    const Value head = block::index() / tiles_ % tensor.extent(1);
    if (!offsets)
      return {sequences_.of_thread(block::index() / tiles_ / tensor.extent(1)), head, tile * size};
    const PackedTile packed = packed_tile(*offsets, tensor.extent(2), size, tile);
    return {sequences_.of_thread(packed.sequence), head, packed.tile * size};
  }

  [[nodiscard]] Place shared_by_group(const Place& at) const {
    return {at.sequence, at.head / (q_.extent(1) / k_.extent(1)), at.query, at.key};
  }

  [[nodiscard]] GlobalTensor query_rows(const GlobalTensor& tensor, const Place& at) const {
    const SequenceRows& rows = at.sequence.queries;
    const GlobalTensor head = tensor[rows.batch][at.head];
    return config_.has_query_offsets ? head.clipped(0, rows.first + rows.count) : head;
  }

  [[nodiscard]] GlobalTensor query_tile(const GlobalTensor& tensor, const Place& at,
                                        int width) const {
    return query_rows(tensor, at)
        .window({config_.tile_queries, width}, {at.sequence.queries.first + at.query, 0});
  }

  [[nodiscard]] GlobalTensor key_tile(const GlobalTensor& tensor, const Place& at,
                                      int width) const {
    const SequenceRows& rows = at.sequence.keys;
    const GlobalTensor head = tensor[rows.batch][at.head];
    const bool ends_early = sequences_.has_ragged_keys() || (window_.right && window_.top_left);
    return (ends_early ? head.clipped(0, rows.first + max(window_.seen(at.sequence).second, 0))
                       : head)
        .window({config_.tile_keys, width}, {rows.first + at.key, 0});
  }

  [[nodiscard]] Block per_query(const GlobalTensor& tensor, const Place& at) const {
    const Block line =
        load(query_rows(tensor, at)
                 .window({config_.tile_queries}, {at.sequence.queries.first + at.query}));
    return at.is_transposed ? line : line.unsqueeze(1);
  }

  [[nodiscard]] Block per_score(const GlobalTensor& tensor, const Place& at) const {
    const GlobalTensor tile = tensor[at.sequence.index][at.head].window(
        {config_.tile_queries, config_.tile_keys}, {at.query, at.key});
    return load(at.is_transposed ? tile.transposed() : tile);
  }

  /// Each row sees one run of columns, so there is at most one comparison for each side of it.
  [[nodiscard]] Block is_seen(const Place& at) const {
    const Block row =
        arange(at.is_transposed ? config_.tile_keys : config_.tile_queries).unsqueeze(1);
    const Block column = arange(at.is_transposed ? config_.tile_queries : config_.tile_keys);
    const Value diagonal = window_.own_key(at.sequence, at.query) - at.key;
    const Value keys_left = window_.seen(at.sequence).second - at.key;
    const auto before_end = [&] {
      if (!window_.right) return (at.is_transposed ? row : column) < keys_left;
      const Value reach = diagonal + *window_.right;
      return at.is_transposed ? column >= where(row < keys_left, row - reach, INT32_MAX)
                              : column <= min(row + reach, keys_left - 1);
    };
    Block seen = before_end();
    if (window_.left) {
      const Value reach = max(diagonal, -(1 << 30)) - *window_.left;
      seen = seen & (at.is_transposed ? column <= row - reach : column >= row + reach);
    }
    return mask_ ? seen & (per_score(*mask_, at) != 0) : seen;
  }

  [[nodiscard]] Tile modified(Tile scores, const Place& at) const {
    const TileLayout layout = scores.layout();
    const Tile query = Tile::coordinates(layout.reduced(1), 0) + at.query;
    for (std::size_t i = 0; i < modifiers_.size(); ++i) {
      scores = with_modifier(modifiers_[i].first, scores,
                             {.batch = at.sequence.index,
                              .head = Tile::full(query.layout(), i32, at.head),
                              .query = query,
                              .own_key = query + window_.own_key(at.sequence, constant(i32, 0)),
                              .key = Tile::coordinates(layout, 1) + at.key,
                              .inputs = modifier_inputs_[i]});
    }
    return scores;
  }

  [[nodiscard]] Weights weights_of(const Block& s, const Place& at) const {
    const auto turned = [&](const Tile& tile) {
      return at.is_transposed ? tile.transposed() : tile;
    };
    const bool changes_scores = bias_ || !modifiers_.empty();
    Block scores = changes_scores ? s * scale_ : s;
    std::optional<Block> slope;
    if (!modifiers_.empty()) {
      const Tile given = turned(scores.tile());
      std::optional<Tile> result;
      const auto apply = [&](const std::vector<Tile>& x) {
        return result.emplace(modified(x[0], at));
      };
      slope.emplace(turned(gradients(apply, {given}, Tile::full(given.layout(), f32, 1))[0]));
      scores = Block(turned(*result));
    }
    if (bias_) scores += per_score(*bias_, at).to(f32);
    const Block exponent =
        fma(scores, changes_scores ? constant(f32, log2e) : scale_ * log2e, per_query(lse_, at));
    std::optional<Block> kept;
    if (dropout_) {
      const TileLayout layout = turned(s.tile()).layout();
      const Tile query = Tile::coordinates(layout.reduced(1), 0) + at.query;
      kept.emplace(turned(dropout_->factors(
          Tile::full(query.layout(), i32, at.sequence.index * q_.extent(1) + at.head), query,
          Tile::coordinates(layout, 1) + at.key)));
    }
    // Rounding a huge score, or padding, could take the exponent far past 0.
    return {where(is_seen(at), exp2(min(exponent, 0)), 0), slope, kept};
  }

  [[nodiscard]] Block product_gradients(const Weights& weights, const Block& dp,
                                        const Place& at) const {
    const Block ds = weights.p * (weights.dropped(dp) + per_query(delta_, at)) * scale_;
    return (weights.slope ? where(ds == 0, 0, ds * *weights.slope) : ds).to(q_.dtype());
  }

  const BackwardConfig& config_;
  const BackwardModifiers& modifiers_;
  BlockArguments::const_iterator next_;
  // In the order of the arguments.
  GlobalTensor q_ = next<GlobalTensor>();
  GlobalTensor k_ = next<GlobalTensor>();
  GlobalTensor v_ = next<GlobalTensor>();
  GlobalTensor d_out_ = next<GlobalTensor>();
  GlobalTensor lse_ = next<GlobalTensor>();
  GlobalTensor delta_ = next<GlobalTensor>();
  Value scale_ = next<Value>();
  Value tiles_ = next<Value>();
  KeyWindow window_{next_if<Value>(config_.limits_left), next_if<Value>(config_.limits_right),
                    config_.top_left};
  Sequences sequences_{q_, k_, next_if<GlobalTensor>(config_.has_query_offsets),
                       next_if<GlobalTensor>(config_.has_key_offsets),
                       next_if<GlobalTensor>(config_.has_key_lengths)};
  std::optional<GlobalTensor> bias_ = next_if<GlobalTensor>(config_.has_bias);
  std::optional<GlobalTensor> mask_ = next_if<GlobalTensor>(config_.has_mask);
  std::optional<Dropout> dropout_ =
      config_.drops ? std::optional(Dropout{next<Value>(), next<GlobalTensor>()}) : std::nullopt;
  std::vector<BlockArguments> modifier_inputs_;
};

}  // namespace

BlockKernel backward_kernel(const BackwardConfig& config, const BackwardModifiers& modifiers) {
  return {"attention_backward",
          [=](const BlockArguments& arguments) {
            Backward backward(config, modifiers, arguments);
            if (config.pass == BackwardPass::queries) return backward.keep_queries();
            config.pass == BackwardPass::bias ? backward.keep_bias() : backward.keep_keys();
          },
          {.cluster = 1}};
}

const Fused& row_terms() {
  static const Fused fused("attention_delta", [](const Tensor& out, const Tensor& d_out,
                                                 const Tensor& lse, const Tensor& d_lse) {
    // A query that sees no key has no weights, and not NaN.
    return std::vector{where(lse == -infinity, -infinity, lse * -log2e),
                       d_lse - (out * d_out).sum()};
  });
  return fused;
}

const Fused& sink_gradients() {
  static const Fused fused("attention_sinks",
                           [](const Tensor& sinks, const Tensor& lse, const Tensor& delta,
                              const Tensor& first, const Tensor& end) {
                             const Tensor row = lse.positions();
                             return where((row >= first.to(i32)) & (row < end.to(i32)),
                                          exp2(min(sinks * log2e + lse, 0)) * delta, 0)
                                 .sum()
                                 .sum(-3);
                           });
  return fused;
}

const Fused& sum_of_parts() {
  static const Fused fused("attention_parts", [](const Tensor& parts) { return parts.sum(-3); });
  return fused;
}

const Fused& scaled() {
  static const Fused fused("attention_scale",
                           [](const Tensor& x, const Tensor& scale) { return x * scale; });
  return fused;
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
