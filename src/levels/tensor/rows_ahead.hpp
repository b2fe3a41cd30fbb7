#pragma once

#include "levels/tensor/row.hpp"

#include <deque>

namespace lanewise::inline LANEWISE_ABI::levels {

/// For threads that take many rows in turn: the inputs of the next few, on their way while one is
/// worked on. Each thread reads back only what it copied, so no barrier is needed.
class RowsAhead {
 public:
  /// Starts on this block's first rows.
  RowsAhead(const RowConfig& config, const RowArguments& arguments, const TileLayout& layout);

  /// Waits for the rows of this order, and starts on further ones.
  void advance_to(const Value& order);
  /// A thread must outlive its copies.
  void finish() const;

  /// Nothing, for an input that is not fetched ahead.
  [[nodiscard]] std::optional<Tile> tile(std::size_t input) const;
  [[nodiscard]] std::optional<Value> value(std::size_t input) const;

 private:
  [[nodiscard]] Row row_after(const Value& order, int turns) const;
  void copy(const Row& row, const Value& stage, bool is_first) const;

  const RowConfig& config_;
  const RowArguments& arguments_;
  TileLayout layout_;
  /// By input: this group of threads' stages. What all rows share has one, since even a load that
  /// hits the cache would wait behind the copies.
  std::map<std::size_t, SharedTensor> rings_;
  /// By input: a value for each of the coming rows.
  std::map<std::size_t, std::deque<Var>> queues_;
  std::map<std::size_t, Value> values_;
  Var stage_;
};

}  // namespace lanewise::inline LANEWISE_ABI::levels
