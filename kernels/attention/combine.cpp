// Where several blocks divided a sequence's keys, this weighs their parts and adds them.

#include "attention/arguments.hpp"

#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

Kernel combine_kernel(const CombineConfig& config) {
  const std::int64_t parts_at_once = config.value_dim > widest_accumulator ? 16 : 32;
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
        const Sinks sinks(config.sinks, args);
        grid::wait_for_previous();
        grid::allow_next();
        Value is_used = constant(boolean, true);
        if (config.has_query_offsets) {
          const GlobalTensor offsets = args.tensor("query_offsets", i32, 1);
          is_used = (query >= load(offsets(0))) & (query < load(offsets(offsets.extent(0) - 1)));
        }

        when(is_used, [&] {
          const TileLayout each = TileLayout::coalesced({most_key_splits}, most_key_splits);
          const Tile row_max = reduce(load(totals.select(1, 0), each, -infinity), 0, combine::max);
          const auto shares = [&](const Value& first, const TileLayout& layout) {
            const auto read = [&](int which, float fill) {
              return load(totals.window(layout.shape(), {first, which}), layout, fill);
            };
            const Tile maxima = read(0, -infinity);
            const Tile sums = read(1, 0);
            return where(
                maxima == -infinity, sums,
                sums * fast::exp2((maxima - row_max.values()[0]) * (scale * std::numbers::log2e)));
          };
          const TileLayout layout =
              TileLayout::coalesced({parts_at_once, config.value_dim}, most_key_splits, 4);
          TileVar weighted(Tile::full(layout, f32, 0));
          TileVar total(Tile::full(layout.reduced(1), f32, 0));
          for (const Value first : range(0, parts.extent(0), parts_at_once)) {
            const Tile part = load(parts.window(layout.shape(), {first, 0}), layout);
            const Tile share = shares(first, layout.reduced(1));
            weighted = fma(part, share, weighted);
            total += share;
          }
          const Tile sum = reduce(total, 0, combine::sum);
          const Tile of_keys = log_sum_exp(row_max, Tile(row_max.layout(), sum.values()), scale);
          const Tile heads = Tile::full(row_max.layout(), i32, head);
          const Tile mean = reduce(weighted, 0, combine::sum) * where(sum == 0, 0, fast::rcp(sum));
          const Tile result = sinks ? mean * sinks.keys_share(of_keys, heads).values()[0] : mean;
          store(out[batch][head][query], as_output(result, config.dtype));
          if (lse)
            store((*lse)[batch][head][query], sinks ? sinks.added_to(of_keys, heads) : of_keys);
        });
      });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
