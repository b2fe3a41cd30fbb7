#pragma once

// Where each sequence of a batch has its queries and keys.

#include <lanewise/dsl/global_tensor.hpp>
#include <lanewise/dsl/hierarchy.hpp>

#include <optional>

namespace lanewise::inline LANEWISE_ABI {

/// A run of rows in a [B,H,S,D] tensor.
struct SequenceRows {
  Value batch;
  Value first;
  Value count;
};

struct Sequence {
  Value index;
  SequenceRows queries;
  /// With a page table, only their count means anything.
  SequenceRows keys;
};

/// The tables are i32. Their entries are clamped, so a wrong one cannot reach outside a tensor.
struct Sequences {
  /// Both [B,H,S,D]; B is 1 where offsets say which rows are whose.
  GlobalTensor q;
  GlobalTensor k;
  /// [sequences + 1]
  std::optional<GlobalTensor> query_offsets{};
  std::optional<GlobalTensor> key_offsets{};
  /// [sequences]
  std::optional<GlobalTensor> key_lengths{};
  /// [sequences, pages]: for each run of S keys, its place along the first axis of `k`.
  std::optional<GlobalTensor> page_table{};

  [[nodiscard]] Value count() const {
    return query_offsets ? query_offsets->extent(0) - 1 : q.extent(0);
  }

  /// Whether other data, rather than the tensor's edge, can follow a sequence's last key.
  [[nodiscard]] bool has_ragged_keys() const { return key_offsets || key_lengths || page_table; }

  /// For whole warps. The shuffle proves to the assembler that it is the same across the warp.
  Sequence operator[](const Value& index) const {
    return read(index, [](const Pointer& entry) { return warp::shuffle(load(entry), 0); });
  }

  /// Where each thread has a sequence of its own.
  [[nodiscard]] Sequence of_thread(const Value& index) const {
    return read(index, [](const Pointer& entry) { return load(entry); });
  }

 private:
  using ReadEntry = Value (*)(const Pointer&);

  [[nodiscard]] Sequence read(const Value& index, ReadEntry entry) const {
    const SequenceRows keys = rows_of(k, key_offsets, index, entry);
    const Value room = page_table ? page_table->extent(1) * k.extent(2) : keys.count;
    const Value used = key_lengths ? min(max(entry((*key_lengths)(index)), 0), room) : room;
    return {index, rows_of(q, query_offsets, index, entry), {keys.batch, keys.first, used}};
  }

  static SequenceRows rows_of(const GlobalTensor& tensor,
                              const std::optional<GlobalTensor>& offsets, const Value& index,
                              ReadEntry entry) {
    const Value zero = constant(i32, 0);
    if (!offsets) return {index, zero, tensor.extent(2)};
    const Value first = min(max(entry((*offsets)(index)), 0), tensor.extent(2));
    return {zero, first, min(max(entry((*offsets)(index + 1)), first), tensor.extent(2)) - first};
  }
};

}  // namespace lanewise::inline LANEWISE_ABI
