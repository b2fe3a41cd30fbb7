// A persistent, warp-specialised GEMM: one thread loads by TMA, and two warpgroups multiply.

#include "gemm/kernel.hpp"

#include <lanewise/dsl.hpp>

#include <algorithm>
#include <numbers>

namespace lanewise::kernels {
namespace {

constexpr std::int64_t tile_k = 64;

/// The stages that fit beside the epilogue's four 64-row buffers and the barriers.
int stage_count(const GemmTuning& tuning, std::int64_t piece_columns) {
  const std::int64_t room = max_shared_bytes(Target::sm_90a) - piece_columns * 64 * 2 * 4 - 1024;
  return static_cast<int>(room / ((tuning.tile_m + tuning.tile_n) * tile_k * 2));
}

/// The epilogue stores 64 columns at a time, unless 32 leave room for a stage that matters.
std::int64_t piece_columns(const GemmTuning& tuning, std::int64_t columns) {
  const bool wide =
      columns % 64 == 0 && stage_count(tuning, 64) >= std::min(stage_count(tuning, 32), 6);
  return wide ? 64 : 32;
}

/// The same `width` columns of each B's product, where each has `columns` of `sums`.
std::vector<Tile> products_at(const Tile& sums, std::int64_t column, std::int64_t width,
                              std::int64_t columns) {
  std::vector<Tile> products;
  for (; column < sums.shape()[1]; column += columns)
    products.push_back(sums.slice(1, column, width));
  return products;
}

/// A and the Bs on their way through shared memory. The Bs lie side by side, so one product covers
/// them all and each thread gets matching columns of each.
struct Operands {
  Operands(const GemmConfig& config, const PipelineOptions& options)
      : pipeline("operands", options),
        a(pipeline.buffer("a", SharedLayout::swizzled(config.dtype, {config.tuning.tile_m, tile_k},
                                                      config.a_axis))),
        b(pipeline.buffer("b", SharedLayout::swizzled(config.dtype, {config.tuning.tile_n, tile_k},
                                                      config.b_axis))) {}

  /// `inputs` is A, then the Bs.
  void fetch(const std::vector<GlobalTensor>& inputs, const TileIndex& tile, const Value& k_tiles) {
    const Shape b_tile{b.shape()[1] / (std::ssize(inputs) - 1), tile_k};
    for (const Value k : range(k_tiles)) {
      pipeline.produce([&](const Pipeline::Stage& stage) {
        tma::load(a[stage.index], inputs[0].tile({a.shape()[1], tile_k}, {tile.m, k}), stage.full);
        for (std::size_t i = 1; i < inputs.size(); ++i) {
          tma::load(b[stage.index].tile(b_tile, {i - 1, 0}), inputs[i].tile(b_tile, {tile.n, k}),
                    stage.full, {.multicast = true});
        }
      });
    }
  }

  /// Multiplies group `part` of `rows` rows of A. `issued` runs before the last product is awaited.
  Tile multiply(std::int64_t rows, const Value& part, const Value& k_tiles,
                const std::function<void()>& issued) {
    Accumulator sums({rows, b.shape()[1]});
    for (const Value k : range(k_tiles)) {
      const Value stage = pipeline.wait();
      warpgroup::mma(sums, a[stage].tile({rows, tile_k}, {part, 0}), b[stage]);
      // One product stays in flight, so the stage that is free is the one before.
      warpgroup::wait(1);
      when(k > 0, [&] { pipeline.release(); });
    }
    issued();
    const Tile products = sums.wait();
    when(k_tiles > 0, [&] { pipeline.release(); });
    return products;
  }

  Pipeline pipeline;
  SharedTensor a;
  SharedTensor b;
};

}  // namespace

Kernel gemm_with_epilogue(const std::string& name, const GemmConfig& config,
                          const std::vector<std::string>& b_names, const Epilogue& epilogue) {
  const GemmTuning tuning = config.tuning;
  const bool ping_pong = tuning.schedule == GemmSchedule::ping_pong;
  const std::int64_t columns = tuning.tile_n / std::ssize(b_names);
  const Shape piece{64, piece_columns(tuning, columns)};

  return trace(name, {.threads = 384, .cluster = tuning.cluster}, [&](Arguments& args) {
    std::vector inputs{args.tensor("a", config.dtype, 2, {.contiguous_axis = config.a_axis})};
    for (const std::string& b : b_names)
      inputs.push_back(args.tensor(b, config.dtype, 2, {.contiguous_axis = config.b_axis}));
    const GlobalTensor out = args.tensor("out", config.dtype, 2);

    const Value k_tiles = ceil_div(inputs[0].extent(1), tile_k);
    const TileScheduler schedule(ceil_div(out.extent(0), tuning.tile_m),
                                 ceil_div(out.extent(1), columns));
    Operands operands(config, {.stages = stage_count(tuning, piece[1]),
                               .consumer_warps = ping_pong ? 4 : 8,
                               .multicast = true,
                               .wgmma_only = true});

    const auto fetch = [&] {
      when(role::elect(), [&] {
        for (const TileIndex tile : schedule.tiles()) operands.fetch(inputs, tile, k_tiles);
      });
    };

    // A piece at a time, so that the epilogue needs few registers and overlaps the stores.
    const auto write = [&](tma::Writer& writer, const Tile& sums, const Value& m, const Value& n) {
      const GlobalTensor to = out.tile({sums.shape()[0], columns}, {m, n});
      for (std::int64_t row = 0; row < sums.shape()[0]; row += piece[0]) {
        for (std::int64_t column = 0; column < columns; column += piece[1]) {
          const Tile result =
              epilogue(products_at(sums.slice(0, row, piece[0]), column, piece[1], columns));
          writer.store(to.window(piece, {row, column}), result.to(config.dtype));
        }
      }
    };

    const auto cooperate = [&] {
      const Value half = role::warpgroup_index();
      tma::Writer writer("out", config.dtype, piece);
      for (const TileIndex tile : schedule.tiles()) {
        write(writer, operands.multiply(tuning.tile_m / 2, half, k_tiles, [] {}), 2 * tile.m + half,
              tile.n);
      }
      writer.finish();
    };

    const auto alternate = [&] {
      const Value group = role::warpgroup_index();
      tma::Writer writer("out", config.dtype, piece);
      const Turns turns("main loop");
      operands.pipeline.skip(group * k_tiles);
      for (const TileIndex tile : schedule.share(group, 2)) {
        turns.take();
        write(writer,
              operands.multiply(tuning.tile_m, constant(i32, 0), k_tiles, [&] { turns.pass(); }),
              tile.m, tile.n);
        operands.pipeline.skip(k_tiles);
      }
      writer.finish();
    };

    block::specialize(
        {{.warps = 4, .registers = 40, .body = fetch},
         {.warps = 8, .registers = 232, .body = ping_pong ? std::function(alternate) : cooperate}});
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
