#include "norm/functions.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::norm {
namespace {

Tensor by_root_mean_square(const Tensor& x, const Tensor& eps) {
  return x * rsqrt((x * x).mean() + eps);
}

Tensor by_deviation(const Tensor& x, const Tensor& eps) {
  // What the first mean loses to rounding, the second makes up, so a constant row gives exactly 0.
  const Tensor centred = x - x.mean().detached();
  const Tensor rest = centred.mean();
  const Tensor scale = rsqrt(max((centred * centred).mean() - rest * rest, 0) + eps);
  return centred * scale - rest * scale;
}

Fused norm_of(bool centres, bool gives_sum) {
  return {centres ? "layer_norm" : "rms_norm",
          [=](const Tensor& x, const Tensor& residual, const Tensor& weight, const Tensor& bias,
              const Tensor& eps) {
            const Tensor sum = x + residual;
            const Tensor out =
                fma((centres ? by_deviation : by_root_mean_square)(sum, eps), weight, bias);
            return gives_sum ? std::vector{out, sum} : std::vector{out};
          }};
}

}  // namespace

const Fused& norm_function(bool centres, bool gives_sum) {
  static const std::array all{norm_of(false, false), norm_of(false, true), norm_of(true, false),
                              norm_of(true, true)};
  return all.at((centres ? 2 : 0) + (gives_sum ? 1 : 0));
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::norm
