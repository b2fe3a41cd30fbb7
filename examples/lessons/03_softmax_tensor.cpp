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

  // What cannot be one kernel is refused at once, with the reason.
  try {
    const Fused down("down", [](const Tensor& x) { return x.sum(0); });
    lesson::check("a sum down the columns is refused", false);
  } catch (const Error& error) {
    std::printf("%s\n", error.what());
  }
}
