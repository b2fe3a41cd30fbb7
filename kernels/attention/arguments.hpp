#pragma once

// The arguments that the attention kernels share, and what they all do with them.

#include "attention/config.hpp"
#include "attention/dropout.hpp"
#include "attention/sinks.hpp"

#include <lanewise/kit/attention.hpp>
#include <lanewise/ops/attention_scores.hpp>

#include <functional>
#include <numbers>
#include <optional>
#include <variant>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

/// The rows of a tile of scores.
struct QueryRows {
  Sequence sequence;
  /// Each row's head, and its position in the sequence.
  Tile heads;
  Tile queries;
  /// Bounds on those positions.
  Value first_query;
  Value last_query;
  /// From a tensor [H,Sq,...] to a row's line in it.
  std::function<GlobalTensor(const GlobalTensor&, const Value& row)> line_in;
};

/// For scores in this layout, of one head's queries from `first_query` on.
inline QueryRows rows_of(const QueryTile& tile, const TileLayout& scores,
                         const Value& first_query) {
  return {tile.sequence,
          Tile::full(scores.reduced(1), i32, tile.head),
          Tile::coordinates(scores.reduced(1), 0) + first_query,
          first_query,
          first_query + (scores.shape()[0] - 1),
          [head = tile.head, first_query](const GlobalTensor& tensor, const Value& row) {
            return tensor[head][first_query + row];
          }};
}

/// A tile of queries, and the tiles of keys that its steps take. There is at least one step.
struct QueryWork {
  QueryTile tile;
  KeyTiles keys;
  Value steps;

  [[nodiscard]] Value key_tile(const Value& step) const {
    return keys.first + where(tile.backwards, keys.count - 1 - step, step);
  }
};

/// A line of q, out or the parts. Folding its row's bounds into its length keeps the compiler from
/// holding a mask for every column across the main loop.
inline GlobalTensor vectors_from(const GlobalTensor& line, const Operand& column) {
  return assume_vectors(line, column, max(line.extent(0) - column, 0));
}

inline std::optional<Value> number_if(bool present, Arguments& args, const char* name) {
  return present ? std::optional(args.scalar(name, i32)) : std::nullopt;
}

inline std::optional<GlobalTensor> table_if(bool present, Arguments& args, const char* name,
                                            int rank = 1) {
  return present ? std::optional(args.tensor(name, i32, rank)) : std::nullopt;
}

/// One length may serve every sequence, with a stride of 0.
inline std::optional<GlobalTensor> key_lengths_if(bool present, Arguments& args) {
  if (!present) return std::nullopt;
  return args.tensor("kv_lengths", i32, 1, {.contiguous_axis = std::nullopt});
}

inline Tile log_sum_exp(const Tile& row_max, const Tile& sum, const Value& scale) {
  return fma(row_max, scale, fast::log2(sum) * std::numbers::ln2);
}

/// A weighted mean of the values, in their type. The weights were rounded but their sum was not, so
/// it can land just past the largest f16.
inline Tile as_output(const Tile& mean, DType type) {
  if (type != f16) return mean.to(type);
  constexpr float largest = 65504;
  return where(abs(mean) < infinity, max(min(mean, largest), -largest), mean).to(type);
}

/// Of one head of an FP8 cache.
struct CacheScales {
  [[nodiscard]] Tile on_products(const Tile& products) const {
    return keys ? products * *keys : products;
  }
  [[nodiscard]] Tile on_sums(const Tile& sums) const { return values ? sums * *values : sums; }

  std::optional<Value> keys;
  std::optional<Value> values;
};

using ModifierInputs = std::vector<std::variant<Value, GlobalTensor>>;

class AttentionArguments {
 public:
  /// Declares the arguments.
  AttentionArguments(const AttentionConfig& config, Arguments& args);

  /// What `scores` gives must still be multiplied by this.
  [[nodiscard]] Value softmax_scale() const;
  [[nodiscard]] OnlineSoftmax softmax_of(const TileLayout& scores) const {
    return {scores, softmax_scale(), {.independent_rows = config_->batch_invariant}};
  }
  /// These two count the sinks of the rows' heads.
  [[nodiscard]] Tile normalizer_of(const OnlineSoftmax::Totals& totals, const Tile& heads) const;
  [[nodiscard]] Tile lse_of(const OnlineSoftmax::Totals& totals, const Tile& heads) const;
  /// The products with the keys from `first_key`, modified and masked.
  [[nodiscard]] Tile scores(const Tile& products, const QueryRows& rows,
                            const Value& first_key) const;

  /// The softmax's weights for those keys, after any dropout, in the values' type.
  [[nodiscard]] Tile probabilities(const Tile& weights, const QueryRows& rows,
                                   const Value& first_key) const;

  /// A tile that `is_extra`, or that has no queries, takes one step.
  [[nodiscard]] QueryWork work_of(const QueryTile& tile, const Operand& is_extra = false) const;

  [[nodiscard]] CacheScales cache_scales(const Value& key_head) const;

  [[nodiscard]] Value heads_per_group() const { return q.extent(1) / k.extent(1); }
  [[nodiscard]] KeyStream key_stream(int warps, int stages = stream_stages) const;
  [[nodiscard]] KeyStream value_stream(int warps, int stages = stream_stages) const;

  GlobalTensor q;
  GlobalTensor k;
  GlobalTensor v;
  GlobalTensor out;
  Value scale;
  KeyWindow window;
  std::optional<GlobalTensor> lse;
  Sequences sequences;

 private:
  [[nodiscard]] KeyStreamOptions stream_options(int width, int warps, int stages,
                                                bool clears) const;
  [[nodiscard]] Tile modified(Tile scores, const QueryRows& rows, const Value& first_key) const;

  const AttentionConfig* config_;
  std::vector<ModifierInputs> modifier_inputs_;
  std::optional<GlobalTensor> bias_;
  std::optional<GlobalTensor> mask_;
  Sinks sinks_;
  std::optional<Dropout> dropout_;
  std::optional<GlobalTensor> k_scale_;
  std::optional<GlobalTensor> v_scale_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
