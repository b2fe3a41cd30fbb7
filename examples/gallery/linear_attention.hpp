#pragma once

// Causal linear attention, 64 positions at a time. A state carries the sum of all earlier keys
// times values.

#include <lanewise/levels.hpp>

namespace lanewise::gallery {

inline void linear_attention_block(const GlobalTensor& q, const GlobalTensor& k,
                                   const GlobalTensor& v, const GlobalTensor& out, int depth) {
  const auto rows = [&](const GlobalTensor& tensor, const Value& chunk) {
    return tensor[block::index()].tile({64, depth}, {chunk, 0});
  };
  BlockVar state(zeros({depth, depth}));
  for (const Value chunk : pipelined(range(ceil_div(q.extent(1), 64)), 2)) {
    const Block queries = load(rows(q, chunk));
    const Block keys = load(rows(k, chunk)).transposed();
    const Block values = load(rows(v, chunk));
    const Block scores = where(arange(64) <= arange(64).unsqueeze(1), dot(queries, keys), 0);
    const Block earlier = dot(queries, state.to(q.dtype()));
    store(rows(out, chunk), earlier + dot(scores.to(q.dtype()), values));
    state += dot(keys, values);
  }
}

/// Each is [heads,S,D].
inline void linear_attention(const TensorView& q, const TensorView& k, const TensorView& v,
                             const TensorView& out, const Stream& stream) {
  static const BlockKernel kernel("linear_attention", linear_attention_block);
  kernel.launch(stream, q.extent(0), {q, k, v, out, q.extent(2)});
}

}  // namespace lanewise::gallery
