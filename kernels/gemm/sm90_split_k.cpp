// A GEMM for outputs with too few tiles to fill the GPU. The blocks of a cluster each take a part
// of K, and each finishes some of the tile's columns: it is sent every block's partial sums for
// those, and adds them in the order of their ranks. So the result is deterministic, and needs no
// workspace.

#include "gemm/epilogue.hpp"
#include "gemm/operands.hpp"

#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

Kernel sm90_split_k_kernel(const GemmConfig& config) {
  const GemmTuning tuning = config.tuning;
  constexpr std::int64_t warp_rows = 16;
  constexpr int input_registers = 48;
  const auto warps = static_cast<int>(tuning.tile_m / warp_rows);
  const std::int64_t warp_bytes = bytes_of(f32, warp_rows * tuning.tile_n);
  const int stages =
      kit::stages_beside(Target::sm_90a, warps * warp_bytes, tuning.tile_m + tuning.tile_n);
  const KernelOptions options{
      .threads = warp_threads * (warps + 1), .cluster = tuning.cluster, .allow_advisories = true};

  return trace(kernel_name(config), options, [&](Arguments& args) {
    const MBarrier arrived("sums arrived", 1, warps);
    Operands operands(config, args,
                      {.stages = stages, .consumer_warps = warps, .read_by = Reader::wgmma});
    const GlobalTensor out = declare_direct_output(config, args);
    const Epilogue epilogue(config, out, args);

    // A thread's values go to the same thread of another block, so any layout will do on the way.
    const TileLayout share = warp::mma_layout({warp_rows, config.columns() / tuning.cluster});
    const TileLayout in_transit =
        TileLayout::coalesced({warp_rows * share.shape()[1]}, warp_threads, 4);
    const SharedTensor partials("sums", f32,
                                {warps, config.b_count(), tuning.cluster, in_transit.shape()[0]});

    const Value steps = ceil_div(operands.k_tiles(), tuning.cluster);
    const Value tiles_m = ceil_div(out.extent(1), tuning.tile_m);
    const Value tiles_n = ceil_div(out.extent(2), config.columns());
    const Value order = cluster::index();
    const TileIndex tile{order % tiles_m, order / tiles_m % tiles_n, order / tiles_m / tiles_n};

    const auto produce = [&] {
      const Value first = cluster::rank() * steps;
      when(role::elect(), [&] { operands.prefetch(tile, first); });
      grid::wait_for_previous();
      grid::allow_next();
      when(role::elect(), [&] {
        const profile::Span span("load");
        for (const Value k : range(first, first + steps)) {
          operands.pipeline.produce([&](const Pipeline::Stage& stage) {
            operands.for_each_copy(tile, k, stage.index,
                                   [&](const auto& to, const auto& from, const auto& how) {
                                     tma::load(to, from, stage.full, how);
                                   });
          });
        }
      });
    };

    const auto reduce_partials = [&](const Tile& partial, const Place& place,
                                     const Epilogue::Loaded& loaded) {
      const profile::Span span("join");

      const Value warp = role::warp_index();
      const std::int64_t columns = share.shape()[1];
      when(warp::elect(), [&] { arrived[warp].arrive_expecting(warp_bytes); });
      for (int part = 0; part < config.b_count() * tuning.cluster; ++part) {
        cluster::send(partials[warp][part / tuning.cluster][cluster::rank()],
                      {in_transit, partial.slice(1, part * columns, columns).values()},
                      arrived[warp], part % tuning.cluster);
      }
      arrived[warp].wait(0);
      std::vector<Tile> products;
      for (int which = 0; which < config.b_count(); ++which) {
        Tile total = load(partials[warp][which][0], in_transit);
        for (int rank = 1; rank < tuning.cluster; ++rank)
          total += load(partials[warp][which][rank], in_transit);
        products.emplace_back(share, total.values());
      }
      store(place.in(out, share.shape()), epilogue.apply(products, place, loaded));
    };

    const auto consume = [&] {
      const Place place{tile.batch, tile.m * tuning.tile_m + warp_rows * role::warp_index(),
                        tile.n * config.columns() + cluster::rank() * share.shape()[1]};
      grid::wait_for_previous();
      const Epilogue::Loaded loaded = epilogue.load_ahead(place, share, input_registers);
      std::optional<profile::Span> span(std::in_place, "multiply");
      const Value group = role::warpgroup_index();
      Accumulator accumulator({warpgroup::mma_rows, tuning.tile_n});
      const auto product = [&](const Value& stage, bool accumulate) {
        const SharedTensor b = operands.b[stage];
        const SharedTensor a =
            operands.a[stage].tile({warpgroup::mma_rows, operands.tile_k}, {group, 0});
        warpgroup::mma(accumulator, a, b, {.accumulate = accumulate});
      };
      const Tile partial = kit::main_loop(operands.pipeline, accumulator, steps, product);
      span.reset();
      when(place.row < out.extent(1), [&] { reduce_partials(partial, place, loaded); });
    };

    // A block waits for all that is sent to it, so none exits too soon.
    block::specialize({{.warps = warps, .body = consume, .name = "multiplier"},
                       {.warps = 1, .body = produce, .name = "loader"}},
                      {.sync_cluster_at_end = false});
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
