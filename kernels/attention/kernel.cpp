// Flash attention, forward. Each warpgroup owns 64 queries and walks the keys from last to first,
// so the masked tiles come first. While it takes the softmax of one tile's scores, the tensor cores
// multiply the tile before by V, and then serve the other warpgroups.

#include "attention/kernel.hpp"

#include "attention/schedule.hpp"

#include <lanewise/dsl.hpp>

namespace lanewise::kernels {
namespace {

/// Rows of one tensor on their way through shared memory.
struct Rows {
  Rows(const std::string& name, const GlobalTensor& from, const Shape& shape, int stage_count,
       int warps)
      : tensor(from),
        pipeline(name, {.stages = stage_count, .consumer_warps = warps, .wgmma_only = true}),
        stages(pipeline.buffer(name, SharedLayout::swizzled(from.dtype(), shape))) {}

  void fetch(const QueryTile& tile, const Value& first_row) {
    pipeline.produce([&](const Pipeline::Stage& stage) {
      const SharedTensor to = stages[stage.index];
      tma::load(to, tensor[tile.batch][tile.head].window(to.shape(), {first_row, 0}), stage.full);
    });
  }
  SharedTensor wait() { return stages[pipeline.wait()]; }
  void release() { pipeline.release(); }

  GlobalTensor tensor;
  Pipeline pipeline;
  SharedTensor stages;
};

}  // namespace

Kernel attention_kernel(const AttentionConfig& config) {
  const std::int64_t depth = config.head_dimension;
  const std::int64_t tile_keys = config.tuning.tile_keys;
  const int warps = config.tuning.tile_queries / 16;

  return trace("attention", {.threads = 32 * (warps + 4)}, [&](Arguments& args) {
    const TensorOptions heads{.extents = {dynamic, dynamic, dynamic, depth}};
    const GlobalTensor q = args.tensor("q", config.dtype, 4, heads);
    const GlobalTensor k = args.tensor("k", config.dtype, 4, heads);
    const GlobalTensor v = args.tensor("v", config.dtype, 4, heads);
    const GlobalTensor out = args.tensor("out", config.dtype, 4, heads);
    const Value scale = args.scalar("scale", f32);

    const Loop<QueryTile> tiles = query_tiles(config, q, k.extent(2));
    Rows queries("q", q, {config.tuning.tile_queries, depth}, 1, warps);
    Rows keys("k", k, {tile_keys, depth}, 2, warps);
    Rows values("v", v, {tile_keys, depth}, 2, warps);

    const auto load_tiles = [&] {
      for (const QueryTile tile : tiles) {
        keys.fetch(tile, (tile.key_tiles - 1) * tile_keys);
        queries.fetch(tile, tile.first_query);
        for (const Value n : range(tile.key_tiles - 1, -1, -1)) {
          when(n > 0, [&] { keys.fetch(tile, (n - 1) * tile_keys); });
          values.fetch(tile, n * tile_keys);
        }
      }
    };

    const auto attend = [&] {
      const Value group = role::warpgroup_index();
      const TileLayout layout = warpgroup::mma_layout({64, tile_keys});
      const Turns turns("tensor cores");
      tma::Writer writer("out", config.dtype, {.columns = 32, .buffers = depth > 128 ? 1 : 2});

      for (const QueryTile tile : tiles) {
        const Value first_query = tile.first_query + 64 * group;
        const auto masked = [&](const Tile& scores, const Value& n) {
          const Value keys_left = k.extent(2) - n * tile_keys;
          if (!config.causal) return where(is_before(layout, 1, keys_left), scores, -infinity);
          const Tile query = Tile::coordinates(layout.reduced(1), 0) + first_query;
          return where(is_before(layout, 1, query + (keys_left + 1 - q.extent(2))), scores,
                       -infinity);
        };
        const SharedTensor own_queries = queries.wait().tile({64, depth}, {group, 0});
        const auto start_scores = [&](Accumulator& scores) {
          const SharedTensor key_tile = keys.wait();
          turns.take();
          warpgroup::mma(scores, own_queries, key_tile, {.accumulate = false});
        };
        OnlineSoftmax softmax(layout, scale);
        Accumulator sums({64, depth});

        Accumulator first_scores(layout.shape());
        start_scores(first_scores);
        turns.pass();
        const Tile first = first_scores.wait();
        keys.release();
        TileVar weights(softmax.add(masked(first, tile.key_tiles - 1)).weights.to(config.dtype));

        const auto step = [&](const Value& n, bool needs_mask) {
          Accumulator next_scores(layout.shape());
          start_scores(next_scores);
          warpgroup::mma(sums, weights, values.wait().transposed());
          turns.pass();
          const Tile scores = next_scores.wait(1);
          keys.release();
          const OnlineSoftmax::Step next = softmax.add(needs_mask ? masked(scores, n) : scores);
          const Tile so_far = sums.wait();
          values.release();
          weights = next.weights.to(config.dtype);
          sums = so_far * next.rescale;
        };
        if (config.causal) {
          for (const Value n : range(tile.key_tiles - 2, tile.unmasked_tiles - 1, -1))
            step(n, true);
        }
        for (const Value n : range(tile.unmasked_tiles - 1, -1, -1)) step(n, false);
        queries.release();

        warpgroup::mma(sums, weights, values.wait().transposed());
        const Tile normalizer = softmax.normalizer();
        const Tile total = sums.wait();
        values.release();
        writer.store(out[tile.batch][tile.head].window({64, depth}, {first_query, 0}),
                     (total * normalizer).to(config.dtype));
      }
      writer.finish();
    };

    block::specialize({{.warps = 4,
                        .registers = warps == 8 ? 24 : 32,
                        .body = [&] { when(role::elect(), load_tiles); }},
                       {.warps = warps, .registers = warps == 8 ? 240 : 160, .body = attend}});
  });
}

}  // namespace lanewise::kernels
