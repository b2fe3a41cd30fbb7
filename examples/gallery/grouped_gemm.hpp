#pragma once

// An expert layer's product. Each tile of 128 rows gathers its tokens as it loads them, for one
// expert.

#include <lanewise/dsl/scheduler.hpp>
#include <lanewise/levels.hpp>

namespace lanewise::gallery {

inline void grouped_gemm_block(const GlobalTensor& x, const GlobalTensor& weights,
                               const GlobalTensor& tokens, const GlobalTensor& experts,
                               const GlobalTensor& out) {
  const TileScheduler scheduler(experts.extent(0), ceil_div(out.extent(1), 256));
  for (const TileIndex at : scheduler.tiles()) {
    const Block rows = load(tokens.tile({128}, {at.m}), -1).unsqueeze(1);
    const GlobalTensor own = weights[load(experts(at.m))];
    BlockVar sums(zeros({128, 256}));
    for (const Value k : pipelined(range(ceil_div(x.extent(1), 64)))) {
      const Block inputs = gather(x, {rows, k * 64 + arange(64)});
      sums += dot(inputs, load(own.tile({256, 64}, {at.n, k})).transposed());
    }
    store(out.tile({128, 256}, {at.m, at.n}), sums);
  }
}

/// out[i] = x[tokens[i]] times weights[experts[i / 128]] transposed, for weights [experts,N,K]. A
/// token of -1 pads an expert's last tile.
inline void grouped_gemm(const TensorView& x, const TensorView& weights, const TensorView& tokens,
                         const TensorView& experts, const TensorView& out, const Stream& stream) {
  static const BlockKernel kernel("grouped_gemm", grouped_gemm_block);
  kernel.launch(stream, stream.device().multiprocessors(), {x, weights, tokens, experts, out});
}

}  // namespace lanewise::gallery
