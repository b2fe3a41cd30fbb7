#pragma once

#include <lanewise/dsl/copy_shared.hpp>
#include <lanewise/dsl/sm90/tma.hpp>
#include <lanewise/dsl/sm90/wgmma.hpp>

#include <cstdint>
#include <string>
#include <utility>

namespace lanewise::inline LANEWISE_ABI::tma {

struct WriterOptions {
  /// Columns that go out together; tiles must be multiples of this.
  std::int64_t columns = 64;
  /// From 1 to 8, for each warp.
  int buffers = 2;
  /// Of each buffer: 16 for a warpgroup's tiles, or those of a warp's own.
  std::int64_t rows = 16;
};

/// Takes tiles in `warpgroup::mma_layout`, or a warp's own in any layout, to global memory through
/// a ring of shared buffers, so that filling one overlaps the store of the one before. Each warp
/// has its own ring, and waits for no other. Make it inside the role that writes. Where a `clipped`
/// edge cuts a buffer, the threads store their own elements.
class Writer {
 public:
  Writer(const std::string& name, DType type, const WriterOptions& options = {}, CallSite site = {})
      : options_(options),
        buffers_(SharedTensor(name, SharedLayout::swizzled(type, {options.rows, options.columns})
                                        .repeated(options.buffers)
                                        .repeated(warps(site)))[role::warp_index()]),
        next_(0) {}

  void store(const GlobalTensor& to, const Tile& tile, CallSite site = {}) {
    detail::at(site);
    view_of(to).require_window(tile.shape());

    const std::int64_t columns = options_.columns;
    if (tile.shape()[1] % columns != 0) {
      detail::trace_error("this writer takes ", columns, " columns at a time, which do not divide ",
                          tile.shape()[1]);
    }
    const Shape piece{options_.rows, columns};
    if (tile.layout().thread_count() == warp_threads) {
      for (std::int64_t column = 0; column < tile.shape()[1]; column += columns)
        store_piece(to.window(piece, {0, column}), tile.slice(1, column, columns));
      return;
    }
    detail::require_layout("a writer's tile", tile.layout(), warpgroup::mma_layout(tile.shape()));
    if (options_.rows != warp_rows)
      detail::trace_error("a warpgroup's tile needs a writer with 16 rows, not ", options_.rows);
    const Value own_row = (role::warp_index() & 3) * warp_rows;
    for (std::int64_t row = 0; row < tile.shape()[0]; row += 4 * warp_rows) {
      for (std::int64_t column = 0; column < tile.shape()[1]; column += columns) {
        const Tile part = tile.slice(0, row, 4 * warp_rows).slice(1, column, columns);
        store_piece(to.window(piece, {own_row + row, column}),
                    {warp::mma_layout(piece), part.values()});
      }
    }
  }

  /// Call before the role ends: shared memory must outlive the stores that read it.
  void finish(CallSite site = {}) const {
    when(warp::elect(site), [] { wait_read(); });
  }

 private:
  static constexpr std::int64_t warp_rows = 16;

  static int warps(CallSite site) {
    detail::at(site);
    detail::require_whole_warpgroups("tma::Writer");
    detail::require_outside_loops("a tma::Writer");
    return role::threads() / warp_threads;
  }

  void store_piece(const GlobalTensor& to, const Tile& piece) {
    detail::GlobalView whole = view_of(to);
    if (!std::exchange(whole.is_clipped, false)) return store_whole_piece(to, piece);
    Value is_whole = constant(boolean, true);
    for (std::size_t i = 0; i < whole.visible.size(); ++i) {
      const detail::GlobalAxis& axis = whole.axes[whole.visible[i]];
      if (axis.is_clipped) is_whole &= axis.moved(piece.shape()[i] - 1).is_inside();
    }
    when(
        is_whole, [&] { store_whole_piece(GlobalTensor(whole), piece); },
        [&] { lanewise::store(to, piece); });
  }

  void store_whole_piece(const GlobalTensor& to, const Tile& piece) {
    const Value index = next_;
    next_ = where(index == options_.buffers - 1, 0, index + 1);
    const SharedTensor buffer = buffers_[index];
    when(warp::elect(), [&] { wait_read(options_.buffers - 1); });
    warp::sync();
    lanewise::store(buffer, piece);
    fence_async_shared();
    warp::sync();
    when(warp::elect(), [&] {
      tma::store(to, buffer);
      commit();
    });
  }

  WriterOptions options_;
  SharedTensor buffers_;
  Var next_;
};

}  // namespace lanewise::inline LANEWISE_ABI::tma
