#pragma once

// How a warpgroup of the persistent kernel gets its tiles to global memory.

#include "gemm/epilogue.hpp"
#include "gemm/operands.hpp"
#include "gemm/tuning.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <vector>

namespace lanewise::kernels {

/// How registers and shared memory are divided. A tile goes out in pieces of 64 rows, so that the
/// epilogue needs few registers.
struct OutputPlan {
  explicit OutputPlan(const GemmConfig& gemm)
      : config(&gemm),
        rows(gemm.tuning.schedule == GemmSchedule::ping_pong ? gemm.tuning.tile_m
                                                             : gemm.tuning.tile_m / 2),
        piece{64, std::gcd(gemm.columns(), 128 / byte_width(gemm.out_dtype))} {
    const auto stages_beside_buffers = [&] {
      return std::min<std::int64_t>((buffer_room - 2 * buffer_bytes()) / stage_bytes(gemm.tuning),
                                    12);
    };
    // Narrower pieces, if they make room for a stage that matters.
    const std::int64_t with_wide = stages_beside_buffers();
    if (with_wide < 6 && piece[1] * byte_width(gemm.out_dtype) == 128) {
      piece[1] /= 2;
      if (stages_beside_buffers() == with_wide) piece[1] *= 2;
    }
    stages = static_cast<int>(stages_beside_buffers());
    buffers = static_cast<int>(std::clamp<std::int64_t>(
        (buffer_room - stages * stage_bytes(gemm.tuning)) / buffer_bytes(), 2, 8));
    const auto accumulators = static_cast<int>(rows * gemm.tuning.tile_n / warpgroup_threads);
    const int result = accumulators / gemm.weights() * byte_width(gemm.out_dtype) / 4;
    spare_registers = tile_registers - accumulators;
    holds = gemm.tuning.schedule == GemmSchedule::cooperative && result <= spare_registers;
  }

  [[nodiscard]] int pieces() const {
    return static_cast<int>(rows / piece[0] * config->columns() / piece[1]);
  }
  /// The first steps of a product, between which the held tile is stored and the inputs are loaded.
  /// They are always taken, since a branch around them would move the pipeline out of uniform
  /// registers. Past the end of K they add zeros.
  [[nodiscard]] int busy_steps() const {
    const bool loads =
        spare_registers > 0 && std::ranges::any_of(config->inputs, &InputKind::is_tensor);
    return holds || loads ? std::min(pieces(), 4) : 1;
  }
  /// One buffer for each of the two warpgroups.
  [[nodiscard]] std::int64_t buffer_bytes() const {
    return 2 * piece[0] * piece[1] * byte_width(config->out_dtype);
  }
  const GemmConfig* config;
  /// Of one warpgroup's tile.
  std::int64_t rows;
  Shape piece;
  int stages = 0;
  int buffers = 0;
  /// Beside the accumulators and the main loop's own.
  int spare_registers = 0;
  /// Whether a finished tile fits in those, to be stored during the next product.
  bool holds = false;
};

class Output {
 public:
  Output(const OutputPlan& plan, const GlobalTensor& out, const Epilogue& epilogue)
      : plan_(&plan), out_(out), epilogue_(&epilogue), layout_(warpgroup::mma_layout(plan.piece)) {
    if (plan.config->stores_by_tma) {
      writer_.emplace("out", out.dtype(),
                      tma::WriterOptions{.columns = plan.piece[1], .buffers = plan.buffers});
    }
    for (int i = 0; plan.holds && i < plan.pieces(); ++i)
      held_.emplace_back(Tile::full(layout_, out.dtype(), 0));
  }

  /// Stores this step's share of the held tile, and starts loading the epilogue's inputs into the
  /// registers that that frees. `place` is that of the tile being multiplied.
  void after_step(int step, const Place& place) {
    const int first = plan_->pieces() * step / plan_->busy_steps();
    const int last = plan_->pieces() * (step + 1) / plan_->busy_steps();
    if (plan_->holds) store_held(first, last);
    for (int i = first; i < last; ++i)
      loaded_.push_back(epilogue_->load_ahead(place_of(i, place), layout_,
                                              plan_->spare_registers / plan_->pieces()));
  }

  /// Applies the epilogue, and stores the result or holds it.
  void write(const Tile& sums, const Place& place) {
    for (int i = 0; i < plan_->pieces(); ++i) {
      const auto index = static_cast<std::size_t>(i);
      const Tile result =
          epilogue_->apply(products_of(i, sums), place_of(i, place), loaded_[index]);
      if (plan_->holds) {
        held_[index] = result;
      } else {
        store_piece(result, place_of(i, place));
      }
    }
    if (!plan_->holds) return;
    batch_ = place.batch;
    row_ = place.row;
    column_ = place.column;
  }

  void finish() {
    store_held(0, static_cast<int>(held_.size()));
    if (writer_) writer_->finish();
  }

 private:
  [[nodiscard]] std::int64_t across() const { return plan_->config->columns() / plan_->piece[1]; }
  [[nodiscard]] Place place_of(int piece, const Place& tile) const {
    return tile.moved(piece / across() * plan_->piece[0], piece % across() * plan_->piece[1]);
  }

  [[nodiscard]] std::vector<Tile> products_of(int piece, const Tile& sums) const {
    const Tile rows = sums.slice(0, piece / across() * plan_->piece[0], plan_->piece[0]);
    std::vector<Tile> products;
    for (std::int64_t column = piece % across() * plan_->piece[1]; column < sums.shape()[1];
         column += plan_->config->columns()) {
      products.push_back(rows.slice(1, column, plan_->piece[1]));
    }
    return products;
  }

  void store_held(int first, int last) {
    when(batch_ >= 0, [&] {
      const Place place{batch_, row_, assume_multiple(column_, 16)};
      for (int i = first; i < last; ++i)
        store_piece(held_[static_cast<std::size_t>(i)], place_of(i, place));
    });
  }

  void store_piece(const Tile& piece, const Place& place) {
    const GlobalTensor to = place.in(out_, plan_->piece);
    if (writer_) {
      writer_->store(to, piece);
    } else {
      // Rounded in pairs: with single conversions, ptxas 13.0 serialises the products (C7514).
      store(to, TileVar(piece).get());
    }
  }

  const OutputPlan* plan_;
  GlobalTensor out_;
  const Epilogue* epilogue_;
  TileLayout layout_;
  std::optional<tma::Writer> writer_;
  std::vector<Epilogue::Loaded> loaded_;
  std::vector<TileVar> held_;
  /// Where the held tile goes; the batch is negative while there is none.
  Var batch_{-1};
  Var row_{0};
  Var column_{0};
};

}  // namespace lanewise::kernels
