#pragma once

// LayerNorm's three gradients in one pass over x and dy, from the forward pass's mean and 1 /
// deviation.

#include <lanewise/levels.hpp>

namespace lanewise::gallery {

inline std::vector<Tensor> layer_norm_gradients(const Tensor& dy, const Tensor& x,
                                                const Tensor& weight, const Tensor& mean,
                                                const Tensor& rstd) {
  const Tensor normal = (x - mean) * rstd;
  const Tensor scaled = dy * weight;
  const Tensor dx = (scaled - scaled.mean() - normal * (scaled * normal).mean()) * rstd;
  return {dx, (dy * normal).sum_rows(), dy.sum_rows()};
}

/// Takes {dy, x, weight, mean [...,1], rstd [...,1]}, and gives {dx, dweight, dbias}.
inline void layer_norm_backward(const std::vector<LaunchArgument>& inputs,
                                const std::vector<TensorView>& outputs, const Stream& stream) {
  static const Fused fused("layer_norm_backward", layer_norm_gradients);
  fused(inputs, outputs, stream);
}

}  // namespace lanewise::gallery
