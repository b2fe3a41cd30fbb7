#pragma once

// One of the epilogue's matrices, which TMA loads a tile at a time. Threads that load their own
// elements need registers to hold them, and ask for only half a sector of each row.

#include "gemm/config.hpp"

#include <lanewise/kit/gemm.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

class StagedInput {
 public:
  /// Make it before `block::specialize`.
  StagedInput(const GemmConfig& config, const GlobalTensor& matrices)
      : matrices_(matrices),
        takers_(config.tuning.schedule == GemmSchedule::ping_pong ? 2 : 1),
        full_("input full", 1, takers_),
        empty_("input empty", 8 / takers_),
        buffer_("input", SharedLayout::swizzled(matrices.dtype(),
                                                {config.tuning.tile_m, config.columns()})) {}

  /// By one thread, for each of the block's tiles.
  void load(const TileIndex& tile) {
    const Shape shape = buffer_.shape();
    const MBarrier full = full_[loaded_ & (takers_ - 1)];
    const GlobalTensor from =
        matrices_[tile.batch].window(shape, {tile.m * shape[0], tile.n * shape[1]});
    empty_.wait(loaded_ + 1, Scope::block);
    loaded_ += 1;
    full.arrive_expecting(buffer_.layout().bytes());
    tma::load(buffer_, from, full);
  }

  /// By each warpgroup that has the tile, before it reads.
  void wait() {
    full_[role::warpgroup_index() & (takers_ - 1)].wait(taken_, Scope::block);
    taken_ += 1;
  }

  /// `within` is from the tile's corner, in whole pieces.
  [[nodiscard]] Tile read(const kit::Place& within, const TileLayout& layout) const {
    const Shape& piece = layout.shape();
    return lanewise::load(buffer_.tile(piece, {within.row / piece[0], within.column / piece[1]}),
                          layout);
  }

  void release() const {
    fence_async_shared();
    warp::sync();
    when(warp::elect(), [&] { empty_.arrive(); });
  }

 private:
  GlobalTensor matrices_;
  /// Warpgroups that take turns need a barrier each, since one tells only this phase from the last.
  int takers_;
  MBarrier full_;
  MBarrier empty_;
  SharedTensor buffer_;
  Var loaded_{0};
  Var taken_{0};
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
