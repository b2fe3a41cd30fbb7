#pragma once

// How the prefill kernel divides shared memory and registers, and gets its queries in.

#include "attention/arguments.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

struct Sm90Memory {
  explicit Sm90Memory(const AttentionConfig& config)
      : groups(static_cast<int>(config.tile_queries / warpgroup::mma_rows)),
        producer_registers(groups == 2 ? 40 : 32),
        consumer_registers(groups == 2 ? 232 : 160) {
    constexpr std::int64_t wide_piece = 64;
    constexpr std::int64_t narrow_piece = 32;

    const std::int64_t column_bytes = bytes_of(config.dtype, config.tile_queries);
    const std::int64_t query_bytes = column_bytes * config.head_dim;
    std::int64_t room = max_shared_bytes(Target::sm_90a) - overhead_bytes - query_bytes -
                        bytes_of(config.dtype, std::int64_t{stream_stages} * config.tile_keys *
                                                   (config.head_dim + config.value_dim));
    // The output needs room for two pieces.
    if (room >= query_bytes + 2 * narrow_piece * column_bytes) {
      query_stages = 2;
      room -= query_bytes;
    }
    const bool is_wide =
        config.value_dim % wide_piece == 0 && room >= 2 * wide_piece * column_bytes;
    const std::int64_t columns = is_wide ? wide_piece : narrow_piece;
    writer = {.columns = columns,
              .buffers = static_cast<int>(
                  std::min(room / (columns * column_bytes), config.value_dim / columns))};
    // The widest accumulator leaves no registers for both ways of storing that a packed batch
    // needs.
    if (config.value_dim == widest_accumulator && config.has_query_offsets) writer.buffers = 0;
  }

  /// Consumer warpgroups.
  int groups;
  int producer_registers;
  int consumer_registers;
  int query_stages = 1;
  /// With no buffers, threads store their own elements.
  tma::WriterOptions writer;
};

/// Each warpgroup's queries have stages of their own, so one's next tile need not wait for another.
class Queries {
 public:
  Queries(const Sm90Memory& memory, const GlobalTensor& q, std::int64_t head_dim)
      : groups_(memory.groups),
        q_(q),
        shape_{warpgroup::mma_rows, head_dim},
        pipeline_("q", {.stages = memory.groups * memory.query_stages, .read_by = Reader::wgmma}),
        stages_(pipeline_.buffer("q", SharedLayout::swizzled(q.dtype(), shape_))) {}

  /// By one whole warp.
  void fetch(const QueryTile& tile) {
    const SequenceRows& rows = tile.sequence.queries;
    const auto source = [&](const Value& group) {
      return q_[rows.batch][tile.head].window(
          shape_, {rows.first + tile.first_query + warpgroup::mma_rows * group, 0});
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

  /// Once, in each consumer warpgroup.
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

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
