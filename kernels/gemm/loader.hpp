#pragma once

// TMA takes about four times as long to fill a row outside the tensor with zeros as to load one, so
// a tile that hangs over the edge would hold up its whole round. Its zeros stay in a stage once
// they are there, so after one turn of the pipeline only the rows inside are loaded.

#include "gemm/operands.hpp"

#include <numeric>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// Hopper's producing thread.
class Loader {
 public:
  Loader(const GemmConfig& config, Operands& operands)
      : operands_(operands),
        b_count_(config.b_count()),
        a_(config.tuning.tile_m, config.a_axis, operands),
        b_(config.columns(), config.b_axis, operands) {}

  /// Loads a tile's steps, in either direction. `after_step` is told how many are left.
  void load(const TileIndex& tile, const Operands::Steps& steps, const Value& backwards,
            const std::function<void(const Value&)>& after_step = {}) {
    const profile::Span span("load");
    a_.start(operands_.rows_of(0), tile.m, steps.count);
    b_.start(operands_.rows_of(1), tile.n, steps.count);
    for (const Value step : range(steps.count)) {
      const Value left = steps.count - 1 - step;
      load_step(tile, steps.first + where(backwards, left, step), a_.count_at(step),
                b_.count_at(step));
      if (after_step) after_step(left);
    }
  }

  /// Something else has been put in the stages.
  void forget_zeros() {
    a_.forget_zeros();
    b_.forget_zeros();
  }

 private:
  void load_step(const TileIndex& tile, const Value& k, const Value& a_rows, const Value& b_rows) {
    const Pipeline::Stage stage = operands_.pipeline.acquire();
    stage.full.arrive_expecting((a_rows + b_rows * b_count_) * kit::stage_k_bytes);
    for (int i = 0; i < b_count_; ++i) {
      b_.load(b_rows, operands_.b_part(stage.index, i), operands_.b_source(i, tile, k), stage.full,
              operands_.b_options);
    }
    a_.load(a_rows, operands_.a[stage.index], operands_.a_source(tile, k), stage.full,
            operands_.a_options);
  }

  /// One operand's. Blocks that share it must agree on every step's count, or they would hang, so
  /// nothing here may depend on the other operand.
  class Rows {
   public:
    Rows(std::int64_t all, int contiguous_axis, const Operands& operands)
        : all_(static_cast<int>(all)),
          axis_(contiguous_axis),
          slab_(contiguous_axis == 0 ? std::gcd(all, operands.tile_k) : slab_rows),
          stages_(static_cast<int>(operands.a.shape()[0])),
          inside_(all_) {}

    void start(const Value& extent, const Value& index, const Value& steps) {
      const Value needed = ceil_div(max(extent - index * all_, 0), slab_) * slab_;
      const Value inside = where(needed > most_trimmed_rows(all_), all_, needed);
      const Value uncleared = where(inside < inside_, stages_, uncleared_);
      whole_steps_ = uncleared;
      uncleared_ = max(uncleared - steps, 0);
      inside_ = inside;
    }

    void forget_zeros() { inside_ = all_; }
    [[nodiscard]] Value count_at(const Value& step) const {
      return where(step < whole_steps_, all_, inside_);
    }

    void load(const Value& count, const SharedTensor& to, const GlobalTensor& from,
              const MBarrier& full, const tma::LoadOptions& options) const {
      const std::int64_t tile_k = to.shape()[1];
      const auto load_rows = [&](const Value& first, std::int64_t rows) {
        // The rows need not divide the tile, as a group of the swizzle does.
        const std::int64_t group = axis_ == 0 ? slab_ : 8;
        const SharedTensor start = to.tile({group, tile_k}, {first / group, 0});
        tma::load(relaid(start, SharedLayout::swizzled(to.dtype(), {rows, tile_k}, axis_)),
                  from.window({rows, tile_k}, {first, 0}), full, options);
      };
      // Each copy takes as long to start as 32 rows take to arrive, so they are as tall as can be.
      const auto in_slabs = [&] {
        const std::int64_t tallest = axis_ == 0 ? slab_ : tallest_slab_rows;
        if (tallest <= most_trimmed_rows(all_)) {
          for (const Value i : range(count / tallest)) load_rows(i * tallest, tallest);
        }
        for (std::int64_t rows = tallest / 2; rows >= slab_; rows /= 2) {
          if (rows <= most_trimmed_rows(all_))
            when((count & rows) != 0, [&] { load_rows(count & -(2 * rows), rows); });
        }
      };
      when(count == all_, [&] { tma::load(to, from, full, options); }, in_slabs);
    }

   private:
    int all_;
    int axis_;
    std::int64_t slab_;
    int stages_;
    Var inside_;
    /// The stages that still hold a taller tile's rows.
    Var uncleared_{0};
    /// As many, at the start of this tile.
    Var whole_steps_{0};
  };

  Operands& operands_;
  int b_count_;
  Rows a_;
  Rows b_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
