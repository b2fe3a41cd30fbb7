#pragma once

// Causal attention's gradients. A block keeps dK and dV for 128 keys, and adds to dQ atomically.

#include <lanewise/levels.hpp>

namespace lanewise::gallery {

inline void attention_backward_block(const GlobalTensor& q, const GlobalTensor& k,
                                     const GlobalTensor& v, const GlobalTensor& d_out,
                                     const GlobalTensor& lse, const GlobalTensor& delta,
                                     const GlobalTensor& dq, const GlobalTensor& dk,
                                     const GlobalTensor& dv, const Value& scale, int depth) {
  const Value own = block::index(0);
  const Value head = block::index(1);
  const Block keys = load(k[head].tile({128, depth}, {own, 0}));
  const Block values = load(v[head].tile({128, depth}, {own, 0}));
  BlockVar d_keys(zeros({128, depth}));
  BlockVar d_values(zeros({128, depth}));
  for (const Value tile : pipelined(range(2 * own, ceil_div(q.extent(1), 64)), 2)) {
    const Block queries = load(q[head].tile({64, depth}, {tile, 0}));
    const Block d_rows = load(d_out[head].tile({64, depth}, {tile, 0}));
    // S, P and dS are transposed: a row for each key. dP is multiplied while P is computed.
    const Block s = dot(keys, queries.transposed());
    const Block dp = dot(values, d_rows.transposed());
    const Block weights = exp(fma(s, scale, -load(lse[head].tile({64}, {tile}))));
    const Block p =
        where(arange(128).unsqueeze(1) + (own * 128 - tile * 64) <= arange(64), weights, 0);
    const Block ds = (p * (dp - load(delta[head].tile({64}, {tile}))) * scale).to(q.dtype());
    d_values += dot(p.to(q.dtype()), d_rows);
    d_keys += dot(ds, queries);
    atomic::add(dq[head].tile({64, depth}, {tile, 0}), dot(ds.transposed(), keys));
  }
  store(dk[head].tile({128, depth}, {own, 0}), d_keys);
  store(dv[head].tile({128, depth}, {own, 0}), d_values);
}

/// Takes {q, k, v, d_out, lse, delta, dq, dk, dv}. lse and delta, which is the sum of out times
/// d_out, are [heads,S], and the rest [heads,S,D]. dq is f32, and starts as zeros.
inline void attention_backward(std::vector<LaunchArgument> tensors, double scale,
                               const Stream& stream) {
  static const BlockKernel kernel("attention_backward", attention_backward_block);
  const Dims shape = std::get<TensorView>(tensors.at(0).content()).shape();
  tensors.insert(tensors.end(), {scale, shape[2]});
  kernel.launch(stream, {ceil_div(shape[1], 128), shape[0]}, tensors);
}

}  // namespace lanewise::gallery
