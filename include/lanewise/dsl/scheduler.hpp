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
  /// Consecutive clusters take consecutive `n`, not `m`, and `band` is then a width. Neighbouring
  /// blocks get a tile sooner if they ask for the same one, so walk along the axis that the
  /// cluster does not already share.
  Operand walks_along_n = false;
};

/// Deals a matrix of tiles to the clusters of a persistent grid. Where the cluster size does not
/// divide the tiles along its axis, a block's tile can be past the end.
class TileScheduler {
 public:
  TileScheduler(const Operand& tiles_m, const Operand& tiles_n,
                const SchedulerOptions& options = {})
      : batches_(options.batches.value(i32)),
        along_n_(options.cluster_axis == 1),
        walks_along_n_(options.walks_along_n.value(boolean)),
        rows_(ceil_div(tiles_m.value(i32), along_n_ ? 1 : detail::at().module.cluster)),
        columns_(ceil_div(tiles_n.value(i32), along_n_ ? detail::at().module.cluster : 1)),
        shared_tiles_((along_n_ ? tiles_n : tiles_m).value(i32)),
        band_(options.band) {
    if (band_ < 1) detail::trace_error("a scheduler's band must be positive, not ", band_);
    if (options.cluster_axis != 0 && options.cluster_axis != 1) {
      detail::trace_error("a scheduler's cluster_axis is 0 or 1, not ", options.cluster_axis);
    }
  }

  /// How many clusters it would take to have one for each tile.
  [[nodiscard]] Value count() const {
    if (auto& pairing = detail::at().pairing) pairing->sees_cluster = true;
    return rows_ * columns_ * batches_;
  }

  /// This block's tiles.
  [[nodiscard]] Loop<TileIndex> tiles(CallSite site = {}) const {
    return detail::at(site).pairing ? in_unasked_pairs(site) : share(0, 1, site);
  }

  /// The first of those. It means nothing in a grid with more clusters than tiles.
  [[nodiscard]] TileIndex first(CallSite site = {}) const { return tile_at(cluster::index(site)); }

  /// Every `parts`-th of this block's tiles, from number `part`.
  [[nodiscard]] Loop<TileIndex> share(const Operand& part, int parts, CallSite site = {}) const {
    const Value first = cluster::index(site) + part * grid::clusters();
    return range(first, {count(), site}, grid::clusters() * parts)
        .map([scheduler = *this](const Value& order) { return scheduler.tile_at(order); });
  }

  /// The tile that this block would have as part of cluster number `cluster`, in a grid with one
  /// for each tile.
  TileIndex operator[](const Operand& cluster) const { return tile_at(cluster.value(i32)); }

 private:
  /// The body gets no tile past the end, and what is asked of the cluster here is not its doing.
  [[nodiscard]] Loop<TileIndex> in_unasked_pairs(CallSite site) const {
    detail::Pairing before = *detail::at().pairing;
    before.tile_loops += detail::at().depth() == 1 ? 1 : 2;
    const Loop<> orders = range(cluster::index(site), {count(), site}, grid::clusters());
    detail::at().pairing = before;
    return orders.map([scheduler = *this](const Value& order) {
      detail::Pairing pairing = *detail::at().pairing;
      TileIndex tile = scheduler.tile_at(order);
      Value& own = scheduler.along_n_ ? tile.n : tile.m;
      pairing.is_spare = detail::Access::id(own >= scheduler.shared_tiles_);
      own = min(own, scheduler.shared_tiles_ - 1);
      detail::at().pairing = pairing;
      return tile;
    });
  }

  [[nodiscard]] TileIndex tile_at(const Value& order) const {
    const Value batch = detail::known(batches_) == 1 ? constant(i32, 0)
                                                     : detail::index_div(order, rows_ * columns_);
    const Value in_matrix = order - batch * (rows_ * columns_);
    const Value across = where(walks_along_n_, columns_, rows_);
    const Value length = where(walks_along_n_, rows_, columns_);
    const Value band_tiles = min(across, band_) * length;
    const Value band = detail::index_div(in_matrix, band_tiles);
    const Value within = in_matrix - band * band_tiles;
    const Value width = min(across - band * band_, band_);
    const Value step = detail::index_div(within, width);
    const Value fast = band * band_ + (within - step * width);
    // Odd bands run backwards, starting on what the cache still holds.
    const Value slow = where((band & 1) == 0, step, length - 1 - step);
    const Value row = where(walks_along_n_, slow, fast);
    const Value column = where(walks_along_n_, fast, slow);
    const auto own = [](const Value& index) { return index * cluster::blocks() + cluster::rank(); };
    return {.m = along_n_ ? row : own(row), .n = along_n_ ? own(column) : column, .batch = batch};
  }

  Value batches_;
  bool along_n_;
  Value walks_along_n_;
  Value rows_;
  Value columns_;
  /// How many there are along the axis on which a cluster's blocks lie.
  Value shared_tiles_;
  int band_;
};

}  // namespace lanewise::inline LANEWISE_ABI
