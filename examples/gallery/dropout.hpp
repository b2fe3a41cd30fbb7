#pragma once

// Dropout from a seed. The mask is a function of each element's index, so a backward pass can make
// it again.

#include <lanewise/levels.hpp>

namespace lanewise::gallery {

inline constexpr int dropout_tile = 4096;

inline void dropout_block(const GlobalTensor& x, const GlobalTensor& y, const Value& p,
                          const Scalar<u64>& seed) {
  const Value tile = block::index();
  const Block index = arange(dropout_tile).to(i64) + tile.to(i64) * dropout_tile;
  const Block values = load(x.tile({dropout_tile}, {tile})).to(f32);
  store(y.tile({dropout_tile}, {tile}),
        where(random_uniform(seed, index) >= p, values * fast::rcp(1 - p), 0));
}

/// x and y have one axis.
inline void dropout(const TensorView& x, const TensorView& y, double p, std::uint64_t seed,
                    const Stream& stream) {
  static const BlockKernel kernel("dropout", dropout_block);
  kernel.launch(stream, ceil_div(x.size(), dropout_tile), {x, y, p, seed});
}

}  // namespace lanewise::gallery
