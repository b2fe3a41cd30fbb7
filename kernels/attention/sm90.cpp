// Flash attention, forward. Each warpgroup owns 64 queries. In a step it starts S = Q K' for one
// tile of keys, and O += P V for the step before; it then takes the softmax of S, which gives the
// next P, while the tensor cores finish those and serve the other warpgroups.
//
// The steps run on from one tile of queries to the next, so a tile's last product and its epilogue
// belong to the next one's first step. A block's very first step multiplies no real probabilities,
// and it ends with one extra step whose scores are dropped.

#include "attention/output.hpp"
#include "attention/sm90_memory.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

Kernel sm90_kernel(const AttentionConfig& config) {
  const Sm90Memory memory(config);
  const int warps = 4 * memory.groups;

  return trace(
      "attention", {.threads = warp_threads * (warps + 4), .allow_advisories = true},
      [&](Arguments& args) {
        const AttentionArguments arguments(config, args);
        const QueryScheduler schedule(arguments.sequences, config.tile_queries,
                                      args.scalar("paired", i32));
        const Value tiles = schedule.count();

        KeyStream keys = arguments.key_stream(warps);
        KeyStream values = arguments.value_stream(warps);
        Queries queries(memory, arguments.q, config.head_dim);

        // Tiles -1 and `tiles` stand for the extra steps, which repeat a neighbour's loads.
        const auto work_at = [&](const Value& i) {
          const Value real = min(max(i, 0), tiles - 1);
          return arguments.work_of(schedule[real], i != real);
        };

        const auto stream = [&](KeyStream& rows, int first) {
          for (const Value i : range(first, tiles + first + 1)) {
            const QueryWork work = work_at(i);
            const Value head = work.tile.head / arguments.heads_per_group();
            for (const Value step : range(work.steps))
              rows.fetch(work.tile.sequence, head, work.key_tile(step));
          }
        };
        const auto produce = [&] {
          grid::wait_for_previous();
          grid::allow_next();
          when(role::warp_index() == 0, [&] { stream(keys, 0); });
          when(role::warp_index() == 1, [&] { stream(values, -1); });
          when(role::warp_index() == 2, [&] {
            for (const Value i : range(tiles + 1)) queries.fetch(work_at(i).tile);
          });
        };

        const auto consume = [&] {
          const TileLayout layout = warpgroup::mma_layout({warpgroup::mma_rows, config.tile_keys});
          const Turns turns("tensor cores");
          Output output(arguments, memory.writer);
          OnlineSoftmax softmax = arguments.softmax_of(layout);
          Accumulator accumulator({warpgroup::mma_rows, config.value_dim});
          TileVar probabilities(Tile::full(layout, config.dtype, 0));
          Var accumulates(false);
          queries.start();
          grid::wait_for_previous();

          const auto start_products = [&](const SharedTensor& own_queries) {
            Accumulator scores(layout.shape());
            const SharedTensor key_tile = keys.wait();
            turns.take();
            warpgroup::mma(scores, own_queries, key_tile, {.accumulate = false});
            warpgroup::mma(accumulator, probabilities, values.wait().transposed(),
                           {.accumulate = accumulates});
            turns.pass();
            return scores;
          };

          for (const Value i : range(tiles + 1)) {
            const profile::Span span("tile");
            const SharedTensor own_queries = queries.wait();
            Accumulator first_scores = start_products(own_queries);
            const QueryWork work = work_at(i);
            const Value first_query =
                work.tile.first_query + warpgroup::mma_rows * role::warpgroup_index();
            const QueryRows rows = rows_of(work.tile, layout, first_query);
            const auto finish_step =
                [&](Accumulator& scores, const Value& step,
                    const std::function<void(const OnlineSoftmax::Step&)>& use_accumulator) {
                  const Tile raw = scores.wait(1);
                  keys.release();
                  queries.release_if(step == work.steps - 1);
                  const OnlineSoftmax::Step next = softmax.add(
                      arguments.scores(raw, rows, work.key_tile(step) * config.tile_keys));
                  accumulator.wait();
                  values.release();
                  probabilities = next.weights.to(config.dtype);
                  use_accumulator(next);
                };

            const OnlineSoftmax::Totals totals = softmax.finish();
            finish_step(first_scores, constant(i32, 0),
                        [&](const auto&) { output.write(accumulator, totals); });
            output.aim_at(work.tile, first_query);
            accumulates = false;
            for (const Value step : range(1, work.steps)) {
              Accumulator scores = start_products(own_queries);
              finish_step(scores, step, [&](const OnlineSoftmax::Step& next) {
                when(next.rescales, [&] { accumulator *= next.rescale; });
              });
              accumulates = true;
            }
            queries.move_on();
          }
          output.finish();
        };

        block::specialize({{.warps = 4,
                            .registers = memory.producer_registers,
                            .body = produce,
                            .name = "loader"},
                           {.warps = warps,
                            .registers = memory.consumer_registers,
                            .body = consume,
                            .name = "attender"}});
      });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
