#pragma once

// Choosing a kernel and its tiles.

#include "attention/kernel.hpp"
#include "common/stored_tuning.hpp"

#include <cstdint>
#include <vector>

namespace lanewise::kernels {

/// What the choice depends on, besides the kernel's options.
struct AttentionShape {
  std::int64_t sequences;
  std::int64_t heads;
  std::int64_t key_heads;
  /// In one sequence; the mean, where they differ.
  std::int64_t queries;
  std::int64_t keys;
  /// The most keys that a query sees.
  std::int64_t visible_keys;
};

void check_head_dimension(std::int64_t head_dimension);
/// The least tuned head dimension that holds this one.
int tuned_depth(std::int64_t head_dimension);

/// `config` is complete but for its tuning and page rows.
AttentionTuning choose_tuning(const AttentionConfig& config, const AttentionShape& shape,
                              int multiprocessors);
/// Those worth timing, the library's own choice first.
std::vector<AttentionTuning> candidate_tunings(const AttentionConfig& config,
                                               const AttentionShape& shape, int multiprocessors);

/// The tuning's own, where only one kernel takes its tiles.
TensorCores cores_of(const AttentionTuning& tuning, TensorCores preferred);

void check_tuning(const Checks& checks, const AttentionTuning& tuning,
                  const AttentionConfig& config);
AttentionTuning read_attention_tuning(WinnerReader reader);

}  // namespace lanewise::kernels
