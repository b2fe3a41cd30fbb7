// Attention for a few queries, which is bound by reading the keys and values. A tile's rows are the
// queries of all the heads that share those, so each is read once. Several blocks can divide a
// sequence's keys, and a second kernel then combines their parts.

#include "attention/row_scheduler.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

Kernel sm90_decode_kernel(const AttentionConfig& config) {
  const int tile_keys = config.tile_keys;

  return trace(
      "attention_decode",
      {.threads = warpgroup_threads + 2 * warp_threads, .allow_advisories = true},
      [&](Arguments& args) {
        const AttentionArguments arguments(config, args);
        const RowScheduler schedule(config, arguments, args, 5);
        const RowOutput output(config, arguments, args);
        KeyStream keys = arguments.key_stream(4);
        KeyStream values = arguments.value_stream(4);

        const auto load_keys = [&] {
          grid::wait_for_previous();
          grid::allow_next();
          schedule.lead([&](const RowTile& work) { work.fetch_into(keys); });
        };
        const auto load_values = [&] {
          grid::wait_for_previous();
          grid::allow_next();
          schedule.follow([&](const RowTile& work) { work.fetch_into(values); });
        };

        const auto attend = [&](const RowTile& work) {
          const profile::Span span("tile");
          const TileLayout layout = warpgroup::mma_layout({decoding_queries, tile_keys});
          const QueryRows rows = work.rows(layout);
          const Tile queries =
              load_rows(in_vectors(work.line_in(arguments.q)),
                        warpgroup::mma_a_layout({decoding_queries, config.head_dim}, config.dtype));

          OnlineSoftmax softmax = arguments.softmax_of(layout);
          Accumulator accumulator({decoding_queries, config.value_dim});
          for (const Value tile : range(work.first_tile, work.past_tile)) {
            Accumulator scores(layout.shape());
            warpgroup::mma(scores, queries, keys.wait(), {.accumulate = false});
            const Tile raw = scores.wait();
            keys.release();
            const OnlineSoftmax::Step next =
                softmax.add(arguments.scores(raw, rows, tile * tile_keys));
            when(next.rescales, [&] { accumulator *= next.rescale; });
            warpgroup::mma(accumulator, next.weights.to(config.dtype), values.wait().transposed());
            accumulator.wait();
            values.release();
          }

          output.write(work, accumulator, softmax.finish());
        };

        const auto attend_all = [&] {
          grid::wait_for_previous();
          schedule.follow(attend);
        };
        block::specialize({{.warps = 4, .body = attend_all, .name = "attender"},
                           {.warps = 1, .body = load_keys, .name = "key loader"},
                           {.warps = 1, .body = load_values, .name = "value loader"}});
      });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
