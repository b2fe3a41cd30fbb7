#pragma once

// Tiles whose rows can belong to several heads, and how the decoding kernels schedule them.

#include "attention/arguments.hpp"

#include <functional>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

inline LineOfRow in_vectors(const LineOfRow& line) {
  return [=](const Value& row) { return vectors_from(line(row), 0); };
}

/// Rows of one sequence that share their keys, and this block's part of those. Rows count through
/// `heads` heads, and then on to the next query.
struct RowTile {
  [[nodiscard]] Value head_of(const Value& row) const {
    return first_head + (first_row + row) % heads;
  }
  [[nodiscard]] Value query_of(const Value& row) const { return (first_row + row) / heads; }

  /// Of a [B,H,S,D] tensor.
  [[nodiscard]] LineOfRow line_in(const GlobalTensor& tensor) const {
    return [this, tensor](const Value& row) {
      const SequenceRows& own = sequence.queries;
      return tensor[own.batch][head_of(row)]
                   [where(query_of(row) < own.count, own.first + query_of(row), -1)];
    };
  }

  [[nodiscard]] QueryRows rows(const TileLayout& scores) const {
    const Tile numbers = Tile::coordinates(scores.reduced(1), 0);
    return {sequence, numbers.map([&](const Value& row) { return head_of(row); }),
            numbers.map([&](const Value& row) { return query_of(row); }), first_query, last_query};
  }

  /// The same from a later row on.
  [[nodiscard]] RowTile from_row(const Value& row) const {
    return {sequence,      key_head,   first_head, heads,      first_row + row,
            query_of(row), last_query, split,      first_tile, past_tile};
  }

  Sequence sequence;
  Value key_head;
  Value first_head;
  Value heads;
  Value first_row;
  /// Bounds on the rows' queries.
  Value first_query;
  Value last_query;
  Value split;
  /// Of keys.
  Value first_tile;
  Value past_tile;
};

/// Where a tile's results go: to the output, or to the parts that `combine_kernel` takes.
class RowOutput {
 public:
  /// Declares the parts, if the keys are split.
  RowOutput(const AttentionConfig& config, const AttentionArguments& arguments, Arguments& args)
      : arguments_(&arguments) {
    if (!config.splits_keys) return;
    parts_.emplace(Parts{args.tensor("parts", f32, 5, {.vector = 4}),  //
                         args.tensor("totals", f32, 5)});
  }

  [[nodiscard]] Value splits() const {
    return parts_ ? parts_->outputs.extent(0) : constant(i32, 1);
  }

  void write(const RowTile& tile, const Tile& accumulator,
             const OnlineSoftmax::Totals& totals) const {
    const Tile result = accumulator * totals.normalizer;
    if (parts_) {
      const GlobalTensor own_totals = parts_->totals[tile.split];
      store_rows(in_vectors(tile.line_in(parts_->outputs[tile.split])), result);
      store_rows(tile.line_in(own_totals), totals.peak);
      store_rows(tile.line_in(own_totals.window({1, 1, 1, 1}, {0, 0, 0, 1})), totals.sum);
      return;
    }
    store_rows(in_vectors(tile.line_in(arguments_->out)),
               as_output(result, arguments_->out.dtype()));
    if (arguments_->lse) {
      store_rows(tile.line_in(*arguments_->lse),
                 log_sum_exp(totals.peak, totals.sum, arguments_->softmax_scale()));
    }
  }

 private:
  struct Parts {
    GlobalTensor outputs;
    GlobalTensor totals;
  };

  const AttentionArguments* arguments_;
  std::optional<Parts> parts_;
};

/// This block's tiles, each of all the heads that share their keys.
inline void for_each_decoding_tile(const AttentionArguments& arguments, const Value& splits,
                                   int tile_keys, const std::function<void(const RowTile&)>& body) {
  const Value groups = arguments.k.extent(1);
  const Value heads = arguments.heads_per_group();
  for (const Value item :
       range(block::index(), arguments.sequences.count() * splits * groups, grid::blocks())) {
    const Sequence sequence = arguments.sequences[item / groups / splits];
    const Value split = item / groups % splits;
    for (const Value first_row : range(0, sequence.queries.count * heads, decoding_queries)) {
      const Value first = first_row / heads;
      const Value last =
          min((first_row + (decoding_queries - 1)) / heads, sequence.queries.count - 1);
      const KeyTiles seen = arguments.window.tiles(sequence, first, last, tile_keys);
      const Value each = ceil_div(seen.count, splits);
      const Value group = item % groups;
      body({sequence, group, group * heads, heads, first_row, first, last, split,
            seen.first + split * each, seen.first + min((split + 1) * each, seen.count)});
    }
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
