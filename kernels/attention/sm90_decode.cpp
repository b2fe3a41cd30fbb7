// Attention for a few queries, which is bound by reading the keys and values. A tile's rows are the
// queries of all the heads that share those, so each is read once. Several blocks can divide a
// sequence's keys, and a second kernel then combines their parts.

#include "attention/row_scheduler.hpp"
#include "attention/widening.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

Kernel sm90_decode_kernel(const AttentionConfig& config) {
  const int tile_keys = config.tile_keys;
  const int widening_warps = config.cache_dtype ? WidenedStream::widening_warps : 0;
  const DType operands = config.cache_dtype ? f16 : config.dtype;
  const bool is_paired = config.cache_dtype && config.decodes_in_pairs();
  // As many bytes in flight as of a 16-bit cache.
  const int stages = stream_stages * (config.cache_dtype ? 2 : 1);

  return trace(
      "attention_decode",
      {.threads = config.cache_dtype ? 3 * warpgroup_threads : warpgroup_threads + 2 * warp_threads,
       .min_blocks_per_sm = is_paired ? 2 : 1,
       .allow_advisories = true},
      [&](Arguments& args) {
        const AttentionArguments arguments(config, args);
        const RowScheduler schedule(config, arguments, args, 5 + widening_warps);
        const RowOutput output(config, arguments, args);
        KeyStream key_stream = arguments.key_stream(4, stages);
        KeyStream value_stream = arguments.value_stream(4, stages);
        WidenedStream keys("wide k", key_stream, config, config.head_dim);
        WidenedStream values("wide v", value_stream, config, config.value_dim);

        const auto load_keys = [&] {
          grid::wait_for_previous();
          grid::allow_next();
          schedule.lead([&](const RowTile& work) { work.fetch_into(key_stream); });
        };
        const auto load_values = [&] {
          grid::wait_for_previous();
          grid::allow_next();
          schedule.follow([&](const RowTile& work) { work.fetch_into(value_stream); });
        };
        const auto widen_all = [&] {
          grid::wait_for_previous();
          schedule.follow([&](const RowTile& work) {
            for ([[maybe_unused]] const Value tile : range(work.first_tile, work.past_tile)) {
              keys.widen_next();
              values.widen_next();
            }
          });
        };

        const auto attend = [&](const RowTile& work) {
          const profile::Span span("tile");
          const TileLayout layout = warpgroup::mma_layout({decoding_queries, tile_keys});
          const QueryRows rows = work.rows(layout);
          const Tile queries =
              load_rows(in_vectors(work.line_in(arguments.q)),
                        warpgroup::mma_a_layout({decoding_queries, config.head_dim}, config.dtype));
          const CacheScales scales = arguments.cache_scales(work.key_head);
          std::optional<HalfRows> half_rows;
          if (queries.dtype() != operands) half_rows.emplace(queries);

          OnlineSoftmax softmax = arguments.softmax_of(layout);
          Accumulator accumulator({decoding_queries, config.value_dim});
          for (const Value tile : range(work.first_tile, work.past_tile)) {
            Accumulator scores(layout.shape());
            warpgroup::mma(scores, half_rows ? half_rows->values : queries, keys.wait(),
                           {.accumulate = false});
            const Tile raw = scores.wait();
            keys.release();
            const Tile products =
                half_rows ? raw * scales.on_products(half_rows->factors) : scales.on_products(raw);
            const OnlineSoftmax::Step next =
                softmax.add(arguments.scores(products, rows, tile * tile_keys));
            when(next.rescales, [&] { accumulator *= next.rescale; });
            warpgroup::mma(accumulator, next.weights.to(operands), values.wait().transposed());
            accumulator.wait();
            values.release();
          }

          output.write(work, scales.on_sums(accumulator), softmax.finish());
        };

        const auto attend_all = [&] {
          grid::wait_for_previous();
          schedule.follow(attend);
        };
        if (!config.cache_dtype) {
          return block::specialize({{.warps = 4, .body = attend_all, .name = "attender"},
                                    {.warps = 1, .body = load_keys, .name = "key loader"},
                                    {.warps = 1, .body = load_values, .name = "value loader"}});
        }
        const auto load_both = [&] {
          when(role::warp_index() == 0, load_keys);
          when(role::warp_index() == 1, load_values);
        };
        block::specialize(
            {{.warps = 4,
              .registers = is_paired ? 152 : 256,
              .body = attend_all,
              .name = "attender"},
             {.warps = widening_warps,
              .registers = is_paired ? 48 : 152,
              .body = widen_all,
              .name = "widener"},
             {.warps = 4, .registers = is_paired ? 40 : 96, .body = load_both, .name = "loader"}});
      });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
