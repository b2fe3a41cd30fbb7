#pragma once

#include "attention/arguments.hpp"

#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

/// Writes one head's rows of the output. It remembers where they go, since that can be a step late.
class Output {
 public:
  /// Tiles are a warpgroup's if `writer.rows` is 16, and otherwise a warp's. With no buffers,
  /// threads store their own elements.
  Output(const AttentionArguments& arguments, const tma::WriterOptions& writer)
      : arguments_(&arguments), columns_(writer.columns), warp_rows_(writer.rows) {
    if (writer.buffers > 0) writer_.emplace("out", arguments.out.dtype(), writer);
  }

  void aim_at(const QueryTile& tile, const Value& first_query) {
    const SequenceRows& rows = tile.sequence.queries;
    batch_ = rows.batch;
    head_ = tile.head;
    first_ = rows.first + first_query;
    rows_ = rows.count - first_query;
  }

  /// Does nothing before the first `aim_at`.
  void write(const Tile& accumulator, const OnlineSoftmax::Totals& totals) {
    when(own_rows() > 0, [&] {
      write_lse(totals);
      const Tile factor = arguments_->normalizer_of(totals, heads_of(totals));
      // A piece at a time, so that it needs few registers.
      for (std::int64_t column = 0; column < accumulator.shape()[1]; column += columns_)
        write_piece(
            as_output(accumulator.slice(1, column, columns_) * factor, arguments_->out.dtype()),
            column);
    });
  }

  void write_lse(const OnlineSoftmax::Totals& totals) const {
    if (arguments_->lse)
      store_rows([&](const Value& row) { return line_in(*arguments_->lse, row); },
                 arguments_->lse_of(totals, heads_of(totals)));
  }

  void write_piece(const Tile& piece, const Operand& column) {
    const GlobalTensor& out = arguments_->out;
    const auto by_rows = [&] {
      store_rows([&](const Value& row) { return vectors_from(line_in(out, row), column); }, piece);
    };
    const auto by_tma = [&] {
      writer_->store(out[batch()][head_].window(piece.shape(), {first_, column}), piece);
    };
    if (!writer_) {
      by_rows();
    } else if (arguments_->sequences.query_offsets) {
      // TMA stops at the tensor's edge, but not at a packed sequence's.
      when(own_rows() >= warp_rows_, by_tma, by_rows);
    } else {
      by_tma();
    }
  }

  void finish() const {
    if (writer_) writer_->finish();
  }

 private:
  /// What each warp has of a warpgroup's tile.
  static constexpr std::int64_t warpgroup_warp_rows = 16;

  [[nodiscard]] Tile heads_of(const OnlineSoftmax::Totals& totals) const {
    return Tile::full(totals.sum.layout(), i32, head_);
  }

  /// Known for a packed batch, which saves a register.
  [[nodiscard]] Value batch() const {
    return arguments_->sequences.query_offsets ? constant(i32, 0) : batch_.get();
  }

  /// How many rows the sequence has from this warp's first.
  [[nodiscard]] Value own_rows() const {
    return warp_rows_ == warpgroup_warp_rows
               ? rows_ - warpgroup_warp_rows * (role::warp_index() & 3)
               : rows_.get();
  }

  [[nodiscard]] GlobalTensor line_in(const GlobalTensor& tensor, const Value& row) const {
    return tensor[batch()][head_][where(row < rows_, first_ + row, -1)];
  }

  const AttentionArguments* arguments_;
  std::int64_t columns_;
  std::int64_t warp_rows_;
  std::optional<tma::Writer> writer_;
  Var batch_{0};
  Var head_{0};
  Var first_{0};
  Var rows_{0};
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
