// Attention for a few queries, which is bound by reading the keys and values. A tile's rows are the
// queries of all the heads that share those, so each is read once. Several blocks can divide a
// sequence's keys, and a second kernel then joins their parts.

#include "attention/row_tile.hpp"

#include <optional>

namespace lanewise::kernels {

Kernel decode_kernel(const AttentionConfig& config) {
  const int tile_keys = config.tuning.tile_keys;

  return trace(
      "attention_decode", {.threads = 192, .allow_advisories = true}, [&](Arguments& args) {
        const Problem problem(config, args);
        const RowResults results(config, problem, args);
        const Value splits = results.splits();
        KeyStream keys = problem.key_stream(4);
        KeyStream values = problem.value_stream(4);

        const auto stream = [&](KeyStream& rows) {
          grid::wait_for_previous();
          grid::allow_next();
          for_each_decoding_tile(problem, splits, tile_keys, [&](const RowTile& work) {
            for (const Value tile : range(work.first_tile, work.past_tile))
              rows.fetch(work.sequence, work.key_head, tile);
          });
        };

        const auto attend = [&](const RowTile& work) {
          const profile::Span span("tile");
          const TileLayout layout = warpgroup::mma_layout({64, tile_keys});
          const QueryRows rows = work.rows(layout);
          const Tile queries = load_rows(in_vectors(work.line_in(problem.q)),
                                         warpgroup::mma_layout({64, config.depth}));

          OnlineSoftmax softmax(layout, problem.softmax_scale());
          Accumulator sums({64, config.depth});
          for (const Value tile : range(work.first_tile, work.past_tile)) {
            Accumulator products(layout.shape());
            warpgroup::mma(products, queries, keys.wait(), {.accumulate = false});
            const Tile raw = products.wait();
            keys.release();
            const OnlineSoftmax::Step next =
                softmax.add(problem.scores(raw, rows, tile * tile_keys));
            when(next.rescales, [&] { sums *= next.rescale; });
            warpgroup::mma(sums, next.weights.to(config.dtype), values.wait().transposed());
            sums.wait();
            values.release();
          }

          results.write(work, sums, softmax.finish());
        };

        const auto attend_all = [&] {
          grid::wait_for_previous();
          for_each_decoding_tile(problem, splits, tile_keys, attend);
        };
        block::specialize({{.warps = 4, .body = attend_all, .name = "attender"},
                           {.warps = 1, .body = [&] { stream(keys); }, .name = "key loader"},
                           {.warps = 1, .body = [&] { stream(values); }, .name = "value loader"}});
      });
}

Kernel join_kernel(const JoinConfig& config) {
  return trace(
      "attention_join", {.target = config.target, .threads = most_key_splits},
      [&](Arguments& args) {
        const GlobalTensor all_parts = args.tensor("parts", f32, 5, {.vector = 4});
        const GlobalTensor all_totals = args.tensor("totals", f32, 5);
        const GlobalTensor out =
            args.tensor("out", config.dtype, 4, {.contiguous_axis = std::nullopt});
        const Value scale = args.scalar("scale", f32);
        const Value query = block::index() % out.extent(2);
        const Value head = block::index() / out.extent(2) % out.extent(1);
        const Value batch = block::index() / out.extent(2) / out.extent(1);
        const auto own = [&](const GlobalTensor& tensor) {
          return tensor.select(1, batch).select(1, head).select(1, query);
        };
        const GlobalTensor parts = own(all_parts);
        const GlobalTensor totals = own(all_totals);
        std::optional<GlobalTensor> lse;
        if (config.writes_lse) lse = args.tensor("lse", f32, 4, {.contiguous_axis = std::nullopt});
        grid::wait_for_previous();
        grid::allow_next();
        Value is_used = constant(boolean, true);
        if (config.has_query_offsets) {
          const GlobalTensor offsets = args.tensor("query_offsets", i32, 1);
          is_used = (query >= load(offsets(0))) & (query < load(offsets(offsets.extent(0) - 1)));
        }

        when(is_used, [&] {
          const TileLayout each = TileLayout::coalesced({most_key_splits}, most_key_splits);
          const Tile peak = reduce(load(totals.select(1, 0), each, -infinity), 0, combine::max);
          const auto shares = [&](const Value& first, const TileLayout& layout) {
            const auto read = [&](int which, float fill) {
              return load(totals.window(layout.shape(), {first, which}), layout, fill);
            };
            const Tile peaks = read(0, -infinity);
            const Tile sums = read(1, 0);
            return where(
                peaks == -infinity, sums,
                sums * fast::exp2((peaks - peak.values()[0]) * (scale * std::numbers::log2e)));
          };
          const TileLayout layout = TileLayout::coalesced({32, config.depth}, most_key_splits, 4);
          TileVar weighted(Tile::full(layout, f32, 0));
          TileVar total(Tile::full(layout.reduced(1), f32, 0));
          for (const Value first : range(0, parts.extent(0), 32)) {
            const Tile part = load(parts.window(layout.shape(), {first, 0}), layout);
            const Tile share = shares(first, layout.reduced(1));
            weighted = fma(part, share, weighted);
            total += share;
          }
          const Tile sum = reduce(total, 0, combine::sum);
          const Tile result =
              reduce(weighted, 0, combine::sum) * where(sum == 0, 0, fast::rcp(sum));
          store(out[batch][head][query], result.to(config.dtype));
          if (lse)
            store((*lse)[batch][head][query],
                  log_sum_exp(peak, Tile(peak.layout(), sum.values()), scale));
        });
      });
}

}  // namespace lanewise::kernels
