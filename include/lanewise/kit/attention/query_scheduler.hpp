#pragma once

#include <lanewise/dsl/control.hpp>
#include <lanewise/kit/attention/sequences.hpp>
#include <lanewise/kit/search.hpp>

#include <cstdint>

namespace lanewise::inline LANEWISE_ABI {

struct QueryTile {
  Sequence sequence;
  Value head;
  /// Within the sequence. In a packed batch it can be past the end.
  Value first_query;
  /// Whether to walk the keys from last to first. A long tile that walks forwards, and then its
  /// short partner backwards, is on the same keys as all its neighbours at every moment.
  Value backwards;
};

/// Deals tiles of queries to the blocks of a persistent grid, with no counter in memory.
/// Neighbouring blocks take tiles of one head, so its keys and values are shared in the L2 cache.
class QueryScheduler {
 public:
  /// If the i32 `paired` is 1, a late tile and an early one are dealt together, so that under a
  /// causal mask all shares take equal time. Each block must get at least one tile.
  QueryScheduler(const Sequences& sequences, std::int64_t tile_queries, const Operand& paired)
      : sequences_(sequences), tile_queries_(tile_queries), paired_(paired.value(i32)) {}

  /// How many tiles this block has.
  [[nodiscard]] Value count() const {
    const GlobalTensor& q = sequences_.q;
    const Value tiles = sequences_.query_offsets ? first_slot(q.extent(2), sequences_.count())
                                                 : q.extent(0) * slots_of(q.extent(2));
    const Value total = tiles * q.extent(1);
    const Value per_round = grid::blocks() << paired_;
    const Value rounds = detail::index_div(total, per_round);
    const Value left = total - rounds * per_round - (block::index() << paired_);
    return (rounds << paired_) + min(max(left, 0), 1 + paired_);
  }

  /// For whole warps.
  QueryTile operator[](const Value& i) const {
    const Value order =
        (((i >> paired_) * grid::blocks() + block::index()) << paired_) + (i & paired_);
    const Value heads = sequences_.q.extent(1);
    if (!sequences_.query_offsets) {
      const Value slots = slots_of(sequences_.q.extent(2));
      const Value index = detail::index_div(order, slots * heads);
      return within(sequences_[index], order - index * slots * heads, slots);
    }
    const Sequence sequence = sequences_[sequence_at(detail::index_div(order, heads))];
    const SequenceRows& rows = sequence.queries;
    const Value first = first_slot(rows.first, sequence.index);
    const Value slots = first_slot(rows.first + rows.count, sequence.index + 1) - first;
    // Slots before the first sequence or after the last fall on an empty tile.
    const Value place = order - first * heads;
    const Value exists = (place >= 0) & (place < slots * heads);
    const QueryTile tile = within(sequence, where(exists, place, 0), slots);
    return {sequence, tile.head, where(exists, tile.first_query, rows.count), tile.backwards};
  }

 private:
  [[nodiscard]] Value slots_of(const Value& queries) const {
    return detail::index_div(queries + (tile_queries_ - 1), tile_queries_);
  }

  /// Packed sequences get slots by a formula, so that no sum over them is needed. At most one slot
  /// of each is empty.
  [[nodiscard]] Value first_slot(const Value& offset, const Value& index) const {
    return detail::index_div(offset, tile_queries_) + index;
  }

  [[nodiscard]] Value sequence_at(const Value& slot) const {
    return kit::last_passing(sequences_.count(), [&](const Value& index, const Value& tried) {
      return first_slot(max(load((*sequences_.query_offsets)(index), tried), 0), index) <= slot;
    });
  }

  [[nodiscard]] QueryTile within(const Sequence& sequence, const Value& order,
                                 const Value& slots) const {
    const Value head = detail::index_div(order, slots);
    const Value place = order - head * slots;
    const Value is_short = (place & paired_) != 0;
    const Value rank = place >> paired_;
    return {sequence, head, where(is_short, rank, slots - 1 - rank) * tile_queries_, is_short};
  }

  Sequences sequences_;
  std::int64_t tile_queries_;
  Value paired_;
};

}  // namespace lanewise::inline LANEWISE_ABI
