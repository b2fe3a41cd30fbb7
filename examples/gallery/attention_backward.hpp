#pragma once

// Causal attention's gradients. A block keeps dK and dV for a tile of keys, and adds to dQ
// atomically.

#include <lanewise/levels.hpp>

namespace lanewise::gallery {

inline void attention_backward_block(const GlobalTensor& q, const GlobalTensor& k,
                                     const GlobalTensor& v, const GlobalTensor& d_out,
                                     const GlobalTensor& lse, const GlobalTensor& delta,
                                     const GlobalTensor& dq, const GlobalTensor& dk,
                                     const GlobalTensor& dv, const Value& scale, int depth,
                                     int held) {
  const Value own = block::index(0);
  const Value head = block::index(1);
  const Block keys = load(k[head].tile({held, depth}, {own, 0}));
  const Block values = load(v[head].tile({held, depth}, {own, 0}));
  BlockVar d_keys(zeros({held, depth}));
  BlockVar d_values(zeros({held, depth}));
  for (const Value tile : pipelined(range(held / 64 * own, ceil_div(q.extent(1), 64)), 2)) {
    const Block queries = load(q[head].tile({64, depth}, {tile, 0}));
    const Block d_rows = load(d_out[head].tile({64, depth}, {tile, 0}));
    // S, P and dS are transposed: a row for each key. dP is multiplied while P is computed.
    const Block s = dot(keys, queries.transposed());
    const Block dp = dot(values, d_rows.transposed());
    const Block weights = exp(fma(s, scale, -load(lse[head].tile({64}, {tile}))));
    const Block p =
        where(arange(held).unsqueeze(1) + (own * held - tile * 64) <= arange(64), weights, 0);
    const Block ds = (p * (dp - load(delta[head].tile({64}, {tile}))) * scale).to(q.dtype());
    d_values += dot(p.to(q.dtype()), d_rows);
    d_keys += dot(ds, queries);
    atomic::add(dq[head].tile({64, depth}, {tile, 0}), dot(ds.transposed(), keys));
  }
  store(dk[head].tile({held, depth}, {own, 0}), d_keys);
  store(dv[head].tile({held, depth}, {own, 0}), d_values);
}

/// Takes {q, k, v, d_out, lse, delta, dq, dk, dv}. lse and delta, which is the sum of out times
/// d_out, are [heads,S], and the rest [heads,S,D]. dq is f32, and starts as zeros.
inline void attention_backward(std::vector<LaunchArgument> tensors, double scale,
                               const Stream& stream) {
  static const BlockKernel kernel("attention_backward", attention_backward_block);
  const Dims shape = std::get<TensorView>(tensors.at(0).content()).shape();
  const int held = shape[2] > 64 ? 128 : 64;
  tensors.insert(tensors.end(), {scale, shape[2], held});
  kernel.launch(stream, {ceil_div(shape[1], held), shape[0]}, tensors);
}

}  // namespace lanewise::gallery
