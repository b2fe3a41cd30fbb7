#pragma once

#include <lanewise/dsl/control.hpp>
#include <lanewise/dsl/hierarchy.hpp>

namespace lanewise::inline LANEWISE_ABI {

struct TileIndex {
  Value m;
  Value n;
  Value batch;
};

struct SchedulerOptions {
  /// Clusters walk the tiles in bands this many clusters tall, so those running together share
  /// rows and columns in the L2 cache.
  int band = 8;
  /// A cluster's blocks get consecutive `m` and one `n`; with 1 here, the other way round.
  int cluster_axis = 0;
  /// How many matrices of tiles there are.
  Operand batches = 1;
};

/// Deals a matrix of tiles to the clusters of a persistent grid. Where the cluster size does not
/// divide the tiles along its axis, a block's tile can be past the end.
class TileScheduler {
 public:
  TileScheduler(const Operand& tiles_m, const Operand& tiles_n,
                const SchedulerOptions& options = {})
      : batches_(options.batches.value(i32)),
        along_n_(options.cluster_axis == 1),
        rows_(ceil_div(tiles_m.value(i32), along_n_ ? 1 : cluster::blocks())),
        columns_(ceil_div(tiles_n.value(i32), along_n_ ? cluster::blocks() : 1)),
        band_(options.band) {
    if (band_ < 1) detail::trace_error("a scheduler's band must be positive, not ", band_);
    if (options.cluster_axis != 0 && options.cluster_axis != 1) {
      detail::trace_error("a scheduler's cluster_axis is 0 or 1, not ", options.cluster_axis);
    }
  }

  /// This block's tiles.
  [[nodiscard]] Loop<TileIndex> tiles(CallSite site = {}) const { return share(0, 1, site); }

  /// The first of those. It means nothing in a grid with more clusters than tiles.
  [[nodiscard]] TileIndex first(CallSite site = {}) const { return tile_at(cluster::index(site)); }

  /// Every `parts`-th of this block's tiles, from number `part`.
  [[nodiscard]] Loop<TileIndex> share(const Operand& part, int parts, CallSite site = {}) const {
    const Value first = cluster::index(site) + part * grid::clusters();
    return range(first, {rows_ * columns_ * batches_, site}, grid::clusters() * parts)
        .map([scheduler = *this](const Value& order) { return scheduler.tile_at(order); });
  }

  /// The tile that this block would have as part of cluster number `cluster`, in a grid with one
  /// for each tile.
  TileIndex operator[](const Operand& cluster) const { return tile_at(cluster.value(i32)); }

 private:
  [[nodiscard]] TileIndex tile_at(const Value& order) const {
    const Value batch = detail::known(batches_) == 1 ? constant(i32, 0)
                                                     : detail::index_div(order, rows_ * columns_);
    const Value in_matrix = order - batch * (rows_ * columns_);
    const Value band_tiles = min(rows_, band_) * columns_;
    const Value band = detail::index_div(in_matrix, band_tiles);
    const Value within = in_matrix - band * band_tiles;
    const Value height = min(rows_ - band * band_, band_);
    const Value step = detail::index_div(within, height);
    const Value row = band * band_ + (within - step * height);
    // Odd bands run backwards, starting on the columns that the cache still holds.
    const Value column = where((band & 1) == 0, step, columns_ - 1 - step);
    const auto own = [](const Value& index) { return index * cluster::blocks() + cluster::rank(); };
    return {.m = along_n_ ? row : own(row), .n = along_n_ ? own(column) : column, .batch = batch};
  }

  Value batches_;
  bool along_n_;
  Value rows_;
  Value columns_;
  int band_;
};

}  // namespace lanewise::inline LANEWISE_ABI
