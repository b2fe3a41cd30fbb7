#pragma once

// Whole kernels at the two upper levels. The lessons, the tests and the benchmarks all run these.

#include <lanewise/levels.hpp>

#include <numbers>

namespace lanewise::examples {

inline Tensor tensor_softmax(const Tensor& x) {
  const Tensor weights = exp(x - x.max());
  return weights / weights.sum();
}

/// Gives the normalised rows, and the sum that the next layer takes as its residual.
inline std::vector<Tensor> tensor_rms_norm(const Tensor& x, const Tensor& residual,
                                           const Tensor& weight) {
  const Tensor sum = x + residual;
  return {sum * rsqrt((sum * sum).mean() + 1e-6) * weight, sum};
}

/// For weights stored [N,K].
inline Tensor tensor_swiglu(const Tensor& x, const Tensor& gate, const Tensor& up) {
  return silu(matmul(x, gate.transposed())) * matmul(x, up.transposed());
}

/// One block for each row, which is at most `width` long.
inline void block_softmax(const GlobalTensor& x, const GlobalTensor& y, int width) {
  const Value row = block::index();
  const Block values = load(x[row].tile({width}, {0}), -infinity).to(f32);
  const Block weights = exp(values - values.max(0));
  store(y[row].tile({width}, {0}), weights / weights.sum(0));
}

/// a [M,K] times b [K,N]. Any grid will do, and one block for each multiprocessor is fastest.
inline void block_gemm(const GlobalTensor& a, const GlobalTensor& b, const GlobalTensor& out) {
  const TileScheduler scheduler(ceil_div(out.extent(0), 128), ceil_div(out.extent(1), 256));
  for (const TileIndex at : scheduler.tiles()) {
    BlockVar sums(zeros({128, 256}));
    for (const Value k : pipelined(range(ceil_div(a.extent(1), 64))))
      sums += dot(load(a.tile({128, 64}, {at.m, k})), load(b.tile({64, 256}, {k, at.n})));
    store(out.tile({128, 256}, {at.m, at.n}), sums);
  }
}

/// The same for FP8. On Hopper each product is added to the sums outside the tensor cores, so it
/// needs registers of its own, and there is room for half of the tile's.
inline void block_fp8_gemm(const GlobalTensor& a, const GlobalTensor& b, const GlobalTensor& out) {
  const TileScheduler scheduler(ceil_div(out.extent(0), 256), ceil_div(out.extent(1), 128));
  for (const TileIndex at : scheduler.tiles()) {
    BlockVar upper(zeros({128, 128}));
    BlockVar lower(zeros({128, 128}));
    for (const Value k : pipelined(range(ceil_div(a.extent(1), 128)))) {
      const Block weights = load(b.tile({128, 128}, {k, at.n}));
      upper += dot(load(a.tile({128, 128}, {2 * at.m, k})), weights);
      lower += dot(load(a.tile({128, 128}, {2 * at.m + 1, k})), weights);
    }
    store(out.tile({128, 128}, {2 * at.m, at.n}), upper);
    store(out.tile({128, 128}, {2 * at.m + 1, at.n}), lower);
  }
}

/// Causal, on tensors [B,H,S,D] with D at most `depth`. The grid is {S / 128 rounded up, H, B}.
inline void block_attention(const GlobalTensor& q, const GlobalTensor& k, const GlobalTensor& v,
                            const GlobalTensor& out, const Value& scale, int depth) {
  const auto rows = [&](const GlobalTensor& tensor, const Value& tile) {
    return tensor[block::index(2)][block::index(1)].tile({128, depth}, {tile, 0});
  };
  const Value own = grid::blocks() - 1 - block::index();  // The longest start first.
  const Value factor = scale * std::numbers::log2e;
  const Block queries = load(rows(q, own));
  BlockVar peak(full({128, 1}, -infinity));
  BlockVar total(zeros({128, 1}));
  BlockVar sums(zeros({128, depth}));
  const auto attend = [&](const Value& tile, bool on_diagonal) {
    Block scores = dot(queries, load(rows(k, tile)).transposed());
    if (on_diagonal) scores = where(arange(128) <= arange(128).unsqueeze(1), scores, -infinity);
    const Block new_peak = max(peak, scores.max(1) * factor);
    const Block weights = exp2(fma(scores, factor, -new_peak));
    const Block shrink = exp2(peak - new_peak);
    total = fma(total, shrink, weights.sum(1));
    sums = sums * shrink + dot(weights.to(v.dtype()), load(rows(v, tile)));
    peak = new_peak;
  };
  for (const Value tile : pipelined(range(own))) attend(tile, false);
  attend(own, true);
  store(rows(out, own), fast::div(sums, total));
}

}  // namespace lanewise::examples
