// Lesson 10: a GEMM of your own on TMA and wgmma, as fast as the library's. The kernel is in
// ../hopper_gemm.hpp; read it beside this.
//
// Roles.     One warpgroup produces: a single thread of it starts TMA loads into a ring of stages.
//            It gives its registers to two consumer warpgroups, which each multiply 64 rows.
// Multicast. The two blocks of a cluster have the same columns, so each loads half of that tile of
//            `w` into both. A stage is free only when both have released it, and `drain` keeps a
//            block alive until its peer's last release has arrived.
// Main loop. `kit::main_loop` starts a stage's wgmma before it waits for the one before, so the
//            tensor cores always have work.
// Output.    `kit::GemmOutput` rounds a finished tile and holds it in registers. It is stored
//            during the first steps of the next tile, which is why a tile has at least that many.
// Budget.    `kit::GemmBudget` works out the stages and output buffers that fit a tile's shape.
// Launch.    The grid is persistent: `TileScheduler` deals tiles to the blocks that fit at once.
//            `allow_next` lets the next kernel set up meanwhile (programmatic dependent launch).

#include "../hopper_gemm.hpp"
#include "lesson.hpp"

using namespace lanewise;

int main() {
  Device device = lesson::device();
  if (device.target() != Target::sm_90a) device = Device::simulator(Target::sm_90a);
  const Function gemm = device.load(examples::hopper_gemm());

  // TMA fills and clips at the edges, so only the rows' pitch matters: a multiple of 16 bytes.
  const std::int64_t k = 328;
  const DeviceTensor a = lesson::sample(device, bf16, {300, k});
  const DeviceTensor w = lesson::sample(device, bf16, {520, k});
  const DeviceTensor out(device, bf16, {300, 520});
  gemm.launch(device.stream(), gemm.resident_blocks(), {a, w, out});
  lesson::check(
      "a TMA and wgmma GEMM", out,
      [x = a.read(), y = w.read()](auto i) { return lesson::product_at(x, y, k, i); },
      unit_roundoff(bf16));
}
