#pragma once

#include <lanewise/dsl/copy_shared.hpp>
#include <lanewise/dsl/sm90/tma.hpp>

#include <cstdint>
#include <string>

namespace lanewise::tma {

/// Takes each warpgroup's register tiles to global memory through a small ring of shared buffers,
/// so that filling one overlaps the store of the one before. Make it inside the role that writes.
class Writer {
 public:
  /// Tiles must be multiples of `piece`.
  Writer(const std::string& name, DType type, const Shape& piece, int buffers = 2,
         CallSite site = {})
      : piece_(piece),
        count_(buffers),
        buffers_(SharedTensor(name, SharedLayout::swizzled(type, piece)
                                        .repeated(buffers)
                                        .repeated(warpgroups(site)))[role::warpgroup_index()]),
        next_(0) {}

  /// `tile` is held by one warpgroup, all of which calls this.
  void store(const GlobalTensor& to, const Tile& tile, CallSite site = {}) {
    detail::at(site);
    view_of(to).require_window(tile.shape());
    if (tile.layout().rank() != 2 || tile.layout().thread_count() != warpgroup_threads ||
        tile.shape()[0] % piece_[0] != 0 || tile.shape()[1] % piece_[1] != 0) {
      detail::trace_error("this writer takes one warpgroup's tile in pieces of ",
                          detail::shape_text(piece_), ", not ", tile.layout());
    }
    for (std::int64_t row = 0; row < tile.shape()[0]; row += piece_[0]) {
      for (std::int64_t column = 0; column < tile.shape()[1]; column += piece_[1]) {
        store_piece(to.window(piece_, {row, column}),
                    tile.slice(0, row, piece_[0]).slice(1, column, piece_[1]));
      }
    }
  }

  /// Call before the role ends: shared memory must outlive the stores that read it.
  void finish(CallSite site = {}) const {
    when(warpgroup::elect(site), [] { wait_read(); });
  }

 private:
  static int warpgroups(CallSite site) {
    detail::at(site);
    detail::require_whole_warpgroups("tma::Writer");
    detail::require_outside_loops("a tma::Writer");
    return role::threads() / warpgroup_threads;
  }

  void store_piece(const GlobalTensor& to, const Tile& piece) {
    const Value index = next_;
    next_ = where(index == count_ - 1, 0, index + 1);
    const SharedTensor buffer = buffers_[index];
    const Value leader = warpgroup::elect();
    when(leader, [&] { wait_read(count_ - 1); });
    warpgroup::sync();
    lanewise::store(buffer, piece);
    fence_async_shared();
    warpgroup::sync();
    when(leader, [&] {
      tma::store(to, buffer);
      commit();
    });
  }

  Shape piece_;
  int count_;
  SharedTensor buffers_;
  Var next_;
};

}  // namespace lanewise::tma
