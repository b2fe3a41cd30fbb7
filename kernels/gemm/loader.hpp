#pragma once

// TMA takes about four times as long to fill a row outside the tensor with zeros as to load one, so
// a tile that hangs over the edge would hold up its whole round. Its zeros stay in a stage once
// they are there, so after one turn of the pipeline only the rows inside are loaded.

#include "gemm/block_scales.hpp"
#include "gemm/groups.hpp"
#include "gemm/operands.hpp"

#include <numeric>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// Hopper's producer: one thread, or if the method has helpers a whole role.
class Loader {
 public:
  Loader(const GemmConfig& config, Operands& operands, const Groups& groups,
         const BlockScales& scales)
      : config_(config),
        operands_(operands),
        groups_(groups),
        scales_(scales),
        a_(config.tuning.tile_m, config.a_axis, operands),
        b_(config.columns(), config.b_axis, operands) {
    if (config.loads_b_early) early_steps_.emplace(static_cast<int>(operands.b.shape()[0]));
  }

  /// Has the threads that take part run `body`.
  static void in_its_threads(const GemmConfig& config, const std::function<void()>& body) {
    config.method.has_helpers() ? body() : when(role::elect(), body);
  }

  /// Loads a tile's steps, in either direction. `after_step` is told how many are left.
  void load(const Work& work, const Operands::Steps& steps, const Value& backwards,
            const std::function<void(const Value&)>& after_step = {}) {
    const profile::Span span("load");
    const auto rows_of = [&](int matrix) { return operands_.matrices.of(matrix, work).extent(0); };
    a_.start(work.place.end_row.value_or(rows_of(0)) - work.place.row, steps.count);
    if (!config_.method.packing) b_.start(rows_of(1) - work.place.column, steps.count);
    std::optional<Tile> gathered;
    if (groups_.gathers()) gathered.emplace(groups_.rows_to_gather(work));
    for (const Value step : range(steps.count)) {
      const Value left = steps.count - 1 - step;
      const Value k = steps.first + where(backwards, left, step);
      const Pipeline::Stage stage = operands_.pipeline.acquire();
      const auto by_tma = [&] { start_tma(work, k, stage, step); };
      if (!config_.method.has_helpers()) {
        by_tma();
      } else if (work.depth) {
        // TMA would go on into the next group.
        const auto& [first, end] = *work.depth;
        when((k + 1) * operands_.tile_k <= end - first, [&] { when(role::elect(), by_tma); },
             [&] { copy_last_step(work, k, stage); });
      } else {
        when(role::elect(), by_tma);
        if (gathered)
          Groups::gather(operands_.a[stage.index], operands_.matrices.of(0, work), *gathered, k);
        scales_.copy(work, k, stage.index);
      }
      if (config_.method.has_helpers()) cp_async::arrive(stage.full);
      if (after_step) after_step(left);
    }
    if (early_steps_) *early_steps_ = 0;
  }

  /// Something else has been put in the stages.
  void forget_zeros() {
    a_.forget_zeros();
    b_.forget_zeros();
  }

 private:
  void start_tma(const Work& work, const Value& k, const Pipeline::Stage& stage,
                 const Value& step) {
    const Value a_rows = groups_.gathers() ? constant(i32, 0) : a_.count_at(step);
    const Value b_rows = b_.count_at(step);
    const std::int64_t row_bytes = bytes_of(config_.dtype, operands_.tile_k);
    const std::optional<kit::WeightPacking>& packing = config_.method.packing;
    stage.full.arrive_expecting(a_rows * row_bytes +
                                b_rows * (packing ? bytes_of(u32, packing->words_per_row())
                                                  : row_bytes * config_.b_count()));
    const auto load_bs = [&](const tma::LoadOptions& options) {
      for (int i = 0; i < config_.b_count(); ++i) {
        const SharedTensor to = operands_.b_part(stage.index, i);
        const GlobalTensor from = operands_.b_source(i, work, k);
        packing ? tma::load(to, from, stage.full, options)
                : b_.load(b_rows, to, from, stage.full, options);
      }
    };
    if (work.shares_b) {
      when(*work.shares_b, [&] { load_bs(operands_.b_options); }, [&] { load_bs({}); });
    } else if (early_steps_) {
      when(step >= *early_steps_, [&] { load_bs(operands_.b_options); });
    } else {
      load_bs(operands_.b_options);
    }
    if (!groups_.gathers())
      a_.load(a_rows, operands_.a[stage.index], operands_.a_source(work, k), stage.full,
              operands_.a_options);
  }

  /// A few positions along K at a time, since the threads have few registers.
  void copy_last_step(const Work& work, const Value& k, const Pipeline::Stage& stage) const {
    constexpr std::int64_t depth = 8;
    const std::int64_t parts = operands_.tile_k / depth;
    for (const Value part : range(static_cast<int>(parts))) {
      for (const int matrix : {0, 1}) {
        const SharedTensor whole = (matrix == 0 ? operands_.a : operands_.b)[stage.index];
        const Shape shape{whole.shape()[0], depth};
        cp_async::copy(whole.tile(shape, {0, part}),
                       operands_.matrices.own_tile(matrix, work, shape, k * parts + part),
                       copying_layout(shape, 0, config_.dtype));
      }
    }
    when(role::elect(), [&] { stage.full.arrive(); });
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

    void start(const Value& rows_left, const Value& steps) {
      const Value needed = ceil_div(max(rows_left, 0), slab_) * slab_;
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
      const auto load_rows = [&](const Value& first, std::int64_t rows) {
        // The rows need not divide the tile, as a group of the swizzle does.
        const std::int64_t group = axis_ == 0 ? slab_ : 8;
        const std::int64_t panel = kit::stage_k(to.dtype());
        for (std::int64_t i = 0; i < to.shape()[1] / panel; ++i) {
          const SharedTensor start = to.tile({group, panel}, {first / group, i});
          tma::load(relaid(start, SharedLayout::swizzled(to.dtype(), {rows, panel}, axis_)),
                    from.window({rows, panel}, {first, i * panel}), full, options);
        }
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

  const GemmConfig& config_;
  Operands& operands_;
  const Groups& groups_;
  const BlockScales& scales_;
  Rows a_;
  Rows b_;
  /// Of this tile, those whose Bs are already on their way, untrimmed as first steps always are.
  std::optional<Var> early_steps_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
