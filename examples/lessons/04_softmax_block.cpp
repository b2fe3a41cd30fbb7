// Lesson 4: at the block level you name tiles and a grid. The library chooses threads and layouts.

#include "softmax_check.hpp"

#include <lanewise/levels.hpp>

#include <bit>

using namespace lanewise;

int main() {
  // An `int` parameter is known while tracing, so it can size a tile.
  const BlockKernel softmax("softmax", [](const GlobalTensor& x, const GlobalTensor& y, int width) {
    const Value row = block::index();
    // Where the tile passes the end of the row, a load gives the fill, and a store does nothing.
    const Block values = load(x[row].tile({width}, {0}), -infinity).to(f32);
    const Block weights = exp(values - values.max(0));
    store(y[row].tile({width}, {0}), weights / weights.sum(0));
  });

  const Device device = lesson::device();
  const DeviceTensor x = lesson::sample(device, bf16, {3, 781});
  const DeviceTensor y(device, f32, {3, 781});
  // Rounding the width up lets many widths share one compiled kernel.
  softmax.launch(device.stream(), x.extent(0), {x, y, std::bit_ceil(781U)});
  lesson::check_softmax(x, y);
}
