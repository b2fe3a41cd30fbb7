#pragma once

#include "gallery/attention_backward.hpp"
#include "gallery/convolution.hpp"
#include "gallery/dropout.hpp"
#include "gallery/grouped_gemm.hpp"
#include "gallery/layer_norm_backward.hpp"
#include "gallery/linear_attention.hpp"
#include "gallery/routing.hpp"
#include "gallery/selective_scan.hpp"
#include "gallery/top_p.hpp"
#include "gallery/transpose.hpp"

#include <lanewise/runtime/ahead_of_time.hpp>

namespace lanewise::test {

/// What the gallery launches at the sizes of real models.
inline std::vector<Kernel> gallery_kernels(Target target) {
  std::vector<Kernel> kernels;
  const Device device = Device::precompiler(
      target, {.folder = "",
               .on_launch = [&](const Kernel& kernel, Grid, auto) { kernels.push_back(kernel); }});
  const Stream on = device.stream();
  const auto of = [&](DType type, const Dims& shape) -> TensorView {
    return DeviceTensor(device, type, shape);
  };
  const auto half = [&](const Dims& shape) { return of(bf16, shape); };
  const auto single = [&](const Dims& shape) { return of(f32, shape); };
  constexpr std::int64_t rows = 16384;
  for (const std::int64_t n : {64, 128}) {
    const Dims heads{32, 4096, n};
    gallery::attention_backward(
        {half(heads), half(heads), half(heads), half(heads), single({32, 4096}), single({32, 4096}),
         single(heads), half(heads), half(heads)},
        0.1, on);
    gallery::linear_attention(half(heads), half(heads), half(heads), half(heads), on);
    gallery::convolve(half({16, 32, 32, 2 * n}), half({2 * n, 3, 3, 2 * n}), half({rows, 2 * n}),
                      on);
  }
  for (const std::int64_t n : {1024, 4096}) {
    gallery::layer_norm_backward(
        {half({rows, n}), half({rows, n}), half({n}), single({rows, 1}), single({rows, 1})},
        {half({rows, n}), single({n}), single({n})}, on);
    gallery::route(half({rows, n / 16}), single({rows, 8}), of(i32, {rows, 8}), on);
    gallery::sample_top_p(single({rows, n}), of(i32, {rows}), 0.9, 1, on);
  }
  gallery::dropout(half({rows}), half({rows}), 0.1, 1, on);
  gallery::grouped_gemm(half({rows, 4096}), half({8, 4096, 4096}), of(i32, {rows}),
                        of(i32, {rows / 128}), half({rows, 4096}), on);
  gallery::selective_scan(half({8, 1536, 2048}), half({8, 1536, 2048}), single({1536, 16}),
                          half({8, 16, 2048}), half({8, 16, 2048}), half({8, 1536, 2048}), on);
  gallery::transpose(half({rows, 4096}), half({4096, rows}), on);
  return kernels;
}

}  // namespace lanewise::test
