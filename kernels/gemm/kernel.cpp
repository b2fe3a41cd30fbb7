// A persistent, warp-specialised GEMM: one thread loads by TMA, and two warpgroups multiply.

#include "gemm/kernel.hpp"

#include <lanewise/dsl.hpp>

#include <algorithm>
#include <numbers>
#include <optional>

namespace lanewise::kernels {
namespace {

constexpr std::int64_t tile_k = 64;

/// The stages that fit beside the epilogue's four 64-row buffers and the barriers.
int stage_count(const GemmTuning& tuning, std::int64_t piece_columns) {
  const std::int64_t room = max_shared_bytes(Target::sm_90a) - piece_columns * 64 * 2 * 4 - 1024;
  return static_cast<int>(room / ((tuning.tile_m + tuning.tile_n) * tile_k * 2));
}

}  // namespace

Kernel gemm_with_epilogue(const std::string& name, const GemmConfig& config,
                          const std::vector<std::string>& b_names, const Epilogue& epilogue) {
  const GemmTuning tuning = config.tuning;
  const bool ping_pong = tuning.schedule == GemmSchedule::ping_pong;
  const std::int64_t rows = ping_pong ? tuning.tile_m : tuning.tile_m / 2;
  const std::int64_t columns = tuning.tile_n / std::ssize(b_names);
  const bool wide_pieces =
      columns % 64 == 0 && stage_count(tuning, 64) >= std::min(stage_count(tuning, 32), 6);
  const Shape piece{64, wide_pieces ? 64 : 32};
  const Shape a_tile{tuning.tile_m, tile_k};
  const Shape b_tile{columns, tile_k};

  return trace(name, {.threads = 384, .cluster = tuning.cluster}, [&](Arguments& args) {
    const GlobalTensor a = args.tensor("a", config.dtype, 2, {.contiguous_axis = config.a_axis});
    std::vector<GlobalTensor> bs;
    bs.reserve(b_names.size());
    for (const std::string& b : b_names)
      bs.push_back(args.tensor(b, config.dtype, 2, {.contiguous_axis = config.b_axis}));
    const GlobalTensor out = args.tensor("out", config.dtype, 2);

    const Value k_tiles = ceil_div(a.extent(1), tile_k);
    const TileScheduler schedule(ceil_div(out.extent(0), tuning.tile_m),
                                 ceil_div(out.extent(1), columns));
    Pipeline stages("operands", {.stages = stage_count(tuning, piece[1]),
                                 .consumer_warps = ping_pong ? 4 : 8,
                                 .multicast = true});
    const SharedTensor a_stages =
        stages.buffer("a", SharedLayout::swizzled(config.dtype, a_tile, config.a_axis));
    // The Bs lie side by side, so one product covers them all and each thread gets matching
    // columns.
    const SharedTensor b_stages = stages.buffer(
        "b", SharedLayout::swizzled(config.dtype, {tuning.tile_n, tile_k}, config.b_axis));

    const auto load_tiles = [&] {
      for (const TileIndex tile : schedule.tiles()) {
        for (const Value k : range(k_tiles)) {
          stages.produce([&](const Pipeline::Stage& stage) {
            tma::load(a_stages[stage.index], a.tile(a_tile, {tile.m, k}), stage.full);
            for (std::size_t i = 0; i < bs.size(); ++i) {
              tma::load(b_stages[stage.index].tile(b_tile, {i, 0}), bs[i].tile(b_tile, {tile.n, k}),
                        stage.full, {.multicast = true});
            }
          });
        }
      }
    };

    const auto multiply = [&] {
      const Value group = role::warpgroup_index();
      const Value half = ping_pong ? constant(i32, 0) : group;
      tma::Writer writer("out", config.dtype, piece);
      std::optional<Turns> turns;
      if (ping_pong) {
        turns.emplace("main loop");
        stages.skip(group * k_tiles);
      }
      for (const TileIndex tile : ping_pong ? schedule.share(group, 2) : schedule.tiles()) {
        Accumulator sums({rows, tuning.tile_n});
        if (turns) turns->take();
        for (const Value k : range(k_tiles)) {
          const Value stage = stages.wait();
          warpgroup::mma(sums, a_stages[stage].tile({rows, tile_k}, {half, 0}), b_stages[stage]);
          // One product stays in flight, so the stage that is free is the one before.
          warpgroup::wait(1);
          when(k > 0, [&] { stages.release(); });
        }
        if (turns) turns->pass();
        const Tile all_products = sums.wait();
        when(k_tiles > 0, [&] { stages.release(); });
        if (ping_pong) stages.skip(k_tiles);

        std::vector<Tile> products;
        for (std::int64_t first = 0; first < tuning.tile_n; first += columns) {
          products.push_back(all_products.slice(1, first, columns));
        }
        writer.store(
            out.tile({tuning.tile_m, columns}, {tile.m, tile.n}).tile({rows, columns}, {half, 0}),
            epilogue(products).to(config.dtype));
      }
      tma::Writer::finish();
    };

    block::specialize(
        {{.warps = 4, .registers = 40, .body = [&] { when(role::elect(), load_tiles); }},
         {.warps = 8, .registers = 232, .body = multiply}});
  });
}

Kernel gemm_kernel(const GemmConfig& config) {
  return gemm_with_epilogue("gemm", config, {"b"},
                            [](const std::vector<Tile>& products) { return products[0]; });
}

Kernel gemm_swiglu_kernel(const GemmConfig& config) {
  return gemm_with_epilogue(
      "gemm_swiglu", config, {"w_gate", "w_up"}, [](const std::vector<Tile>& products) {
        const Tile& gate = products[0];
        return gate * fast::rcp(1 + fast::exp2(gate * -std::numbers::log2e)) * products[1];
      });
}

}  // namespace lanewise::kernels
