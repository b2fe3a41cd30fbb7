// Lesson 3: at the tensor level you name whole tensors, and get one fused kernel.

#include "softmax_check.hpp"

#include <lanewise/levels.hpp>

using namespace lanewise;

int main() {
  // `max` and `sum` run along the last axis, and their results broadcast back over it.
  const Fused softmax("softmax", [](const Tensor& x) {
    const Tensor weights = exp(x - x.max());
    return weights / weights.sum();
  });

  // Any type, rank, strides and width will do. A long row is spread over a cluster of blocks.
  const Device device = lesson::device();
  for (const int width : {10, 50257}) {
    const DeviceTensor x = lesson::sample(device, bf16, {3, width});
    const DeviceTensor y(device, f32, {3, width});
    softmax({x}, {y}, device.stream());
    lesson::check_softmax(x, y);
  }

  // Since any rank will do, a reduction counts its axis from the end.
  const Fused column_sums("column_sums", [](const Tensor& x) { return x.sum(-2); });
  const DeviceTensor sums(device, f32, {2});
  column_sums({DeviceTensor(device, f32, {3, 2}, {1, 2, 3, 4, 5, 6})}, {sums}, device.stream());
  lesson::check("the column sums", sums.read() == lesson::Numbers{9, 12});

  // A mistake is refused at once, with the reason.
  try {
    const Fused down("down", [](const Tensor& x) { return x.sum(0); });
    lesson::check("an axis counted from the front is refused", false);
  } catch (const Error& error) {
    std::printf("%s\n", error.what());
  }
}
