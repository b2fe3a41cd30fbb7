#pragma once

// A convolution as an implicit GEMM, with a stride of 1 and the image's size kept. What a filter
// sees past an edge is the gather's fill.

#include <lanewise/dsl/scheduler.hpp>
#include <lanewise/levels.hpp>

namespace lanewise::gallery {

inline void convolution_block(const GlobalTensor& x, const GlobalTensor& filters,
                              const GlobalTensor& y, int rows, int columns) {
  const Value height = x.extent(1);
  const Value width = x.extent(2);
  const Value size = filters.extent(1);
  const TileScheduler scheduler(ceil_div(y.extent(0), rows), ceil_div(y.extent(1), columns));
  for (const TileIndex at : scheduler.tiles()) {
    const Block pixel = (at.m * rows + arange(rows)).unsqueeze(1);
    const Block image = pixel / width / height;
    BlockVar sums(zeros({rows, columns}));
    for (const Value tap : range(size * size)) {
      const Block row = pixel / width % height + (tap / size - size / 2);
      const Block column = pixel % width + (tap % size - size / 2);
      const GlobalTensor weights = filters.select(1, tap / size).select(1, tap % size);
      for (const Value k : pipelined(range(ceil_div(x.extent(3), 64)))) {
        const Block seen = gather(x, {image, row, column, k * 64 + arange(64)});
        sums += dot(seen, load(weights.tile({columns, 64}, {at.n, k})).transposed());
      }
    }
    store(y.tile({rows, columns}, {at.m, at.n}), sums);
  }
}

/// x [N,H,W,C], square filters [K,R,R,C] with R odd, and y [N*H*W,K].
inline void convolve(const TensorView& x, const TensorView& filters, const TensorView& y,
                     const Stream& stream) {
  static const BlockKernel kernel("convolution", convolution_block);
  const int columns = y.extent(1) > 128 ? 256 : 128;
  kernel.launch(stream, stream.device().multiprocessors(), {x, filters, y, 384 - columns, columns});
}

}  // namespace lanewise::gallery
