#pragma once

#include "common/checks.hpp"
#include "common/tensor_cores.hpp"

#include <lanewise/kernel.hpp>
#include <lanewise/ops/attention.hpp>

#include <array>
#include <cstdint>
#include <optional>

namespace lanewise::kernels {

/// What the kernel knows of a modifier and its inputs.
struct ModifierKind {
  struct Input {
    DType dtype = f32;
    /// 0 for a number.
    int rank = 0;

    bool operator==(const Input&) const = default;
  };

  /// It keeps the function alive, so that its address stays its own.
  ScoreModifier modifier;
  std::size_t input_count = 0;
  std::array<Input, 4> inputs{};

  bool operator==(const ModifierKind& other) const {
    return &modifier.function() == &other.modifier.function() && input_count == other.input_count &&
           inputs == other.inputs;
  }
};

struct AttentionConfig {
  DType dtype;
  /// The head dimension, rounded up to a tuned one.
  int depth;
  /// Here `splits` is 1, or 2 for any more.
  AttentionTuning tuning;
  bool limits_left = false;
  bool limits_right = false;
  bool top_left = false;
  bool writes_lse = false;
  bool has_query_offsets = false;
  bool has_key_offsets = false;
  bool has_key_lengths = false;
  /// The rows that are copied from a page at a time; 0 with no page table.
  int page_rows = 0;
  std::array<std::optional<ModifierKind>, 4> modifiers{};
  Target target = Target::sm_90a;
  /// Until there is a tuning, those that the call prefers.
  TensorCores cores = TensorCores::wgmma;

  [[nodiscard]] bool decodes() const { return tuning.tile_queries == 64; }
  [[nodiscard]] bool has_tables() const {
    return has_query_offsets || has_key_offsets || has_key_lengths || page_rows > 0;
  }
  bool operator==(const AttentionConfig&) const = default;
};

inline constexpr int most_key_splits = 256;

// The first four take q, k, v and out, all [B,H,S,D] with Sk > 0; the scale; then whichever they
// have of: the window's left and right, the log-sum-exp [B,H,S,1], the four tables, and the
// modifiers' inputs.

/// Then 1 to deal tiles in pairs, or 0. Each block must get a tile.
Kernel prefill_kernel(const AttentionConfig& config);
Kernel tensor_memory_attention_kernel(const AttentionConfig& config);
/// If it splits the keys, then f32 parts [splits,B,H,S,D] and their totals [splits,B,H,S,2].
Kernel decode_kernel(const AttentionConfig& config);
/// Decodes likewise, or else takes nothing more, and a block for each tile.
Kernel portable_attention_kernel(const AttentionConfig& config);

inline Kernel attention_kernel(const AttentionConfig& config) {
  if (config.cores == TensorCores::mma_sync) return portable_attention_kernel(config);
  if (config.cores == TensorCores::tcgen05) return tensor_memory_attention_kernel(config);
  return config.decodes() ? decode_kernel(config) : prefill_kernel(config);
}

struct JoinConfig {
  Target target;
  DType dtype;
  int depth;
  bool writes_lse;
  bool has_query_offsets;

  bool operator==(const JoinConfig&) const = default;
};

/// Takes the parts, their totals, out and the scale; then the log-sum-exp and the query offsets, if
/// it has them. Needs a block for each row of out.
Kernel join_kernel(const JoinConfig& config);

void add_attention_variants(Target target, Variants& variants);

}  // namespace lanewise::kernels
