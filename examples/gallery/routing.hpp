#pragma once

// A router's choice: each token's best k experts, and a softmax over their logits.

#include <lanewise/levels.hpp>

namespace lanewise::gallery {

inline void routing_block(const GlobalTensor& logits, const GlobalTensor& weights,
                          const GlobalTensor& experts, int tokens, int count, int k) {
  const Value tile = block::index();
  const auto [best, which] = load(logits.tile({tokens, count}, {tile, 0})).top_k(1, k);
  const Block shares = exp(best.to(f32) - best.max(1).to(f32));
  store(weights.tile({tokens, k}, {tile, 0}), shares / shares.sum(1));
  store(experts.tile({tokens, k}, {tile, 0}), which);
}

/// logits [tokens,experts]; weights and i32 experts [tokens,k].
inline void route(const TensorView& logits, const TensorView& weights, const TensorView& experts,
                  const Stream& stream) {
  static const BlockKernel kernel("routing", routing_block);
  const std::int64_t tokens = logits.extent(1) <= 64 ? 32 : 8;
  kernel.launch(stream, ceil_div(logits.extent(0), tokens),
                {logits, weights, experts, tokens, logits.extent(1), weights.extent(1)});
}

}  // namespace lanewise::gallery
