#pragma once

// How the backward kernels divide their work. An item is one head's tile of keys, or of queries,
// whose gradient a block holds while the other side streams past.

#include <lanewise/dsl.hpp>
#include <lanewise/kit/attention/key_window.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

struct PackedTile {
  Value sequence;
  /// Within the sequence. It can be past the end.
  Value tile;
};

/// Sequence b has the tiles from offsets[b] / size + b, which are enough for any length.
inline PackedTile packed_tile(const GlobalTensor& offsets, const Value& rows, std::int64_t size,
                              const Value& tile) {
  const auto first_tile = [&](const Value& index) {
    return min(max(load(offsets(index)), 0), rows) / size + index;
  };
  Var low(0);
  Var high(offsets.extent(0) - 1);
  loop_while([&] { return high - low > 1; },
             [&] {
               const Value middle = (low + high) >> 1;
               const Value has_begun = first_tile(middle) <= tile;
               low = where(has_begun, middle, low);
               high = where(has_begun, high, middle);
             });
  const Value ahead = tile - first_tile(low);
  return {low, where(ahead < 0, ceil_div(rows, size), ahead)};
}

/// The first query that sees any of these keys, and the one after the last.
inline std::pair<Value, Value> queries_seeing(const KeyWindow& window, const Sequence& sequence,
                                              const Value& first_key, std::int64_t keys) {
  const Value diagonal = first_key - window.own_key(sequence, constant(i32, 0));
  const Value count = where(first_key < window.seen(sequence).second, sequence.queries.count, 0);
  return {window.right ? max(diagonal - *window.right, 0) : constant(i32, 0),
          window.left ? min(diagonal + keys + *window.left, count) : count};
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
