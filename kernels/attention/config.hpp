#pragma once

#include <lanewise/kernel.hpp>
#include <lanewise/kit/tensor_cores.hpp>
#include <lanewise/ops/attention.hpp>

#include <array>
#include <cstdint>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

using kit::TensorCores;

// An AttentionTuning's `tile_queries` also names the kernel.
inline constexpr int decoding_queries = 64;
inline constexpr int three_warpgroup_queries = 192;
inline constexpr int tensor_memory_queries = 256;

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
  /// Rounded up to a tuned one.
  int head_dim;
  bool limits_left = false;
  bool limits_right = false;
  bool top_left = false;
  bool writes_lse = false;
  bool has_query_offsets = false;
  bool has_key_offsets = false;
  bool has_key_lengths = false;
  bool has_page_table = false;
  std::array<std::optional<ModifierKind>, 4> modifiers{};
  Target target = Target::sm_90a;

  // These follow from the tuning.
  TensorCores cores = TensorCores::wgmma;
  int tile_queries = 0;
  int tile_keys = 0;
  bool splits_keys = false;
  /// The rows that TMA copies from a page at a time.
  int page_rows = 0;

  [[nodiscard]] bool decodes() const { return tile_queries == decoding_queries; }
  [[nodiscard]] bool has_tables() const {
    return has_query_offsets || has_key_offsets || has_key_lengths || has_page_table;
  }
  /// Lets a device free the kernel once a modifier has gone.
  auto leases() {
    std::vector<decltype(&lease_of(modifiers[0]->modifier))> all;
    for (std::optional<ModifierKind>& kind : modifiers) {
      if (kind) all.push_back(&lease_of(kind->modifier));
    }
    return all;
  }
  bool operator==(const AttentionConfig&) const = default;
};

inline constexpr int most_key_splits = 256;

// The first four take q, k, v and out, all [B,H,S,D] with Sk > 0; the scale; then whichever they
// have of: the window's left and right, the log-sum-exp [B,H,S,1], the four tables, and the
// modifiers' inputs.

/// Then 1 to schedule tiles in pairs, or 0. Each block must get a tile.
Kernel sm90_kernel(const AttentionConfig& config);
Kernel sm100_kernel(const AttentionConfig& config);
/// If it splits the keys, then f32 parts [splits,B,H,S,D] and their totals [splits,B,H,S,2].
Kernel sm90_decode_kernel(const AttentionConfig& config);
/// Decodes likewise, or else takes nothing more, and a block for each tile.
Kernel sm80_kernel(const AttentionConfig& config);

inline Kernel attention_kernel(const AttentionConfig& config) {
  switch (config.cores) {
    case TensorCores::mma_sync:
      return sm80_kernel(config);
    case TensorCores::wgmma:
      return config.decodes() ? sm90_decode_kernel(config) : sm90_kernel(config);
    case TensorCores::tcgen05:
      return sm100_kernel(config);
  }
  throw Error(ErrorKind::internal, "attention: no kernel runs on these tensor cores");
}

struct CombineConfig {
  Target target;
  DType dtype;
  int head_dim;
  bool writes_lse;
  bool has_query_offsets;

  bool operator==(const CombineConfig&) const = default;
};

/// Takes the parts, their totals, out and the scale; then the log-sum-exp and the query offsets, if
/// it has them. Needs a block for each row of out.
Kernel combine_kernel(const CombineConfig& config);

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
