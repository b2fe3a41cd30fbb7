// Balances a call from its tables, in one block. It picks a length of item, splits the keys of the
// sequences whose tiles are longer than that, and lists the sequences with the longest items first.

#include "attention/schedule.hpp"

#include "attention/arguments.hpp"

#include <array>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {
namespace {

/// Each warp tries cutting the work into one of these many items for each block. The first splits
/// nothing.
constexpr std::array<float, 8> rounds_to_try{0, 0.5, 1, 2, 3, 4, 6, most_schedule_rounds};
constexpr int schedule_threads = warp_threads * static_cast<int>(rounds_to_try.size());

// Times are in keys: what a block takes over one key and its value.
/// To claim an item, and load and store its rows.
constexpr float item_time = 320;
/// A part is f32, and is written and then read.
constexpr float part_time = 2;
/// To join rows at all, and for each split of a row.
constexpr float joining_time = 128;
constexpr float split_time = 4;
/// The times are rough, and the last item to start makes the error good.
constexpr float tail_share = 0.1F;
/// Items this near the intended length are taken to run in whole rounds.
constexpr float long_share = 0.6F;

Value roughly_over(const Value& a, const Value& b) { return a * fast::rcp(b); }

/// One sequence, in one thread.
struct Demand {
  /// Of all the heads.
  Value rows;
  Value tiles;
  /// Of a tile: the most steps, and the mean as an f32.
  Value most_steps;
  Value mean_steps;
  /// Where they may not depend on the other sequences.
  std::optional<Value> own_splits;

  /// `rate` is the splits for each step. Rounding down keeps the items within their rounds.
  [[nodiscard]] Value splits(const Value& rate) const {
    if (own_splits) return *own_splits;
    constexpr float rounding = 0.01F;
    const Value wanted = fma(most_steps.to(f32), rate, rounding).to(i32);
    return max(min(wanted, min(most_steps, most_key_splits)), 1);
  }
};

/// What some entries have between them.
struct Tally {
  Var entries{0};
  Var items{0};
  Var joined_rows{0};
  Var parts{0};
};

class Scheduler {
 public:
  Scheduler(const AttentionConfig& config, Arguments& args)
      : config_(config),
        arguments_(config, args),
        schedule_(args),
        blocks_(args.scalar("blocks", i32).to(f32)),
        most_parts_(args.scalar("most_parts", i32).to(f32)) {}

  void run() const {
    grid::wait_for_previous();
    grid::allow_next();
    Var own_steps(0.0F);
    Var own_longest(0);
    for (const Value index : range(thread::index(), count(), schedule_threads)) {
      const Demand demand = demand_of(index);
      own_steps += demand.tiles.to(f32) * demand.mean_steps;
      own_longest = max(own_longest, demand.most_steps);
    }
    const Value steps = max(block::reduce(own_steps, combine::sum), 1);
    const Value longest = block::reduce(own_longest, combine::max).to(f32);
    const Value rate = config_.splits_keys && !config_.batch_invariant ? best_rate(steps, longest)
                                                                       : constant(f32, 0);
    list(rate, least_long(rate, longest));
  }

 private:
  [[nodiscard]] Value count() const { return arguments_.sequences.count(); }

  /// Past the last sequence there is none.
  [[nodiscard]] Demand demand_of(const Value& index) const {
    const Sequence sequence = arguments_.sequences.of_thread(min(index, count() - 1));
    const Value queries = where(index < count(), sequence.queries.count, 0);
    const Value heads = arguments_.heads_per_group();
    const Value reach = (config_.tile_rows() - 1) / heads;
    const auto steps_from = [&](const Value& first) {
      const Value last = min(first + reach, queries - 1);
      const KeyTiles seen = arguments_.window.tiles(sequence, first, last, config_.tile_keys);
      return where(queries > 0, seen.count, 0);
    };
    const Value early = steps_from(constant(i32, 0));
    const Value late = steps_from(max(queries - 1 - reach, 0));
    return {.rows = queries * arguments_.q.extent(1),
            .tiles = ceil_div(queries * heads, config_.tile_rows()) * arguments_.k.extent(1),
            .most_steps = max(early, late),
            .mean_steps = (early + late).to(f32) * 0.5,
            .own_splits = invariant_splits(sequence, queries * heads)};
  }

  [[nodiscard]] std::optional<Value> invariant_splits(const Sequence& sequence,
                                                      const Value& rows) const {
    if (!config_.batch_invariant || !config_.splits_keys) return std::nullopt;
    const auto [first, past] = arguments_.window.seen(sequence);
    const Value most = min(most_invariant_parts / max(rows, 1), most_invariant_splits);
    return max(min((past - first) / invariant_split_keys, most), 1);
  }

  /// In steps.
  static Value least_long(const Value& rate, const Value& longest) {
    return min(longest, fast::rcp(rate)) * long_share;
  }

  /// Of the whole call, by one warp; infinite if the parts do not fit.
  [[nodiscard]] Value time_with(const Value& rate, const Value& longest) const {
    Var total(0.0F);
    Var long_total(0.0F);
    Var long_items(0.0F);
    Var slowest(0.0F);
    Var parts(0.0F);
    Var most_splits(1.0F);
    for (const Value index : range(thread::lane(), count(), warp_threads)) {
      const Demand demand = demand_of(index);
      const Value splits = demand.splits(rate).to(f32);
      const Value items = demand.tiles.to(f32) * splits;
      const Value own_parts = where(splits > 1, demand.rows.to(f32) * splits, 0);
      const Value extra = item_time + part_time * roughly_over(own_parts, max(items, 1));
      const Value steps = roughly_over(demand.mean_steps, splits);
      const Value time = items * fma(steps, config_.tile_keys, extra);
      const Value is_long = steps >= least_long(rate, longest);
      total += time;
      long_total += where(is_long, time, 0);
      long_items += where(is_long, items, 0);
      slowest = max(slowest,
                    fma(roughly_over(demand.most_steps.to(f32), splits), config_.tile_keys, extra));
      parts += own_parts;
      most_splits = max(most_splits, splits);
    }
    const auto sum = [](const Value& own) { return warp::reduce(own, combine::sum); };
    const Value items = sum(long_items);
    const Value rounds = floor(roughly_over(items + (blocks_ - 0.5), blocks_));
    const Value item = warp::reduce(slowest, combine::max);
    const Value splits = warp::reduce(most_splits, combine::max);
    const Value busiest = max(max(roughly_over(sum(total), blocks_), item),
                              rounds * roughly_over(sum(long_total), max(items, 1)));
    const Value joining = where(splits > 1, fma(splits, split_time, joining_time), 0);
    return where(sum(parts) <= most_parts_, fma(item, tail_share, busiest + joining), infinity);
  }

  [[nodiscard]] Value best_rate(const Value& steps, const Value& longest) const {
    Value rounds = constant(f32, 0);
    for (std::size_t i = 1; i < rounds_to_try.size(); ++i)
      rounds = where(warp::index() == i, rounds_to_try.at(i), rounds);
    const Value rate = roughly_over(rounds * blocks_, steps);
    const Value time = time_with(rate, longest);
    const Value least = block::reduce(time, combine::min);
    return block::reduce(where(time == least, rate, infinity), combine::min);
  }

  /// Sequences are sorted a block's worth at a time, each thread counting what goes before its own.
  /// If that is not all of them, a first pass takes those with long items.
  void list(const Value& rate, const Value& least_long) const {
    const SharedTensor notes("sequences", i32, {schedule_threads, 4});
    const TileLayout note = TileLayout::coalesced({4}, 1, 4);
    const Value passes = where(count() > schedule_threads, 2, constant(i32, 1));
    Tally all;
    for (const Value pass : range(passes)) {
      for (const Value first : range(0, count(), schedule_threads)) {
        const Value index = first + thread::index();
        const Demand demand = demand_of(index);
        const Value splits = demand.splits(rate);
        const Value steps = ceil_div(demand.most_steps, splits);
        const Value is_late = (passes > 1) & (steps.to(f32) < least_long);
        const Value is_listed = (index < count()) & (is_late == (pass == 1));
        const Value joined_rows = where(splits > 1, demand.rows, 0);
        const auto if_listed = [&](const Value& number) { return where(is_listed, number, 0); };
        store(notes[thread::index()],
              Tile(note, {if_listed(steps + 1), if_listed(demand.tiles * splits),
                          if_listed(joined_rows), if_listed(joined_rows * splits)}));
        block::sync();
        Tally before{Var(all.entries.get()), Var(all.items.get()), Var(all.joined_rows.get()),
                     Var(all.parts.get())};
        for (const Value other : range(min(count() - first, schedule_threads))) {
          const Tile theirs = load(notes[other], note);
          const Value rank = theirs.values()[0];
          add_if(rank > steps + (other >= thread::index()).to(i32), theirs, before);
          add_if(rank > 0, theirs, all);
        }
        when(is_listed, [&] {
          schedule_.write(before.entries,
                          {index, splits, before.items, before.joined_rows, before.parts});
        });
        block::sync();
      }
    }
    when(thread::index() == 0, [&] { schedule_.write_counts(all.items, all.joined_rows); });
  }

  static void add_if(const Value& condition, const Tile& note, Tally& tally) {
    tally.entries += condition.to(i32);
    tally.items += where(condition, note.values()[1], 0);
    tally.joined_rows += where(condition, note.values()[2], 0);
    tally.parts += where(condition, note.values()[3], 0);
  }

  const AttentionConfig& config_;
  AttentionArguments arguments_;
  Schedule schedule_;
  Value blocks_;
  Value most_parts_;
};

}  // namespace

Kernel schedule_kernel(const AttentionConfig& config) {
  return trace("attention_schedule", {.target = config.target, .threads = schedule_threads},
               [&](Arguments& args) { Scheduler(config, args).run(); });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
