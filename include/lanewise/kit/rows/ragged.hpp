#pragma once

#include <lanewise/dsl/global_tensor.hpp>
#include <lanewise/dsl/math.hpp>

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::kit {

/// A contiguous row of any length and alignment, as a body of whole vectors between two edges.
/// Each of the row's `threads` takes at most one element of the edges, so there must be at least
/// twice as many as a `vector` has elements.
struct RaggedRow {
  RaggedRow(const GlobalTensor& row, const Value& width, int vector, int threads)
      : head(head_of(row, width, threads)), body((width - head) & -vector), width_(width) {}

  /// Where the edges' element number `index` is in the row, if it `has_edge`.
  [[nodiscard]] Value edge(const Value& index) const {
    return where(index < head, index, index + body);
  }
  [[nodiscard]] Value has_edge(const Value& index) const { return index < width_ - body; }

  /// How many elements come before the body, and how many it has.
  Value head;
  Value body;

 private:
  /// Where there are threads enough for the longer edge, the body starts on a cache line.
  static Value head_of(const GlobalTensor& row, const Value& width, int threads) {
    constexpr int cache_line = 128;
    const int element = byte_width(row.dtype());
    const int alignment = std::min(cache_line, threads / 2 * element);
    return min(((0 - row(0).address().to(u32)) % alignment / element).to(i32), width);
  }

  Value width_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kit
