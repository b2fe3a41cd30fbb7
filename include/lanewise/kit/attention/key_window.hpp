#pragma once

// Which keys a query sees: all, the earlier ones, or a sliding window.

#include <lanewise/dsl/tile_math.hpp>
#include <lanewise/kit/attention/sequences.hpp>

#include <cstdint>
#include <optional>
#include <utility>

namespace lanewise::inline LANEWISE_ABI {

/// Tiles `first` up to `first + count` of a sequence's keys.
struct KeyTiles {
  Value first;
  Value count;
};

/// A query sees from `left` keys before its own to `right` keys after; a missing side has no limit
/// and costs nothing. Lengths and both sides are below 2^30 - 1024.
struct KeyWindow {
  std::optional<Value> left{};
  std::optional<Value> right{};
  /// Query i's own key is i, rather than i + Sk - Sq.
  bool top_left = false;

  [[nodiscard]] Value own_key(const Sequence& sequence, const Value& query) const {
    return top_left ? query : query + (sequence.keys.count - sequence.queries.count);
  }

  /// Those that any of these queries sees, or else any one.
  [[nodiscard]] KeyTiles tiles(const Sequence& sequence, const Value& first_query,
                               const Value& last_query, std::int64_t tile_keys) const {
    const Value first = detail::index_div(begin(sequence, first_query), tile_keys);
    const Value past =
        detail::index_div(max(end(sequence, last_query), 0) + (tile_keys - 1), tile_keys);
    return {first, max(past - first, 1)};
  }

  /// Whether a sequence can have keys that none of its queries sees.
  [[nodiscard]] bool hides_keys() const { return left || (right && top_left); }
  /// The first key that any of them sees, and the one after the last.
  [[nodiscard]] std::pair<Value, Value> seen(const Sequence& sequence) const {
    return {begin(sequence, constant(i32, 0)),
            top_left ? end(sequence, sequence.queries.count - 1) : sequence.keys.count};
  }

  /// Whether all of these queries see all of these keys.
  [[nodiscard]] Value sees_all(const Sequence& sequence, const Value& first_query,
                               const Value& last_query, const Value& first_key,
                               std::int64_t keys) const {
    const Value within_end = first_key + keys <= end(sequence, first_query);
    return left ? within_end & (first_key >= begin(sequence, last_query)) : within_end;
  }

  /// The scores, with -infinity for the keys that are not seen. `queries` has each row's position.
  [[nodiscard]] Tile masked(const Tile& scores, const Sequence& sequence, const Tile& queries,
                            const Value& first_key) const {
    const auto before = [&](const auto& limit) {
      return is_before(scores.layout(), 1,
                       queries.map([&](const Value& query) { return limit(query) - first_key; }));
    };
    const Tile ended =
        where(before([&](const Value& query) { return end(sequence, query); }), scores, -infinity);
    if (!left) return ended;
    return where(before([&](const Value& query) { return begin(sequence, query); }), -infinity,
                 ended);
  }

 private:
  [[nodiscard]] Value begin(const Sequence& sequence, const Value& query) const {
    return left ? max(own_key(sequence, query) - *left, 0) : constant(i32, 0);
  }
  [[nodiscard]] Value end(const Sequence& sequence, const Value& query) const {
    return right ? min(own_key(sequence, query) + *right + 1, sequence.keys.count)
                 : sequence.keys.count;
  }
};

}  // namespace lanewise::inline LANEWISE_ABI
