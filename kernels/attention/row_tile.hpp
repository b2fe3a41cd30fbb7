#pragma once

// Tiles whose rows can belong to several heads, and how the decoding kernels schedule them.

#include "attention/arguments.hpp"

#include <functional>
#include <numeric>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

inline LineOfRow in_vectors(const LineOfRow& line, const Operand& column = 0) {
  return [=](const Value& row) { return vectors_from(line(row), column); };
}

/// The elements that one cp.async copies.
inline int vector_of(DType type) { return 16 / byte_width(type); }

/// Starts this thread's share of its role's copy, whose rows lie anywhere.
inline void copy_rows(const SharedTensor& to, const LineOfRow& line) {
  const Shape shape = to.shape();
  const int vector = vector_of(to.dtype());
  constexpr int vectors_in_a_cache_line = 8;
  const std::int64_t across = std::gcd(shape[1] / vector, vectors_in_a_cache_line);
  for (const Value row : range(role::thread_index() / across, shape[0], role::threads() / across))
    cp_async::copy(to[row], line(row), TileLayout::coalesced({shape[1]}, across, vector));
}

/// Rows of one sequence that share their keys, and this block's part of those. Rows count through
/// `heads` heads, and then on to the next query.
struct RowTile {
  [[nodiscard]] Value head_of(const Value& row) const {
    return first_head + (first_row + row) % heads;
  }
  [[nodiscard]] Tile heads_of(const Tile& rows) const {
    return rows.map([&](const Value& row) { return head_of(row); });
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
    return {sequence,
            heads_of(numbers),
            numbers.map([&](const Value& row) { return query_of(row); }),
            first_query,
            last_query,
            [this](const GlobalTensor& tensor, const Value& row) {
              return tensor[head_of(row)][query_of(row)];
            }};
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

  /// The accumulator has the output's columns from `column` on.
  void write(const RowTile& tile, const Tile& accumulator, const OnlineSoftmax::Totals& totals,
             const Value& column = constant(i32, 0)) const {
    if (parts_) {
      const Tile result = accumulator * totals.normalizer;
      const GlobalTensor own_totals = parts_->totals[tile.split];
      store_rows(in_vectors(tile.line_in(parts_->outputs[tile.split]), column), result);
      when(column == 0, [&] {
        store_rows(tile.line_in(own_totals), totals.peak);
        store_rows(tile.line_in(own_totals.window({1, 1, 1, 1}, {0, 0, 0, 1})), totals.sum);
      });
      return;
    }
    const Tile heads = tile.heads_of(Tile::coordinates(totals.sum.layout(), 0));
    const Tile result = accumulator * arguments_->normalizer_of(totals, heads);
    store_rows(in_vectors(tile.line_in(arguments_->out), column),
               as_output(result, arguments_->out.dtype()));
    if (!arguments_->lse) return;
    when(column == 0,
         [&] { store_rows(tile.line_in(*arguments_->lse), arguments_->lse_of(totals, heads)); });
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
inline void for_each_decoding_tile(const AttentionConfig& config,
                                   const AttentionArguments& arguments, const Value& splits,
                                   const std::function<void(const RowTile&)>& body) {
  const int rows = config.tile_rows();
  const Value groups = arguments.k.extent(1);
  const Value heads = arguments.heads_per_group();
  const Value items = arguments.sequences.count() * splits * groups;
  // Wide heads have no prefill kernel, so spare blocks take turns at a sequence's tiles.
  const Value turns = config.is_wide() ? max(grid::blocks() / items, 1) : constant(i32, 1);
  for (const Value share : range(block::index(), items * turns, grid::blocks())) {
    const Value item = share / turns;
    const Sequence sequence = arguments.sequences[item / groups / splits];
    const Value split = item / groups % splits;
    for (const Value first_row :
         range(share % turns * rows, sequence.queries.count * heads, turns * rows)) {
      const Value first = first_row / heads;
      const Value last = min((first_row + (rows - 1)) / heads, sequence.queries.count - 1);
      const KeyTiles seen = arguments.window.tiles(sequence, first, last, config.tile_keys);
      const Value each = ceil_div(seen.count, splits);
      const Value group = item % groups;
      body({sequence, group, group * heads, heads, first_row, first, last, split,
            seen.first + split * each, seen.first + min((split + 1) * each, seen.count)});
    }
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
