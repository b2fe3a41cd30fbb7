#pragma once

// The order of a balanced call's work, which `schedule_kernel` writes and the others read.

#include "attention/config.hpp"

#include <lanewise/kit/attention.hpp>
#include <lanewise/kit/search.hpp>

#include <cstdint>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

/// An *item* is one split of the keys, for one tile of rows. A split row has a *part* for each
/// split, and is *joined* from those.
class Schedule {
 public:
  /// Sequences have one each, those with the longest items first.
  struct Entry {
    Value sequence;
    Value splits;
    /// These count what the entries before have.
    Value first_item;
    Value first_joined;
    Value first_part;
  };

  /// Declares the arguments.
  explicit Schedule(Arguments& args)
      : entries_(args.tensor("schedule", i32, 2)), counts_(args.tensor("counts", i32, 1)) {}

  /// These four are for whole warps.
  [[nodiscard]] Value items() const { return uniform(counts_(Count::items)); }
  [[nodiscard]] Value joined_rows() const { return uniform(counts_(Count::joined_rows)); }
  [[nodiscard]] Entry with_item(const Value& item) const {
    return last_to(Field::first_item, item);
  }
  [[nodiscard]] Entry with_joined(const Value& row) const {
    return last_to(Field::first_joined, row);
  }

  /// For a `kit::WorkQueue`.
  [[nodiscard]] Pointer claimed() const { return counts_(Count::claimed); }

  void write(const Value& place, const Entry& entry) const {
    store(entries_(place, Field::sequence), entry.sequence);
    store(entries_(place, Field::splits), entry.splits);
    store(entries_(place, Field::first_item), entry.first_item);
    store(entries_(place, Field::first_joined), entry.first_joined);
    store(entries_(place, Field::first_part), entry.first_part);
  }

  void write_counts(const Value& items, const Value& joined_rows) const {
    store(counts_(Count::items), items);
    store(counts_(Count::joined_rows), joined_rows);
    store(claimed(), 0);
  }

 private:
  struct Field {
    static constexpr int sequence = 0;
    static constexpr int splits = 1;
    static constexpr int first_item = 2;
    static constexpr int first_joined = 3;
    static constexpr int first_part = 4;
    static_assert(first_part < schedule_columns);
  };
  struct Count {
    static constexpr int items = 0;
    static constexpr int joined_rows = 1;
    static constexpr int claimed = 2;
    static_assert(claimed < schedule_counts);
  };

  /// The shuffle proves to the assembler that it is the same across the warp.
  static Value uniform(const Pointer& number) { return warp::shuffle(load(number), 0); }

  [[nodiscard]] Entry last_to(int field, const Value& number) const {
    const Value place =
        kit::last_passing(entries_.extent(0), [&](const Value& index, const Value& tried) {
          return load(entries_(index, field), tried) <= number;
        });
    const auto read = [&](int which) { return uniform(entries_(place, which)); };
    return {read(Field::sequence), read(Field::splits), read(Field::first_item),
            read(Field::first_joined), read(Field::first_part)};
  }

  GlobalTensor entries_;
  GlobalTensor counts_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
