// Lesson 7: put your own arithmetic at the end of the library's GEMM, with no second kernel.

#include "lesson.hpp"

#include <lanewise/lanewise.hpp>

using namespace lanewise;

int main() {
  const Device device = lesson::device();
  const DeviceTensor x = lesson::sample(device, bf16, {40, 64});
  const DeviceTensor w = lesson::sample(device, bf16, {48, 64});
  const DeviceTensor bias = lesson::sample(device, f32, {48});
  const auto layer_at = [a = x.read(), b = w.read(), c = bias.read()](std::size_t i) {
    return std::max(lesson::product_at(a, b, 64, i) + c[i % 48], 0.0);
  };

  // At the tensor level, whatever follows a matmul element by element becomes its epilogue.
  const Fused layer("layer", [](const Tensor& in, const Tensor& weights, const Tensor& shift) {
    return relu(matmul(in, weights.transposed()) + shift);
  });
  const DeviceTensor out(device, f32, {40, 48});
  layer({x, w, bias}, {out}, device.stream());
  lesson::check("a bias and a ReLU", out, layer_at);

  // A GemmEpilogue works on the tile itself. It knows each element's place, and takes all options.
  const GemmEpilogue lower("lower", [](const Tile& product, const EpilogueInputs& in) {
    return where(in.column <= in.row, max(product + in[0], 0), 0);
  });
  gemm(x, w.transposed(), out, lower, {bias}, device.stream());
  lesson::check("their lower triangle", out,
                [&](auto i) { return i % 48 <= i / 48 ? layer_at(i) : 0; });
}
