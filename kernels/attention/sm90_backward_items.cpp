#include "attention/sm90_backward_items.hpp"

#include "attention/arguments.hpp"
#include "attention/backward_items.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::attention {
namespace {

enum class Word : std::uint8_t {
  sequence,
  head,
  key_head,
  tile,
  first_tile,
  last_tile,
  first_query,
  queries,
  first_key,
  keys,
};

/// The first and the last streamed tile. Where there is none, one is masked whole.
std::pair<Value, Value> streamed_tiles(const Sm90BackwardConfig& config, const KeyWindow& window,
                                       const Sequence& sequence, const Value& first_row) {
  const std::int64_t rows = config.held_rows();
  if (!config.holds_keys()) {
    const KeyTiles keys = window.tiles(
        sequence, first_row, min(first_row + rows, sequence.queries.count) - 1, config.tile_keys);
    return {keys.first, keys.first + keys.count - 1};
  }
  const auto [begin, end] = queries_seeing(window, sequence, first_row, rows);
  const Value last = max(end - 1, 0) / config.tile_queries;
  return {min(begin / config.tile_queries, last), last};
}

}  // namespace

BackwardBatch::BackwardBatch(const Sm90BackwardConfig& config, Arguments& args)
    : q(args.tensor("q", config.dtype, 4)),
      k(args.tensor("k", config.dtype, 4)),
      v(args.tensor("v", config.dtype, 4)),
      d_out(args.tensor("d_out", config.dtype, 4)),
      terms(args.tensor("terms", f32, 3)),
      scale(args.scalar("scale", f32)),
      tiles(args.scalar("tiles", i32)),
      window{number_if(config.limits_left, args, "window_left"),
             number_if(config.limits_right, args, "window_right"), config.top_left},
      sequences{q, k, table_if(config.has_query_offsets, args, "query_offsets"),
                table_if(config.has_key_offsets, args, "key_offsets"),
                key_lengths_if(config.has_key_lengths, args)},
      items(args.tensor("items", i32, 2, {.vector = 4})),
      streamed_heads(args.scalar("streamed_heads", i32)),
      counters(args.tensor("counters", i32, 1)) {}

BackwardItem BackwardItem::read(const BackwardBatch& batch, const Value& index) {
  // The rows are dense, and their stride would take two registers.
  // After a shuffle here, ptxas would no longer keep the main loop's state in uniform registers.
  const auto at = [&](Word which) {
    return load(batch.items(0, index.to(i64) * item_words + static_cast<int>(which)));
  };
  const Sequences& all = batch.sequences;
  const Value own = at(Word::sequence);
  const Value zero = constant(i32, 0);
  const SequenceRows queries = all.query_offsets
                                   ? SequenceRows{zero, at(Word::first_query), at(Word::queries)}
                                   : SequenceRows{own, zero, all.q.extent(2)};
  const SequenceRows keys{
      all.key_offsets ? zero : own, all.key_offsets ? at(Word::first_key) : zero,
      all.has_ragged_keys() || all.query_offsets ? at(Word::keys) : all.k.extent(2)};
  return {index,          {own, queries, keys}, at(Word::head),     at(Word::key_head),
          at(Word::tile), at(Word::first_tile), at(Word::last_tile)};
}

Kernel sm90_backward_items_kernel(const Sm90BackwardConfig& config) {
  constexpr int threads = item_threads;
  return trace("attention_backward_items", {.threads = threads}, [&](Arguments& args) {
    const BackwardBatch batch(config, args);
    const Value heads = args.scalar("heads", i32);
    const Value together = args.scalar("together", i32);
    const Value last_run = args.scalar("last_run", i32);
    const bool holds_keys = config.holds_keys();
    const Value count = batch.items.extent(0);
    const Value own_start = block::index() * threads;
    const Value step = grid::blocks() * threads;
    grid::wait_for_previous();
    grid::allow_next();
    for (const Value i :
         range(first_turn + own_start + thread::index(), batch.counters.extent(0), step))
      store(batch.counters(i), constant(i32, 0));

    Var listed(0);
    for (const Value start : range(own_start, count, step)) {
      const Value index = min(start + thread::index(), count - 1);
      const Value& tiles = batch.tiles;
      const Value first = min(index / (together * tiles) * together, last_run);
      const Value run = where(first == last_run, count / tiles - first, together);
      const Value line = first + (index - first * tiles) % run;
      const Value order = (index - first * tiles) / run;
      const Value tile = holds_keys ? order : tiles - 1 - order;
      const auto& offsets =
          holds_keys ? batch.sequences.key_offsets : batch.sequences.query_offsets;
      const PackedTile own = offsets
                                 ? packed_tile(*offsets, (holds_keys ? batch.k : batch.q).extent(2),
                                               config.held_rows(), tile)
                                 : PackedTile{line / heads, tile};
      const Sequence sequence = batch.sequences.of_thread(own.sequence);
      const auto [first_tile, last_tile] =
          streamed_tiles(config, batch.window, sequence, own.tile * config.held_rows());
      const Value key_head = line % heads / (heads / batch.k.extent(1));
      const Value seen_keys = where(sequence.queries.count > 0, sequence.keys.count, 0);
      Value is_listed = start + thread::index() < count;
      Value place = index;
      if (offsets) {
        is_listed &=
            own.tile * config.held_rows() < (holds_keys ? seen_keys : sequence.queries.count);
        const Tile ones(TileLayout::coalesced({threads}, threads), {is_listed.to(i32)});
        place = listed + scan(ones, 0, combine::sum).values()[0] - 1;
        listed += reduce(ones, 0, combine::sum).values()[0];
      }
      const Value zero = constant(i32, 0);
      const Tile words(TileLayout::coalesced({item_words}, 1, 4),
                       {own.sequence, line % heads, key_head, own.tile, first_tile, last_tile,
                        sequence.queries.first, sequence.queries.count, sequence.keys.first,
                        seen_keys, zero, zero});
      store(batch.items[where(is_listed, place, -1)].window({item_words}, {0}), words);
    }
    when(own_start + thread::index() == 0, [&] {
      store(batch.counters(claimed_counter), constant(i32, 0));
      store(batch.counters(listed_counter), listed);
    });
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
