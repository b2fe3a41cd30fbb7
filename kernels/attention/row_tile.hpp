#pragma once

// Tiles whose rows can belong to several heads, and where their results go.

#include "attention/arguments.hpp"

#include <numeric>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

inline LineOfRow in_vectors(const LineOfRow& line, const Operand& column = 0) {
  return [=](const Value& row) { return vectors_from(line(row), column); };
}

/// In slices that number their columns alike. Otherwise the compiler holds every column's number
/// across the main loop.
inline void store_in_slices(const LineOfRow& line, const Value& column, const Tile& tile) {
  const std::int64_t width = std::gcd(tile.shape()[1], panel_columns);
  for (std::int64_t first = 0; first < tile.shape()[1]; first += width)
    store_rows(in_vectors(line, column + first), tile.slice(1, first, width));
}

/// The elements that one cp.async copies.
inline int vector_of(DType type) { return 16 / byte_width(type); }

/// Starts this thread's share of a copy whose rows lie anywhere.
inline void copy_rows(const SharedTensor& to, const LineOfRow& line,
                      const Value& thread = role::thread_index(), int threads = role::threads()) {
  const Shape shape = to.shape();
  const int vector = vector_of(to.dtype());
  constexpr int vectors_in_a_cache_line = 8;
  const std::int64_t across = std::gcd(shape[1] / vector, vectors_in_a_cache_line);
  for (const Value row : range(thread / across, shape[0], threads / across))
    cp_async::copy(to[row], line(row), TileLayout::coalesced({shape[1]}, across, vector));
}

/// For wgmma to read. The threads must meet at a barrier before, once they have finished with the
/// last tile's, and again after.
inline void replace_queries(const SharedTensor& to, const LineOfRow& line, const Value& thread,
                            int threads) {
  copy_rows(to, line, thread, threads);
  cp_async::commit();
  cp_async::wait();
  fence_async_shared();
}

/// What each split of the keys leaves of a row: its mean of the values, and its peak and sum.
struct Parts {
  /// Declares the arguments.
  explicit Parts(Arguments& args)
      : outputs(args.tensor("parts", f32, 2, {.vector = 4})),
        totals(args.tensor("totals", f32, 2)) {}

  GlobalTensor outputs;
  GlobalTensor totals;
};

/// A sequence's parts count through the splits, then this many queries, then the heads.
struct PartPlaces {
  Value first;
  Value splits;
  Value queries;
};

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

  /// Of a tensor of `Parts`.
  [[nodiscard]] LineOfRow part_in(const GlobalTensor& tensor) const {
    return [this, tensor](const Value& row) {
      const Value place = head_of(row) * parts.queries + query_of(row);
      return tensor[where(query_of(row) < sequence.queries.count,
                          parts.first + place * parts.splits, -1)];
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

  /// By one whole warp.
  void fetch_into(KeyStream& stream) const {
    for (const Value tile : range(first_tile, past_tile)) stream.fetch(sequence, key_head, tile);
  }

  /// The same from a later row on.
  [[nodiscard]] RowTile from_row(const Value& row) const {
    return {sequence,      key_head,   first_head, heads,      first_row + row,
            query_of(row), last_query, parts,      first_tile, past_tile};
  }

  Sequence sequence;
  Value key_head;
  Value first_head;
  Value heads;
  Value first_row;
  /// Bounds on the rows' queries.
  Value first_query;
  Value last_query;
  /// From this tile's split on.
  PartPlaces parts;
  /// Of keys.
  Value first_tile;
  Value past_tile;
};

/// Where a tile's results go: to the output, or to the parts that `combine_kernel` takes.
class RowOutput {
 public:
  /// Declares the parts, if keys can be split.
  RowOutput(const AttentionConfig& config, const AttentionArguments& arguments, Arguments& args)
      : arguments_(&arguments), always_splits_(!config.balances) {
    if (config.splits_keys) parts_.emplace(args);
  }

  /// The accumulator has the output's columns from `column` on.
  void write(const RowTile& tile, const Tile& accumulator, const OnlineSoftmax::Totals& totals,
             const Value& column = constant(i32, 0)) const {
    const auto as_part = [&] {
      store_in_slices(tile.part_in(parts_->outputs), column, accumulator * totals.normalizer);
      when(column == 0, [&] {
        store_rows(tile.part_in(parts_->totals), totals.peak);
        store_rows(tile.part_in(parts_->totals.window({1, 1}, {0, 1})), totals.sum);
      });
    };
    const auto whole = [&] {
      const Tile heads = tile.heads_of(Tile::coordinates(totals.sum.layout(), 0));
      const Tile result = accumulator * arguments_->normalizer_of(totals, heads);
      store_in_slices(tile.line_in(arguments_->out), column,
                      as_output(result, arguments_->out.dtype()));
      if (!arguments_->lse) return;
      when(column == 0,
           [&] { store_rows(tile.line_in(*arguments_->lse), arguments_->lse_of(totals, heads)); });
    };
    if (!parts_) {
      whole();
    } else if (always_splits_) {
      as_part();
    } else {
      when(tile.parts.splits > 1, as_part, whole);
    }
  }

 private:
  const AttentionArguments* arguments_;
  bool always_splits_;
  std::optional<Parts> parts_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
