// Flash attention, forward. Each warpgroup owns 64 queries. In a step it starts their product with
// one tile of keys, and the last step's weights times their values; it then takes the softmax while
// the tensor cores finish those and serve the other warpgroups.
//
// The steps run on from one tile of queries to the next, so a tile's last product and its epilogue
// belong to the next one's first step. A block's very first step multiplies no real weights, and it
// ends with one extra step whose scores are dropped.

#include "attention/prefill_io.hpp"
#include "attention/results.hpp"

namespace lanewise::kernels {

Kernel prefill_kernel(const AttentionConfig& config) {
  const AttentionTuning tuning = config.tuning;
  const PrefillPlan plan(config);
  const int warps = 4 * plan.groups;

  return trace(
      "attention", {.threads = 32 * (warps + 4), .allow_advisories = true}, [&](Arguments& args) {
        const Problem problem(config, args);
        const QueryScheduler schedule(problem.sequences, tuning.tile_queries,
                                      args.scalar("paired", i32));
        const Value tiles = schedule.count();

        KeyStream keys = problem.key_stream(warps);
        KeyStream values = problem.value_stream(warps);
        Queries queries(plan, problem.q, config.depth);

        // Tiles -1 and `tiles` stand for the extra steps, which repeat a neighbour's loads.
        const auto work_at = [&](const Value& i) {
          const Value real = min(max(i, 0), tiles - 1);
          return problem.work_of(schedule[real], i != real);
        };

        const auto stream = [&](KeyStream& rows, int first) {
          for (const Value i : range(first, tiles + first + 1)) {
            const QueryWork work = work_at(i);
            const Value head = work.tile.head / problem.heads_per_group();
            for (const Value step : range(work.steps))
              rows.fetch(work.tile.sequence, head, work.key_tile(step));
          }
        };
        const auto fetch = [&] {
          grid::wait_for_previous();
          grid::allow_next();
          when(role::warp_index() == 0, [&] { stream(keys, 0); });
          when(role::warp_index() == 1, [&] { stream(values, -1); });
          when(role::warp_index() == 2, [&] {
            for (const Value i : range(tiles + 1)) queries.fetch(work_at(i).tile);
          });
        };

        const auto attend = [&] {
          const TileLayout layout = warpgroup::mma_layout({64, tuning.tile_keys});
          const Turns turns("tensor cores");
          Results results(problem, plan.writer);
          OnlineSoftmax softmax(layout, problem.softmax_scale());
          Accumulator sums({64, config.depth});
          TileVar weights(Tile::full(layout, config.dtype, 0));
          Var has_sums(false);
          queries.start();
          grid::wait_for_previous();

          const auto start_products = [&](const SharedTensor& own_queries) {
            Accumulator products(layout.shape());
            const SharedTensor key_tile = keys.wait();
            turns.take();
            warpgroup::mma(products, own_queries, key_tile, {.accumulate = false});
            warpgroup::mma(sums, weights, values.wait().transposed(), {.accumulate = has_sums});
            turns.pass();
            return products;
          };

          for (const Value i : range(tiles + 1)) {
            const profile::Span span("tile");
            const SharedTensor own_queries = queries.wait();
            Accumulator first_products = start_products(own_queries);
            const QueryWork work = work_at(i);
            const Value first_query = work.tile.first_query + 64 * role::warpgroup_index();
            const QueryRows rows = rows_of(work.tile, layout, first_query);
            const auto finish_step =
                [&](Accumulator& products, const Value& step,
                    const std::function<void(const OnlineSoftmax::Step&)>& use_sums) {
                  const Tile raw = products.wait(1);
                  keys.release();
                  queries.release_if(step == work.steps - 1);
                  const OnlineSoftmax::Step next = softmax.add(
                      problem.scores(raw, rows, work.key_tile(step) * tuning.tile_keys));
                  sums.wait();
                  values.release();
                  weights = next.weights.to(config.dtype);
                  use_sums(next);
                };

            const OnlineSoftmax::Totals totals = softmax.finish();
            finish_step(first_products, constant(i32, 0),
                        [&](const auto&) { results.write(sums, totals); });
            results.aim_at(work.tile, first_query);
            has_sums = false;
            for (const Value step : range(1, work.steps)) {
              Accumulator products = start_products(own_queries);
              finish_step(products, step, [&](const OnlineSoftmax::Step& next) {
                when(next.rescales, [&] { sums *= next.rescale; });
              });
              has_sums = true;
            }
            queries.move_on();
          }
          results.finish();
        };

        block::specialize(
            {{.warps = 4, .registers = warps == 8 ? 40 : 32, .body = fetch, .name = "loader"},
             {.warps = warps,
              .registers = warps == 8 ? 232 : 160,
              .body = attend,
              .name = "attender"}});
      });
}

}  // namespace lanewise::kernels
