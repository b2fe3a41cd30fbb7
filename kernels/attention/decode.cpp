// Attention for a few queries, which is bound by reading the keys and values. A tile's rows are the
// queries of all the heads that share those, so each is read once. Several blocks can divide a
// sequence's keys, and a second kernel then joins their parts.

#include "attention/problem.hpp"

#include <functional>
#include <optional>

namespace lanewise::kernels {
namespace {

LineOfRow in_vectors(const LineOfRow& line) {
  return [=](const Value& row) { return vectors_from(line(row), 0); };
}

/// Up to 64 rows of one sequence and group of heads, and this block's part of their keys.
struct Work {
  Sequence sequence;
  Value group;
  Value split;
  Value first_row;
  Value first_query;
  Value last_query;
  Loop<> key_tiles;
};

void for_each_work(const Problem& problem, const Value& splits, int tile_keys,
                   const std::function<void(const Work&)>& body) {
  const Value groups = problem.k.extent(1);
  const Value heads = problem.heads_per_group();
  for (const Value item :
       range(block::index(), problem.sequences.count() * splits * groups, grid::blocks())) {
    const Sequence sequence = problem.sequences[item / groups / splits];
    const Value split = item / groups % splits;
    for (const Value first_row : range(0, sequence.queries.count * heads, 64)) {
      const Value first = first_row / heads;
      const Value last = min((first_row + 63) / heads, sequence.queries.count - 1);
      const KeyTiles seen = problem.window.tiles(sequence, first, last, tile_keys);
      const Value each = ceil_div(seen.count, splits);
      body({sequence, item % groups, split, first_row, first, last,
            range(seen.first + split * each, seen.first + min((split + 1) * each, seen.count))});
    }
  }
}

}  // namespace

Kernel decode_kernel(const AttentionConfig& config) {
  const int tile_keys = config.tuning.tile_keys;

  return trace(
      "attention_decode", {.threads = 192, .allow_advisories = true}, [&](Arguments& args) {
        const Problem problem(config, args);
        std::optional<GlobalTensor> parts;
        std::optional<GlobalTensor> part_totals;
        if (config.tuning.splits > 1) {
          parts = args.tensor("parts", f32, 5, {.vector = 4});
          part_totals = args.tensor("totals", f32, 5);
        }
        const Value splits = parts ? parts->extent(0) : constant(i32, 1);
        KeyStream keys = problem.key_stream(4);
        KeyStream values = problem.value_stream(4);

        const auto stream = [&](KeyStream& rows) {
          grid::wait_for_previous();
          grid::allow_next();
          for_each_work(problem, splits, tile_keys, [&](const Work& work) {
            for (const Value tile : work.key_tiles) rows.fetch(work.sequence, work.group, tile);
          });
        };

        const auto attend = [&](const Work& work) {
          const profile::Span span("tile");
          const TileLayout layout = warpgroup::mma_layout({64, tile_keys});
          const Value heads = problem.heads_per_group();
          const auto head_of = [&](const Value& row) {
            return work.group * heads + (work.first_row + row) % heads;
          };
          const auto query_of = [&](const Value& row) { return (work.first_row + row) / heads; };
          const auto line_in = [&](const GlobalTensor& tensor) -> LineOfRow {
            return [&, tensor](const Value& row) {
              const SequenceRows& own = work.sequence.queries;
              return tensor[own.batch][head_of(row)]
                           [where(query_of(row) < own.count, own.first + query_of(row), -1)];
            };
          };
          const Tile row_numbers = Tile::coordinates(layout.reduced(1), 0);
          const QueryRows rows{work.sequence, row_numbers.map(head_of), row_numbers.map(query_of),
                               work.first_query, work.last_query};
          const Tile queries =
              load_rows(in_vectors(line_in(problem.q)), warpgroup::mma_layout({64, config.depth}));

          OnlineSoftmax softmax(layout, problem.softmax_scale());
          Accumulator sums({64, config.depth});
          for (const Value tile : work.key_tiles) {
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

          const OnlineSoftmax::Totals totals = softmax.finish();
          const Tile result = sums * totals.normalizer;
          if (parts) {
            store_rows(in_vectors(line_in((*parts)[work.split])), result);
            store_rows(line_in((*part_totals)[work.split]), totals.peak);
            store_rows(line_in((*part_totals)[work.split].window({1, 1, 1, 1}, {0, 0, 0, 1})),
                       totals.sum);
            return;
          }
          store_rows(in_vectors(line_in(problem.out)), result.to(config.dtype));
          if (problem.lse)
            store_rows(line_in(*problem.lse),
                       log_sum_exp(totals.peak, totals.sum, problem.softmax_scale()));
        };

        const auto attend_all = [&] {
          grid::wait_for_previous();
          for_each_work(problem, splits, tile_keys, attend);
        };
        block::specialize({{.warps = 4, .body = attend_all, .name = "attender"},
                           {.warps = 1, .body = [&] { stream(keys); }, .name = "key loader"},
                           {.warps = 1, .body = [&] { stream(values); }, .name = "value loader"}});
      });
}

Kernel join_kernel(const JoinConfig& config) {
  return trace("attention_join", {.threads = most_key_splits}, [&](Arguments& args) {
    const GlobalTensor all_parts = args.tensor("parts", f32, 5, {.vector = 4});
    const GlobalTensor all_totals = args.tensor("totals", f32, 5);
    const GlobalTensor out = args.tensor("out", config.dtype, 4, {.contiguous_axis = std::nullopt});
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
        return where(peaks == -infinity, sums,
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
      const Tile result = reduce(weighted, 0, combine::sum) * where(sum == 0, 0, fast::rcp(sum));
      store(out[batch][head][query], result.to(config.dtype));
      if (lse)
        store((*lse)[batch][head][query],
              log_sum_exp(peak, Tile(peak.layout(), sum.values()), scale));
    });
  });
}

}  // namespace lanewise::kernels
