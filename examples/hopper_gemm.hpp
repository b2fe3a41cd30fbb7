#pragma once

// A whole Hopper GEMM on TMA and wgmma. Lesson 10 explains it, and the benchmarks time it.

#include <lanewise/kit/gemm.hpp>

namespace lanewise::examples {

/// out [M,N] = a [M,K] times w [N,K] transposed, in bf16, for any even grid that is resident.
inline Kernel hopper_gemm() {
  const kit::GemmBudget budget({.m = 128, .n = 256, .out_dtype = bf16});
  return trace("hopper_gemm", {.threads = 384, .cluster = 2}, [&](Arguments& args) {
    const GlobalTensor a = args.tensor("a", bf16, 2);
    const GlobalTensor w = args.tensor("w", bf16, 2);
    const GlobalTensor out = args.tensor("out", bf16, 2);
    Pipeline stages("operands", {.stages = budget.stages,
                                 .consumer_warps = 8,
                                 .multicast = true,
                                 .read_by = Reader::wgmma});
    const SharedTensor as = stages.buffer("a", SharedLayout::swizzled(bf16, {128, 64}));
    const SharedTensor ws = stages.buffer("w", SharedLayout::swizzled(bf16, {256, 64}));
    const Value steps = max(ceil_div(a.extent(1), 64), budget.overlapped_steps);
    const TileScheduler schedule(ceil_div(out.extent(0), 128), ceil_div(out.extent(1), 256));

    const auto produce = [&] {
      grid::wait_for_previous();
      grid::allow_next();
      when(role::elect(), [&] {
        for (const TileIndex tile : schedule.tiles())
          for (const Value k : range(steps))
            stages.produce([&](const Pipeline::Stage& stage) {
              const auto& [at, full] = stage;
              tma::load(ws[at], w.tile({256, 64}, {tile.n, k}), full, {.multicast = true});
              tma::load(as[at], a.tile({128, 64}, {tile.m, k}), full);
            });
        stages.drain();
      });
    };
    const auto consume = [&] {
      kit::GemmOutput output(budget, out);
      grid::wait_for_previous();
      for (const TileIndex tile : schedule.tiles()) {
        Accumulator accumulator({64, 256});
        const auto product = [&](const Value& at, bool accumulate) {
          const SharedTensor own_rows = as[at].tile({64, 64}, {role::warpgroup_index(), 0});
          warpgroup::mma(accumulator, own_rows, ws[at], {.accumulate = accumulate});
        };
        const kit::MainLoopOptions overlap{.overlapped_steps = budget.overlapped_steps,
                                           .during_step = [&](int k) { output.store_held(k); }};
        output.write(kit::main_loop(stages, accumulator, steps, product, overlap), tile);
      }
      output.finish();
    };
    block::specialize({{.warps = 4, .registers = kit::producer_registers, .body = produce},
                       {.warps = 8, .registers = kit::consumer_registers, .body = consume}},
                      {.sync_cluster_at_end = false});
  });
}

}  // namespace lanewise::examples
