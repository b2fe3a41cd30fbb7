#pragma once

// How the prefill kernel gets its queries in and its results out.

#include "attention/problem.hpp"

#include <algorithm>
#include <optional>

namespace lanewise::kernels {

/// How shared memory is divided, beside two stages each of K and V. More of those gain nothing.
struct PrefillPlan {
  explicit PrefillPlan(const AttentionConfig& config) : groups(config.tuning.tile_queries / 64) {
    const std::int64_t column_bytes = std::int64_t{config.tuning.tile_queries} * 2;
    const std::int64_t query_bytes = column_bytes * config.depth;
    std::int64_t room = max_shared_bytes(Target::sm_90a) - 3072 - query_bytes -
                        std::int64_t{8} * config.tuning.tile_keys * config.depth;
    if (room >= query_bytes + 64 * column_bytes) {
      query_stages = 2;
      room -= query_bytes;
    }
    const std::int64_t columns = config.depth % 64 == 0 && room >= 128 * column_bytes ? 64 : 32;
    writer = {.columns = columns,
              .buffers = static_cast<int>(
                  std::min(room / (columns * column_bytes), config.depth / columns))};
    // The widest sums leave no registers for both ways of storing that a packed batch needs.
    if (config.depth == 256 && config.has_query_offsets) writer.buffers = 0;
  }

  /// Of 64 queries each.
  int groups;
  int query_stages = 1;
  /// With no buffers, threads store their own elements.
  tma::WriterOptions writer;
};

/// Each warpgroup's queries have stages of their own, so one's next tile need not wait for another.
class Queries {
 public:
  Queries(const PrefillPlan& plan, const GlobalTensor& q, std::int64_t depth)
      : groups_(plan.groups),
        q_(q),
        shape_{64, depth},
        pipeline_("q", {.stages = plan.groups * plan.query_stages, .wgmma_only = true}),
        stages_(pipeline_.buffer("q", SharedLayout::swizzled(q.dtype(), shape_))) {}

  /// By one whole warp.
  void fetch(const QueryTile& tile) {
    const SequenceRows& rows = tile.sequence.queries;
    const auto source = [&](const Value& group) {
      return q_[rows.batch][tile.head].window(shape_,
                                              {rows.first + tile.first_query + 64 * group, 0});
    };
    // The stages may be busy for a whole tile yet.
    for (const Value group : range(groups_))
      when(warp::elect(), [&] { tma::prefetch(stages_[0], source(group)); });
    for (const Value group : range(groups_)) {
      const Pipeline::Stage stage = pipeline_.acquire();
      when(warp::elect(), [&] {
        stage.full.arrive_expecting(pipeline_.stage_bytes());
        tma::load(stages_[stage.index], source(group), stage.full);
      });
    }
  }

  /// Once, in each multiplying warpgroup.
  void start() { pipeline_.skip(role::warpgroup_index()); }
  SharedTensor wait(CallSite site = {}) { return stages_[pipeline_.wait(site)]; }
  void release_if(const Operand& condition) { pipeline_.release_if(condition); }
  /// After the release.
  void move_on() { pipeline_.skip(groups_ - 1); }

 private:
  int groups_;
  GlobalTensor q_;
  Shape shape_;
  Pipeline pipeline_;
  SharedTensor stages_;
};

/// A warpgroup's results are written a step late, so this remembers where they go.
class Results {
 public:
  Results(const PrefillPlan& plan, const Problem& problem)
      : problem_(&problem), columns_(plan.writer.columns) {
    if (plan.writer.buffers > 0) writer_.emplace("out", problem.out.dtype(), plan.writer);
  }

  void aim_at(const QueryTile& tile, const Value& first_query) {
    const SequenceRows& rows = tile.sequence.queries;
    batch_ = rows.batch;
    head_ = tile.head;
    first_ = rows.first + first_query;
    rows_ = rows.count - first_query;
  }

  /// Does nothing before the first `aim_at`.
  void write(const Tile& sums, const OnlineSoftmax::Totals& totals) {
    when(own_rows() > 0, [&] {
      if (problem_->lse)
        store_rows([&](const Value& row) { return line_in(*problem_->lse, row); },
                   log_sum_exp(totals.peak, totals.sum, problem_->softmax_scale()));
      // A piece at a time, so that it needs few registers.
      for (std::int64_t column = 0; column < sums.shape()[1]; column += columns_)
        write_piece((sums.slice(1, column, columns_) * totals.normalizer).to(problem_->out.dtype()),
                    column);
    });
  }

  void finish() const {
    if (writer_) writer_->finish();
  }

 private:
  /// Known for a packed batch, which saves a register.
  [[nodiscard]] Value batch() const {
    return problem_->sequences.query_offsets ? constant(i32, 0) : batch_.get();
  }

  /// How many rows the sequence has from this warp's first.
  [[nodiscard]] Value own_rows() const { return rows_ - 16 * (role::warp_index() & 3); }

  [[nodiscard]] GlobalTensor line_in(const GlobalTensor& tensor, const Value& row) const {
    return tensor[batch()][head_][where(row < rows_, first_ + row, -1)];
  }

  void write_piece(const Tile& piece, std::int64_t column) {
    const GlobalTensor& out = problem_->out;
    const auto by_rows = [&] {
      store_rows([&](const Value& row) { return vectors_from(line_in(out, row), column); }, piece);
    };
    const auto by_tma = [&] {
      writer_->store(out[batch()][head_].window(piece.shape(), {first_, column}), piece);
    };
    if (!writer_) {
      by_rows();
    } else if (problem_->sequences.query_offsets) {
      // TMA stops at the tensor's edge, but not at a packed sequence's.
      when(own_rows() >= 16, by_tma, by_rows);
    } else {
      by_tma();
    }
  }

  const Problem* problem_;
  std::int64_t columns_;
  std::optional<tma::Writer> writer_;
  Var batch_{0};
  Var head_{0};
  Var first_{0};
  Var rows_{0};
};

}  // namespace lanewise::kernels
