// Decoding and prefill in one launch, in the order that `schedule_kernel` chose. A tile's rows are
// the queries of all the heads that share their keys, 64 for each warpgroup. In a step a warpgroup
// starts S = Q K' and the last step's O += P V, and takes the softmax of S while the other has the
// tensor cores. One with no rows leaves them free.

#include "attention/row_scheduler.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

Kernel sm90_mixed_kernel(const AttentionConfig& config) {
  constexpr int warpgroups = mixed_queries / warpgroup::mma_rows;
  constexpr int warps = 4 * warpgroups;
  const KernelOptions options{.threads = warp_threads * (warps + 4), .allow_advisories = true};

  return trace("attention_mixed", options, [&](Arguments& args) {
    const AttentionArguments arguments(config, args);
    const RowScheduler schedule(config, arguments, args, warps + 1);
    const RowOutput output(config, arguments, args);
    const SharedTensor all_queries(
        "q", SharedLayout::swizzled(config.dtype, {warpgroup::mma_rows, config.head_dim})
                 .repeated(warpgroups));
    KeyStream keys = arguments.key_stream(warps);
    KeyStream values = arguments.value_stream(warps);

    const auto produce = [&] {
      grid::wait_for_previous();
      grid::allow_next();
      schedule.fetch(keys, &values);
    };

    const auto attend = [&](const RowTile& work, const Turns& turns) {
      const profile::Span span("tile");
      const SharedTensor queries = all_queries[role::warpgroup_index()];
      warpgroup::sync();
      // The first turn is the barrier after this.
      replace_queries(queries, work.line_in(arguments.q), warpgroup::thread_index(),
                      warpgroup_threads);

      const TileLayout layout = warpgroup::mma_layout({warpgroup::mma_rows, config.tile_keys});
      const QueryRows rows = work.rows(layout);
      OnlineSoftmax softmax = arguments.softmax_of(layout);
      Accumulator accumulator({warpgroup::mma_rows, config.value_dim});
      TileVar probabilities(Tile::full(layout, config.dtype, 0));
      const auto step = [&](const Value& tile, bool has_probabilities) {
        Accumulator scores(layout.shape());
        const SharedTensor key_tile = keys.wait();
        turns.take();
        warpgroup::mma(scores, queries, key_tile, {.accumulate = false});
        if (has_probabilities)
          warpgroup::mma(accumulator, probabilities, values.wait().transposed());
        turns.pass();
        const Tile raw = scores.wait(has_probabilities ? 1 : 0);
        keys.release();
        const OnlineSoftmax::Step next =
            softmax.add(arguments.scores(raw, rows, tile * config.tile_keys));
        if (has_probabilities) {
          accumulator.wait();
          values.release();
          when(next.rescales, [&] { accumulator *= next.rescale; });
        }
        probabilities = next.weights.to(config.dtype);
      };

      step(work.first_tile, false);
      for (const Value tile : range(work.first_tile + 1, work.past_tile)) step(tile, true);
      warpgroup::mma(accumulator, probabilities, values.wait().transposed());
      accumulator.wait();
      values.release();
      output.write(work, accumulator, softmax.finish());
    };
    const auto stand_by = [&](const RowTile& work, const Turns& turns) {
      for ([[maybe_unused]] const Value tile : range(work.first_tile, work.past_tile)) {
        keys.wait();
        turns.take();
        turns.pass();
        keys.release();
        values.wait();
        values.release();
      }
    };
    const auto consume = [&] {
      const Turns turns("tensor cores");
      grid::wait_for_previous();
      schedule.follow([&](const RowTile& work) {
        const RowTile own = work.from_row(warpgroup::mma_rows * role::warpgroup_index());
        when(
            own.first_query <= own.last_query, [&] { attend(own, turns); },
            [&] { stand_by(own, turns); });
      });
    };

    block::specialize({{.warps = 4, .registers = 56, .body = produce, .name = "loader"},
                       {.warps = warps, .registers = 224, .body = consume, .name = "attender"}});
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
