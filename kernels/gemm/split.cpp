// A GEMM for outputs with too few tiles to fill the GPU. The blocks of a cluster each take a part
// of K, and each finishes some of the tile's columns: it is sent every block's sums for those, and
// adds them in the order of their ranks. So the result is deterministic, and needs no workspace.

#include "gemm/epilogue.hpp"
#include "gemm/operands.hpp"

#include <algorithm>

namespace lanewise::kernels {

Kernel split_gemm_kernel(const GemmConfig& config) {
  const GemmTuning tuning = config.tuning;
  const int warps = tuning.tile_m / 16;
  const std::int64_t warp_bytes = std::int64_t{16} * tuning.tile_n * byte_width(f32);
  const auto stages = static_cast<int>(
      std::min<std::int64_t>((buffer_room - warps * warp_bytes) / stage_bytes(tuning), 12));
  const KernelOptions options{
      .threads = warp_threads * (warps + 1), .cluster = tuning.cluster, .allow_advisories = true};

  return trace(kernel_name(config), options, [&](Arguments& args) {
    const MBarrier arrived("sums arrived", 1, warps);
    Operands operands(config, args,
                      {.stages = stages, .consumer_warps = warps, .read_by = Reader::wgmma});
    const GlobalTensor out = declare_direct_output(config, args);
    const Epilogue epilogue(config, args);

    // A thread's values go to the same thread of another block, so any layout will do on the way.
    const TileLayout share = warp::mma_layout({16, config.columns() / tuning.cluster});
    const TileLayout parcel = TileLayout::coalesced({16 * share.shape()[1]}, warp_threads, 4);
    const SharedTensor inbox("sums", f32,
                             {warps, config.weights(), tuning.cluster, parcel.shape()[0]});

    const Value steps = ceil_div(operands.k_tiles(), tuning.cluster);
    const Value tiles_m = ceil_div(out.extent(1), tuning.tile_m);
    const Value tiles_n = ceil_div(out.extent(2), config.columns());
    const Value order = cluster::index();
    const TileIndex tile{order % tiles_m, order / tiles_m % tiles_n, order / tiles_m / tiles_n};

    const auto fetch = [&] {
      const Value first = cluster::rank() * steps;
      when(role::elect(), [&] { operands.prefetch(tile, first); });
      grid::wait_for_previous();
      grid::allow_next();
      when(role::elect(), [&] {
        const profile::Span span("load");
        operands.fetch(tile, range(first, first + steps));
      });
    };

    const auto join = [&](const Tile& sums, const Place& place, const Epilogue::Loaded& loaded) {
      const profile::Span span("join");

      const Value warp = role::warp_index();
      const std::int64_t columns = share.shape()[1];
      when(warp::elect(), [&] { arrived[warp].arrive_expecting(warp_bytes); });
      for (int part = 0; part < config.weights() * tuning.cluster; ++part) {
        cluster::send(inbox[warp][part / tuning.cluster][cluster::rank()],
                      {parcel, sums.slice(1, part * columns, columns).values()}, arrived[warp],
                      part % tuning.cluster);
      }
      arrived[warp].wait(0);
      std::vector<Tile> products;
      for (int weight = 0; weight < config.weights(); ++weight) {
        Tile total = load(inbox[warp][weight][0], parcel);
        for (int rank = 1; rank < tuning.cluster; ++rank)
          total += load(inbox[warp][weight][rank], parcel);
        products.emplace_back(share, total.values());
      }
      store(place.in(out, share.shape()), epilogue.apply(products, place, loaded));
    };

    const auto multiply = [&] {
      const Place place{tile.batch, tile.m * tuning.tile_m + 16 * role::warp_index(),
                        tile.n * config.columns() + cluster::rank() * share.shape()[1]};
      grid::wait_for_previous();
      const Epilogue::Loaded loaded = epilogue.load_ahead(place, share, 48);
      std::optional<profile::Span> span(std::in_place, "multiply");
      Product product(operands, 64, role::warpgroup_index());
      for ([[maybe_unused]] const Value k : range(1, steps)) product.step();
      const Tile sums = product.finish();
      span.reset();
      when(place.row < out.extent(1), [&] { join(sums, place, loaded); });
    };

    // A block waits for all that is sent to it, so none exits too soon.
    block::specialize({{.warps = warps, .body = multiply, .name = "multiplier"},
                       {.warps = 1, .body = fetch, .name = "loader"}},
                      {.sync_cluster_at_end = false});
  });
}

}  // namespace lanewise::kernels
