#pragma once

// A transpose. Both sides move whole vectors, so the tile changes layout in between.

#include <lanewise/levels.hpp>

namespace lanewise::gallery {

inline void transpose_block(const GlobalTensor& x, const GlobalTensor& y) {
  const Value i = block::index(1);
  const Value j = block::index(0);
  store(y.tile({128, 128}, {j, i}), load(x.tile({128, 128}, {i, j})).transposed());
}

inline void transpose(const TensorView& x, const TensorView& y, const Stream& stream) {
  static const BlockKernel kernel("transpose", transpose_block);
  kernel.launch(stream, {ceil_div(x.extent(1), 128), ceil_div(x.extent(0), 128)}, {x, y});
}

}  // namespace lanewise::gallery
