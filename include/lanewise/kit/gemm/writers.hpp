#pragma once

// The ways out for a warpgroup's pieces that `tma::Writer` does not take.

#include <lanewise/dsl/sm90/tile_writer.hpp>

namespace lanewise::inline LANEWISE_ABI::detail {

/// For pieces in a transposed `warpgroup::mma_layout`. A warp holds only 16 elements of each row,
/// so the warpgroup fills a buffer together, and TMA stores whole cache lines.
class TransposedWriter {
 public:
  TransposedWriter(DType type, const Shape& piece, int buffers)
      : count_(buffers),
        buffers_(SharedTensor(
            "out", SharedLayout::swizzled(type, piece)
                       .repeated(buffers)
                       .repeated(role::threads() / warpgroup_threads))[role::warpgroup_index()]) {}

  void store(const GlobalTensor& to, const Tile& piece) {
    const Value index = next_;
    next_ = where(index == count_ - 1, 0, index + 1);
    const SharedTensor buffer = buffers_[index].leading(piece.shape());
    lanewise::store(buffer, piece);
    fence_async_shared();
    // One barrier tells that this buffer is full, and that the next is free.
    when(warpgroup::elect(), [&] { tma::wait_read(count_ - 2); });
    warpgroup::sync();
    when(warpgroup::elect(), [&] {
      tma::store(to, buffer);
      tma::commit();
    });
  }

  static void finish() {
    when(warpgroup::elect(), [] { tma::wait_read(); });
  }

 private:
  int count_;
  SharedTensor buffers_;
  Var next_{0};
};

/// For rows of any alignment. Straight from `warpgroup::mma_layout`, each store would touch a few
/// bytes in each of eight rows, so a warp first passes its rows through shared memory.
class UnalignedWriter {
 public:
  UnalignedWriter(DType type, std::int64_t columns)
      : buffer_(SharedTensor("out",
                             SharedLayout::swizzled(type, {warp_rows, columns})
                                 .repeated(role::threads() / warp_threads))[role::warp_index()]) {}

  void store(const GlobalTensor& to, const Tile& piece) const {
    const Shape shape = buffer_.shape();
    warp::sync();
    lanewise::store(buffer_, {warp::mma_layout(shape), piece.values()});
    warp::sync();
    const Shape part{rows_at_once, shape[1]};
    const Value own_row = (role::warp_index() & 3) * warp_rows;
    const GlobalTensor own = to.window(shape, {own_row, 0});
    for (const Value i : range(warp_rows / rows_at_once)) {
      lanewise::store(own.window(part, {i * rows_at_once, 0}),
                      load(buffer_.tile(part, {i, 0}), TileLayout::coalesced(part, warp_threads)));
    }
  }

 private:
  static constexpr std::int64_t warp_rows = 16;
  static constexpr std::int64_t rows_at_once = 8;

  SharedTensor buffer_;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail
