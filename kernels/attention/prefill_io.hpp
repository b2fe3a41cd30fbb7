#pragma once

// How the prefill kernel divides shared memory, and gets its queries in.

#include "attention/problem.hpp"

#include <algorithm>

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
        pipeline_("q", {.stages = plan.groups * plan.query_stages, .read_by = Reader::wgmma}),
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

}  // namespace lanewise::kernels
