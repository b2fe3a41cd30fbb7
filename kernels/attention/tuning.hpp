#pragma once

// Choosing a kernel and its tiles.

#include "attention/config.hpp"
#include "support/checks.hpp"
#include "support/tensor_cores.hpp"
#include "support/tuning_text.hpp"

#include <cstdint>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

using namespace support;

inline constexpr Checks checks("attention");

/// Tensor memory has no room for a wider accumulator.
inline constexpr int widest_in_tensor_memory = 128;

inline constexpr int widest_keys = 576;
inline constexpr int widest_values = 2 * widest_accumulator;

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
  /// Those that the call prefers. A tuning can choose others.
  TensorCores cores;
  /// Whether the workspace has room for a schedule.
  bool can_balance = true;
  /// Every sequence has the same element of `kv_lengths`.
  bool has_one_length = false;
};

void check_head_dimension(std::int64_t head_dimension, std::string_view tensor = "q",
                          int most = widest_keys);
/// The least tuned head dimension that holds this one.
int tuned_head_dim(std::int64_t head_dimension);
int tuned_value_dim(std::int64_t value_dimension);

/// The most splits that a batch-invariant call must make of a sequence's keys.
std::int64_t invariant_splits(const AttentionConfig& config, const AttentionShape& shape);

/// `config` lacks only what follows from the tuning.
AttentionTuning choose_tuning(const AttentionConfig& config, const AttentionShape& shape,
                              int multiprocessors);
/// Those worth timing, the library's own choice first.
std::vector<AttentionTuning> candidate_tunings(const AttentionConfig& config,
                                               const AttentionShape& shape, int multiprocessors);

/// Between them these have every kernel that `choose_tuning` could pick, whatever the shape.
std::vector<AttentionTuning> tunings_for_any_shape(const AttentionConfig& config,
                                                   TensorCores preferred);

/// Completes the config, for a cache with pages of this many keys if it has one.
void apply_tuning(AttentionConfig& config, const AttentionTuning& tuning, TensorCores preferred,
                  std::int64_t page_keys);

void check_tuning(const AttentionTuning& tuning, const AttentionConfig& config,
                  const AttentionShape& shape);

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention

namespace lanewise::inline LANEWISE_ABI::support {

inline void list_fields(TuningFields& fields, AttentionTuning& tuning) {
  fields.number("tile=", tuning.tile_queries);
  fields.number("x", tuning.tile_keys);
  fields.number(" splits=", tuning.splits);
}

}  // namespace lanewise::inline LANEWISE_ABI::support
