#pragma once

#include "support/numerics.hpp"

#include <lanewise/ops.hpp>

#include <functional>
#include <vector>

namespace lanewise::test {

enum class KeyStorage : std::uint8_t { dense, lengths, packed, paged };

struct ScorePlace {
  std::int64_t sequence;
  std::int64_t head;
  std::int64_t query;
  std::int64_t key;
  std::int64_t own_key;
};

/// Random sequences, stored in one of the ways that attention takes, with NaN in all unused memory
/// and in the keys and values that no query sees.
struct AttentionBatch {
  /// For each sequence. Unless they are packed, all have as many queries; if dense, as many keys
  /// too.
  std::vector<std::int64_t> queries;
  std::vector<std::int64_t> keys;
  std::int64_t heads = 1;
  std::int64_t key_heads = 1;
  std::int64_t depth = 64;
  DType dtype = bf16;
  bool packs_queries = false;
  KeyStorage storage = KeyStorage::dense;
  std::int64_t page_size = 16;
  /// What the options' modifiers do to a scaled score.
  std::function<double(double, const ScorePlace&)> modify{};
  std::int64_t value_depth = depth;
  /// V is then the first columns of K.
  bool values_in_keys = false;
  /// For each head, or none.
  Numbers sinks{};
  /// If set, the gradients are checked too.
  std::optional<AttentionBackwardOptions> backward{};
  /// With FP8, each head of k has a scale, and v has one.
  DType cache_dtype = dtype;

  /// Whether the output and the log-sum-exp match float64. It adds the tables and sinks to the
  /// options.
  [[nodiscard]] testing::AssertionResult matches(const Device& device,
                                                 AttentionOptions options) const;
};

}  // namespace lanewise::test
