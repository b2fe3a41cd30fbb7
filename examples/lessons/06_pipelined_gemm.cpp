// Lesson 6: one GEMM for three generations of tensor core.

#include "lesson.hpp"

#include <lanewise/levels.hpp>

using namespace lanewise;

int main() {
  const BlockKernel gemm(
      "gemm", [](const GlobalTensor& a, const GlobalTensor& b, const GlobalTensor& out) {
        const Value m = block::index(0);
        const Value n = block::index(1);
        // A Block never changes. A BlockVar can, from one pass of a device loop to the next.
        BlockVar sums(zeros({128, 128}));
        // With `pipelined`, a warp that the library adds fetches tiles by TMA, several passes
        // ahead.
        for (const Value k : pipelined(range(ceil_div(a.extent(1), 64))))
          sums += dot(load(a.tile({128, 64}, {m, k})), load(b.tile({64, 128}, {k, n})));
        store(out.tile({128, 128}, {m, n}), sums);
      });

  // `dot` becomes wgmma, tcgen05.mma and mma.sync. A simulator also checks every barrier and fence.
  for (const Target target : {Target::sm_90a, Target::sm_100a, Target::sm_120}) {
    const Device device = Device::simulator(target);
    const DeviceTensor a = lesson::sample(device, bf16, {150, 200});
    const DeviceTensor w = lesson::sample(device, bf16, {140, 200});
    const DeviceTensor out(device, f32, {150, 140});
    gemm.launch(device.stream(), {2, 2}, {a, w.transposed(), out});
    lesson::check(device.name().c_str(), out, [x = a.read(), y = w.read()](auto i) {
      return lesson::product_at(x, y, 200, i);
    });
  }
}
