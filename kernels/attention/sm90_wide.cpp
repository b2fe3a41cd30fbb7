// Decoding with heads wider than 256, as in multi-head latent attention (MLA). The queries wait in
// shared memory, and two warpgroups each have half the output's columns. Where V is the first
// columns of K, one load serves both products.

#include "attention/row_scheduler.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {
namespace {

int stages_of(const AttentionConfig& config) {
  const std::int64_t room =
      max_shared_bytes(Target::sm_90a) - overhead_bytes -
      bytes_of(config.dtype, std::int64_t{decoding_queries} * config.head_dim);
  const std::int64_t width = config.head_dim + (config.values_in_keys ? 0 : config.value_dim);
  return static_cast<int>(
      std::clamp<std::int64_t>(room / bytes_of(config.dtype, config.tile_keys * width), 1, 4));
}

}  // namespace

Kernel sm90_wide_kernel(const AttentionConfig& config) {
  const int tile_keys = config.tile_keys;
  const int warps = 4 * config.column_parts();
  const int columns = config.value_dim / config.column_parts();
  const int depth = std::gcd(config.head_dim, panel_columns);
  const KernelOptions options{.threads = warp_threads * (warps + 4), .allow_advisories = true};

  return trace("attention_decode", options, [&](Arguments& args) {
    const AttentionArguments arguments(config, args);
    const RowScheduler schedule(config, arguments, args, warps + (config.values_in_keys ? 0 : 1));
    const RowOutput output(config, arguments, args);
    const SharedTensor queries(
        "q", SharedLayout::swizzled(config.dtype, {decoding_queries, config.head_dim}));
    KeyStream keys = arguments.key_stream(warps, stages_of(config));
    std::optional<KeyStream> values;
    if (!config.values_in_keys) values.emplace(arguments.value_stream(warps, stages_of(config)));

    const auto produce = [&] {
      grid::wait_for_previous();
      grid::allow_next();
      schedule.fetch(keys, values ? &*values : nullptr);
    };

    const auto attend = [&](const RowTile& work) {
      const profile::Span span("tile");
      const TileLayout layout = warpgroup::mma_layout({decoding_queries, tile_keys});
      const QueryRows rows = work.rows(layout);
      const Value part = role::warpgroup_index();
      role::sync();
      replace_queries(queries, work.line_in(arguments.q), role::thread_index(), role::threads());
      role::sync();

      OnlineSoftmax softmax = arguments.softmax_of(layout);
      Accumulator accumulator({decoding_queries, columns});
      for (const Value tile : range(work.first_tile, work.past_tile)) {
        Accumulator scores(layout.shape());
        const SharedTensor key_tile = keys.wait();
        // Unrolled, the descriptors would not fit in the uniform registers.
        for (const Value panel : range(config.head_dim / depth)) {
          warpgroup::mma(scores, queries.tile({decoding_queries, depth}, {0, panel}),
                         key_tile.tile({tile_keys, depth}, {0, panel}));
        }
        const Tile raw = scores.wait();
        if (values) keys.release();
        const OnlineSoftmax::Step next = softmax.add(arguments.scores(raw, rows, tile * tile_keys));
        when(next.rescales, [&] { accumulator *= next.rescale; });
        const SharedTensor value_tile =
            values ? values->wait() : key_tile.leading({tile_keys, config.value_dim});
        warpgroup::mma(accumulator, next.weights.to(config.dtype),
                       value_tile.tile({tile_keys, columns}, {0, part}).transposed());
        accumulator.wait();
        (values ? *values : keys).release();
      }
      output.write(work, accumulator, softmax.finish(), part * columns);
    };
    const auto attend_all = [&] {
      grid::wait_for_previous();
      schedule.follow(attend);
    };

    // One warpgroup of attenders has all the registers that a thread can use.
    const bool shares_registers = config.column_parts() > 1;
    block::specialize(
        {{.warps = 4, .registers = shares_registers ? 56 : 0, .body = produce, .name = "loader"},
         {.warps = warps,
          .registers = shares_registers ? 224 : 0,
          .body = attend_all,
          .name = "attender"}});
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
