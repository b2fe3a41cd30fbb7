// A persistent, warp-specialised GEMM: one thread loads by TMA, and two warpgroups multiply. A
// finished tile waits in registers, rounded, and is stored between the first steps of the next, so
// the tensor cores hardly pause.

#include "gemm/operands.hpp"
#include "gemm/output.hpp"
#include "gemm/tuning.hpp"

#include <algorithm>

namespace lanewise::kernels {

Kernel persistent_gemm_kernel(const GemmConfig& config) {
  const GemmTuning tuning = config.tuning;
  const bool ping_pong = tuning.schedule == GemmSchedule::ping_pong;
  const OutputPlan plan(config);

  return trace(
      kernel_name(config), {.threads = 384, .cluster = tuning.cluster}, [&](Arguments& args) {
        Operands operands(config, args,
                          {.stages = plan.stages,
                           .consumer_warps = ping_pong ? 4 : 8,
                           .multicast = true,
                           .wgmma_only = true});
        const GlobalTensor out = args.tensor("out", config.out_dtype, 3, plan.tensor_options());
        const Epilogue epilogue(config, args);
        // The steps between the stores are always taken, since a branch around them would move the
        // pipeline out of uniform registers. Past the end of K they add zeros.
        const int peeled = std::max(plan.storing_steps(), 1);
        const Value k_tiles = max(operands.k_tiles(), peeled);
        const TileScheduler schedule(
            ceil_div(out.extent(1), tuning.tile_m), ceil_div(out.extent(2), config.columns()),
            {.band = band_rows / tuning.tile_m / (tuning.cluster_axis == 0 ? tuning.cluster : 1),
             .cluster_axis = tuning.cluster_axis,
             .batches = out.extent(0)});

        const auto fetch = [&] {
          if (!config.empty_sum)
            when(role::elect(), [&] { operands.prefetch(schedule.first(), constant(i32, 0)); });
          grid::wait_for_previous();
          grid::allow_next();
          if (config.empty_sum) return;
          when(role::elect(), [&] {
            // Every other tile runs backwards along K, starting on what the L2 cache still holds.
            Var backwards(false);
            for (const TileIndex tile : schedule.tiles()) {
              const profile::Span span("load");
              const auto step = [&](const Value& k) {
                return where(backwards, k_tiles - 1 - k, k);
              };
              operands.fetch(tile, range(k_tiles).map(step));
              backwards = !backwards;
            }
            if (tuning.cluster > 1) operands.pipeline.drain();
          });
        };

        const auto multiply = [&] {
          const Value group = role::warpgroup_index();
          const Value part = ping_pong ? constant(i32, 0) : group;
          Output output(plan, out, epilogue);
          std::optional<Turns> turns;
          if (ping_pong) turns.emplace("main loop");
          if (ping_pong) operands.pipeline.skip(group * k_tiles);
          grid::wait_for_previous();
          for (const TileIndex tile : ping_pong ? schedule.share(group, 2) : schedule.tiles()) {
            const Place place{tile.batch, tile.m * tuning.tile_m + part * plan.rows,
                              tile.n * config.columns()};
            if (config.empty_sum) {
              output.write(Tile::full(warpgroup::mma_layout({plan.rows, tuning.tile_n}), f32, 0),
                           place);
              output.flush();
              continue;
            }
            if (turns) turns->take();
            std::optional<profile::Span> span(std::in_place, "multiply");
            Product product(operands, plan.rows, part);
            for (int k = 0; k < peeled; ++k) {
              if (k > 0) product.step();

              if (k < plan.storing_steps()) output.store_held(k);
            }
            output.load_inputs(place);
            for ([[maybe_unused]] const Value k : range(peeled, k_tiles)) product.step();
            if (ping_pong) turns->pass();
            const Tile sums = product.finish();
            span.emplace("epilogue");
            output.write(sums, place);
            if (ping_pong) operands.pipeline.skip(k_tiles);
          }
          const profile::Span span("last stores");
          output.flush();
          output.finish();
        };

        block::specialize({{.warps = 4, .registers = 40, .body = fetch, .name = "loader"},
                           {.warps = 8, .registers = 232, .body = multiply, .name = "multiplier"}},
                          {.sync_cluster_at_end = false});
      });
}

}  // namespace lanewise::kernels
