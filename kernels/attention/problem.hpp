#pragma once

// The arguments that the attention kernels share, and what both do with them.

#include "attention/kernel.hpp"

#include <lanewise/dsl/attention.hpp>
#include <lanewise/ops/attention_scores.hpp>

#include <numbers>
#include <optional>
#include <variant>
#include <vector>

namespace lanewise::kernels {

/// A warpgroup's 64 rows of scores.
struct QueryRows {
  Sequence sequence;
  /// Each row's head, and its position in the sequence.
  Tile heads;
  Tile queries;
  /// Bounds on those positions.
  Value first_query;
  Value last_query;
};

/// A line of q, out or the parts. Folding its row's bounds into its length keeps the compiler from
/// holding a mask for every column across the main loop.
inline GlobalTensor vectors_from(const GlobalTensor& line, std::int64_t column) {
  return assume_vectors(line, column, max(line.extent(0) - column, 0));
}

inline Tile log_sum_exp(const Tile& peak, const Tile& sum, const Value& scale) {
  return fma(peak, scale, fast::log2(sum) * std::numbers::ln2);
}

class Problem {
 public:
  /// Declares the arguments.
  Problem(const AttentionConfig& config, Arguments& args);

  /// What `scores` gives must still be multiplied by this.
  [[nodiscard]] Value softmax_scale() const;
  /// The products with the keys from `first_key`, modified and masked.
  [[nodiscard]] Tile scores(const Tile& products, const QueryRows& rows,
                            const Value& first_key) const;

  [[nodiscard]] Value heads_per_group() const { return q.extent(1) / k.extent(1); }
  [[nodiscard]] KeyStream key_stream(int warps) const { return stream("k", k, warps, false); }
  [[nodiscard]] KeyStream value_stream(int warps) const { return stream("v", v, warps, true); }

  GlobalTensor q;
  GlobalTensor k;
  GlobalTensor v;
  GlobalTensor out;
  Value scale;
  KeyWindow window;
  std::optional<GlobalTensor> lse;
  Sequences sequences;

 private:
  [[nodiscard]] KeyStream stream(const char* name, const GlobalTensor& tensor, int warps,
                                 bool clears) const;
  [[nodiscard]] Tile modified(Tile scores, const QueryRows& rows, const Value& first_key) const;

  const AttentionConfig* config_;
  std::vector<std::vector<std::variant<Value, GlobalTensor>>> modifier_inputs_;
};

}  // namespace lanewise::kernels
