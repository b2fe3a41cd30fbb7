#pragma once

#include <lanewise/dsl/control.hpp>
#include <lanewise/dsl/hierarchy.hpp>

namespace lanewise {

struct TileIndex {
  Value m;
  Value n;
};

struct SchedulerOptions {
  /// Clusters walk the tiles in bands this many clusters tall, so those running together share
  /// rows and columns in the L2 cache.
  int band = 8;
};

/// Deals a matrix of tiles to the clusters of a persistent grid. The blocks of a cluster get
/// consecutive `m` and the same `n`; where the cluster size does not divide the rows of tiles, `m`
/// can be past the end.
class TileScheduler {
 public:
  TileScheduler(const Operand& tiles_m, const Operand& tiles_n, SchedulerOptions options = {})
      : rows_(ceil_div(tiles_m.value(i32), cluster::blocks())),
        columns_(tiles_n.value(i32)),
        band_(options.band) {
    if (band_ < 1) detail::trace_error("a scheduler's band must be positive, not ", band_);
  }

  /// This block's tiles.
  [[nodiscard]] Loop<TileIndex> tiles(CallSite site = {}) const { return share(0, 1, site); }

  /// Every `parts`-th of this block's tiles, from number `part`.
  [[nodiscard]] Loop<TileIndex> share(const Operand& part, int parts, CallSite site = {}) const {
    const Value first = cluster::index(site) + part * grid::clusters();
    return range(first, {rows_ * columns_, site}, grid::clusters() * parts)
        .map([scheduler = *this](const Value& order) { return scheduler.tile_at(order); });
  }

 private:
  [[nodiscard]] TileIndex tile_at(const Value& order) const {
    const Value band_tiles = min(rows_, band_) * columns_;
    const Value band = detail::index_div(order, band_tiles);
    const Value within = order - band * band_tiles;
    const Value height = min(rows_ - band * band_, band_);
    const Value column = detail::index_div(within, height);
    const Value row = band * band_ + (within - column * height);
    // Odd bands run backwards, starting on the columns that the cache still holds.
    return {.m = row * cluster::blocks() + cluster::rank(),
            .n = where((band & 1) == 0, column, columns_ - 1 - column)};
  }

  Value rows_;
  Value columns_;
  int band_;
};

}  // namespace lanewise
