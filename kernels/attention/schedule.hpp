#pragma once

// Which query tiles a block takes, and which keys each of them sees.

#include "attention/kernel.hpp"

#include <lanewise/dsl.hpp>

namespace lanewise::kernels {

struct QueryTile {
  Value batch;
  Value head;
  Value first_query;
  /// Key tiles to visit: at least one. Of those, the leading ones that need no mask, the last never
  /// being among them.
  Value key_tiles;
  Value unmasked_tiles;
};

/// Neighbouring blocks take tiles of one head, so its keys and values are shared in the L2 cache.
inline Loop<QueryTile> query_tiles(const AttentionConfig& config, const GlobalTensor& q,
                                   const Value& keys) {
  const AttentionTuning tuning = config.tuning;
  const int share = config.tiles_per_share();
  const Value per_head = ceil_div(q.extent(2), tuning.tile_queries);
  const Value total = q.extent(0) * q.extent(1) * per_head;
  const Value per_round = grid::blocks() * share;
  const Value first = block::index() * share;
  const Value count = total / per_round * share + min(max(total % per_round - first, 0), share);

  return range(count).map([=](const Value& i) {
    const Value order = i / share * per_round + first + i % share;
    const Value head = order / per_head;
    const Value place = order - head * per_head;
    const Value long_then_short = where((place & 1) == 0, per_head - 1 - (place >> 1), place >> 1);
    const Value first_query = (config.causal ? long_then_short : place) * tuning.tile_queries;

    const Value seen_by_first = config.causal ? first_query + 1 + keys - q.extent(2) : keys;
    const Value seen_by_last =
        config.causal ? min(seen_by_first + (tuning.tile_queries - 1), keys) : keys;
    const Value key_tiles = max(ceil_div(seen_by_last, tuning.tile_keys), 1);
    return QueryTile{
        .batch = head / q.extent(1),
        .head = head % q.extent(1),
        .first_query = first_query,
        .key_tiles = key_tiles,
        .unmasked_tiles = min(max(seen_by_first, 0) / tuning.tile_keys, key_tiles - 1)};
  });
}

}  // namespace lanewise::kernels
