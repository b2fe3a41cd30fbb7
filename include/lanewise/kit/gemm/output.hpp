#pragma once

// How a consumer warpgroup gets its tiles to global memory. Where the registers allow, a finished
// tile waits in them, rounded, and is stored between the first steps of the next.

#include <lanewise/dsl/copy_global.hpp>
#include <lanewise/dsl/scheduler.hpp>
#include <lanewise/kit/gemm/budget.hpp>
#include <lanewise/kit/gemm/writers.hpp>

#include <functional>
#include <optional>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::kit {

/// Where a tile of the output starts.
struct Place {
  Value batch;
  Value row;
  Value column;
  /// If set, the rows from this one on are another tile's, or nobody's.
  std::optional<Value> end_row{};

  [[nodiscard]] Place moved(const Operand& rows, const Operand& columns) const {
    return {batch, row + rows.value().to(i32), column + columns.value().to(i32), end_row};
  }
  /// For a matrix, or a batch of them.
  [[nodiscard]] GlobalTensor in(const GlobalTensor& tensor, const Shape& shape) const {
    const GlobalTensor matrix = tensor.rank() == 2 ? tensor : tensor[batch];
    return (end_row ? matrix.clipped(0, *end_row) : matrix).window(shape, {row, column});
  }
};

/// From one piece of each product, in f32, to that piece of the output.
using PieceEpilogue =
    std::function<Tile(const std::vector<Tile>& products, const Place& place, int piece)>;

struct GemmOutputOptions {
  /// Otherwise each thread stores its own elements, which takes any strides but is slower.
  bool by_tma = true;
  /// The places have an `end_row`. Not for swapped tiles.
  bool has_end_rows = false;
};

/// Make it inside the consumers' role, before the loop over tiles.
class GemmOutput {
 public:
  GemmOutput(const GemmBudget& budget, const GlobalTensor& out,
             const GemmOutputOptions& options = {})
      : budget_(budget),
        out_(out),
        part_(budget.tile.ping_pong ? constant(i32, 0) : role::warpgroup_index()) {
    if (out.dtype() != budget.tile.out_dtype) {
      detail::trace_error("the output is ", out.dtype(), " but the budget is for ",
                          budget.tile.out_dtype);
    }
    if (budget.tile.swapped) {
      if (options.by_tma)
        transposed_writer_.emplace(out.dtype(), piece_layout().shape(), budget.buffers);
    } else if (!options.by_tma) {
      unaligned_writer_.emplace(out.dtype(), budget.piece_columns);
    } else {
      writer_.emplace(
          "out", out.dtype(),
          tma::WriterOptions{.columns = budget.piece_columns, .buffers = budget.buffers});
    }
    if (options.has_end_rows) end_row_.emplace(0);
    for (int i = 0; budget.holds && i < budget.pieces(); ++i)
      held_.emplace_back(Tile::full(piece_layout(i), out.dtype(), 0));
  }

  [[nodiscard]] TileLayout piece_layout(int piece = 0) const {
    const std::int64_t rows = std::min(budget_.piece_rows, budget_.rows - first_row(piece));
    return budget_.tile.swapped ? warpgroup::mma_layout({budget_.piece_columns, rows}).transposed()
                                : warpgroup::mma_layout({rows, budget_.piece_columns});
  }
  /// Of this warpgroup's part of a tile, and of a piece of that.
  [[nodiscard]] Place place_of(const TileIndex& tile) const {
    return part_of(
        {tile.batch, tile.m * budget_.tile.m, tile.n * (budget_.tile.n / budget_.tile.products)});
  }
  [[nodiscard]] Place place_of(const Place& part, int piece) const {
    return part.moved(first_row(piece), first_column(piece));
  }

  /// Of this warpgroup's part of a tile that starts anywhere.
  [[nodiscard]] Place part_of(const Place& tile) const {
    return budget_.tile.swapped ? tile.moved(0, part_ * budget_.columns)
                                : tile.moved(part_ * budget_.rows, 0);
  }

  /// Stores one step's share of the tile that is held. Before each `write`, call it for every one
  /// of the budget's overlapped steps.
  void store_held(int step) {
    if (step != next_step_++ || step >= budget_.overlapped_steps) refuse_order();
    if (budget_.holds) store_held(budget_.first_piece(step), budget_.first_piece(step + 1));
  }

  /// Applies the epilogue, rounds to the output's type, and stores the result or holds it.
  void write(const Tile& accumulator, const TileIndex& tile, const PieceEpilogue& epilogue = {},
             CallSite site = {}) {
    write_part(accumulator, place_of(tile), epilogue, site);
  }
  void write_part(const Tile& accumulator, const Place& part, const PieceEpilogue& epilogue = {},
                  CallSite site = {}) {
    detail::at(site);
    if (part.end_row.has_value() != end_row_.has_value())
      detail::trace_error("an output's places have an end_row just if its options say so");
    if (std::exchange(next_step_, 0) != budget_.overlapped_steps && budget_.holds) refuse_order();
    detail::require_layout("a GEMM's accumulator", accumulator.layout(),
                           warpgroup::mma_layout(budget_.accumulator_shape()));
    if (!epilogue && budget_.tile.products > 1)
      detail::trace_error("several products need an epilogue to join them");
    for (int i = 0; i < budget_.pieces(); ++i) {
      const Place place = place_of(part, i);
      const std::vector<Tile> products = products_of(i, accumulator);
      const Tile result = (epilogue ? epilogue(products, place, i) : products[0]).to(out_.dtype());
      if (budget_.holds) {
        held_[static_cast<std::size_t>(i)] = result;
      } else {
        store_piece(out_, result, place);
      }
    }
    if (!budget_.holds) return;
    batch_ = part.batch;
    row_ = part.row;
    column_ = part.column;
    if (end_row_) *end_row_ = *part.end_row;
  }

  /// For an epilogue: stores a piece of another tensor that is like the output, in the same way.
  void store_piece(const GlobalTensor& tensor, const Tile& piece, const Place& place) {
    const GlobalTensor to = place.in(tensor, piece.shape());
    if (writer_) {
      writer_->store(to, piece);
    } else if (transposed_writer_) {
      transposed_writer_->store(to, piece);
    } else if (unaligned_writer_) {
      unaligned_writer_->store(to, piece);
    } else {
      // Rounded in pairs: with single conversions, ptxas 13.0 serialises the products (C7514).
      store(to, TileVar(piece).get());
    }
  }

  /// After the last tile.
  void finish() {
    store_held(0, static_cast<int>(held_.size()));
    if (writer_) writer_->finish();
    if (transposed_writer_) detail::TransposedWriter::finish();
  }

 private:
  [[noreturn]] void refuse_order() const {
    detail::trace_error("each write must follow store_held of steps 0 to ",
                        budget_.overlapped_steps - 1, ", in order, or a held tile would be lost");
  }

  [[nodiscard]] std::int64_t across() const { return budget_.columns / budget_.piece_columns; }
  [[nodiscard]] std::int64_t first_row(int piece) const {
    return piece / across() * budget_.piece_rows;
  }
  [[nodiscard]] std::int64_t first_column(int piece) const {
    return piece % across() * budget_.piece_columns;
  }

  [[nodiscard]] std::vector<Tile> products_of(int piece, const Tile& accumulator) const {
    const Tile rows = (budget_.tile.swapped ? accumulator.transposed() : accumulator)
                          .slice(0, first_row(piece), piece_layout(piece).shape()[0]);
    std::vector<Tile> products;
    for (std::int64_t at = first_column(piece); at < rows.shape()[1]; at += budget_.columns)
      products.push_back(rows.slice(1, at, budget_.piece_columns));
    return products;
  }

  void store_held(int first, int last) {
    when(batch_ >= 0, [&] {
      const Place part{batch_, row_, assume_multiple(column_, 16),
                       end_row_ ? std::optional(end_row_->get()) : std::nullopt};
      for (int i = first; i < last; ++i)
        store_piece(out_, held_[static_cast<std::size_t>(i)], place_of(part, i));
    });
  }

  GemmBudget budget_;
  GlobalTensor out_;
  Value part_;
  int next_step_ = 0;
  std::optional<tma::Writer> writer_;
  std::optional<detail::TransposedWriter> transposed_writer_;
  std::optional<detail::UnalignedWriter> unaligned_writer_;
  std::vector<TileVar> held_;
  /// Where the held tile goes; the batch is negative while there is none.
  Var batch_{-1};
  Var row_{0};
  Var column_{0};
  std::optional<Var> end_row_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kit
