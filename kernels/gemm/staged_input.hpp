#pragma once

// One of the epilogue's matrices, which follows each tile's operands through their pipeline, so it
// takes no shared memory of its own. Threads that load their own elements need registers to hold
// them, and ask for only half a sector of each row.

#include "gemm/operands.hpp"

#include <vector>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

class StagedInput {
 public:
  StagedInput(const GemmConfig& config, const kit::GemmBudget& budget, Operands& operands,
              const GlobalTensor& matrices)
      : strips_(config.strips()),
        budget_(budget),
        pipeline_(operands.pipeline),
        stages_(strips_.in_a ? operands.a : operands.b),
        matrices_(matrices),
        shape_{config.tuning.tile_m, strips_.columns} {}

  /// By the producer, after each step. All blocks reach their inputs together, and memory could not
  /// serve them at once.
  void prefetch(const TileIndex& tile, const Value& steps_left) const {
    constexpr int spread_steps = 12;
    constexpr int last_steps = 2;
    const int apart = std::max(spread_steps / strips_.count, 1);
    const Value ahead = steps_left - last_steps;
    when((ahead >= 0) & (ahead < apart * strips_.count) & (ahead % apart == 0), [&] {
      tma::prefetch(strips_in(constant(i32, 0))[0],
                    source(tile, strips_.count - 1 - ahead / apart));
    });
  }

  /// By the producer, after each tile's steps.
  void load(const TileIndex& tile) {
    const std::int64_t bytes = bytes_of(matrices_.dtype(), shape_[0] * shape_[1]);
    for (int first = 0; first < strips_.count; first += strips_.per_step) {
      const int count = std::min(strips_.per_step, strips_.count - first);
      const Pipeline::Stage stage = pipeline_.acquire();
      stage.full.arrive_expecting(count * bytes);
      for (int i = 0; i < count; ++i)
        tma::load(strips_in(stage.index)[i], source(tile, constant(i32, first + i)), stage.full);
    }
  }

  /// By each consumer, for every piece of a tile in turn.
  [[nodiscard]] Tile read(const kit::GemmOutput& output, int piece) {
    if (piece == 0) {
      held_.clear();
      for (int step = 0; step < strips_.steps; ++step) held_.push_back(pipeline_.wait());
      released_ = 0;
    }
    const Value zero = constant(i32, 0);
    const kit::Place place = output.place_of(output.place_of({zero, zero, zero}), piece);
    const Value strip = place.column / shape_[1];
    Value stage = held_[0];
    for (int step = 1; step < strips_.steps; ++step)
      stage = where(strip >= step * strips_.per_step, held_[static_cast<std::size_t>(step)], stage);
    const SharedTensor whole = strips_in(stage)[strip % strips_.per_step];

    const TileLayout layout = output.piece_layout(piece);
    const SharedTensor columns = whole.tile({shape_[0], layout.shape()[1]},
                                            {0, place.column % shape_[1] / layout.shape()[1]});
    const SharedTensor from = rows_of(columns, place.row, layout.shape()[0]);
    const Tile result = lanewise::load(from, layout);
    if (released_ < steps_done_after(piece)) {
      fence_async_shared();
      warp::sync();
    }
    for (; released_ < steps_done_after(piece); ++released_) pipeline_.release();
    return result;
  }

 private:
  [[nodiscard]] GlobalTensor source(const TileIndex& tile, const Value& strip) const {
    return matrices_[tile.batch].window(
        shape_, {tile.m * shape_[0], (tile.n * strips_.count + strip) * shape_[1]});
  }

  [[nodiscard]] SharedTensor strips_in(const Value& stage) const {
    return relaid(stages_[stage],
                  SharedLayout::swizzled(matrices_.dtype(), shape_).repeated(strips_.per_step));
  }

  /// A swapped tile's pieces need not divide its rows, as the groups of the swizzle do.
  static SharedTensor rows_of(const SharedTensor& all, const Value& first, std::int64_t rows) {
    constexpr int group = 8;
    const std::int64_t columns = all.shape()[1];
    return relaid(all.tile({group, columns}, {first / group, 0}),
                  all.leading({rows, columns}).layout());
  }

  /// Only the last row of pieces leaves columns behind.
  [[nodiscard]] int steps_done_after(int piece) const {
    const std::int64_t left = (budget_.pieces() - 1 - piece) * budget_.piece_columns;
    if (left == 0) return strips_.steps;
    return static_cast<int>(std::max<std::int64_t>(budget_.columns - left, 0) / shape_[1] /
                            strips_.per_step);
  }

  InputStrips strips_;
  const kit::GemmBudget& budget_;
  Pipeline& pipeline_;
  SharedTensor stages_;
  GlobalTensor matrices_;
  /// Of a strip.
  Shape shape_;
  std::vector<Value> held_;
  int released_ = 0;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
