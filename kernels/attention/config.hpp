#pragma once

#include <lanewise/kernel.hpp>
#include <lanewise/kit/tensor_cores.hpp>
#include <lanewise/ops/attention.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

using kit::TensorCores;

// An AttentionTuning's `tile_queries` also names the kernel.
inline constexpr int decoding_queries = 64;
inline constexpr int mixed_queries = 128;
inline constexpr int three_warpgroup_queries = 192;
inline constexpr int tensor_memory_queries = 256;

/// The most columns of an accumulator that a warp has registers for.
inline constexpr int widest_accumulator = 256;
/// Of 16-bit elements in swizzled shared memory.
inline constexpr int panel_columns = 64;

/// Of an FP8 cache: the most that a tile can have with the registers of half a multiprocessor.
inline constexpr int paired_keys = 96;

/// Of K, and of V. More gain nothing.
inline constexpr int stream_stages = 2;
/// Shared memory for barriers, and the padding that aligns each buffer.
inline constexpr std::int64_t overhead_bytes = 3072;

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

/// What the kernel knows of a tensor with an element for each score.
struct ScoreTensorKind {
  DType dtype;
  /// Its keys are contiguous, in aligned pairs.
  bool pairs;

  bool operator==(const ScoreTensorKind&) const = default;
};

struct AttentionConfig {
  DType dtype;
  /// Those of k and of v, each rounded up to a tuned one.
  int head_dim;
  int value_dim = head_dim;
  /// V is the first columns of K, and the kernel reads it there.
  bool values_in_keys = false;
  bool limits_left = false;
  bool limits_right = false;
  bool top_left = false;
  bool writes_lse = false;
  bool has_query_offsets = false;
  bool has_key_offsets = false;
  bool has_key_lengths = false;
  bool has_page_table = false;
  std::array<std::optional<ModifierKind>, 4> modifiers{};
  std::optional<ScoreTensorKind> bias{};
  std::optional<ScoreTensorKind> mask{};
  std::optional<DType> sinks{};
  bool drops = false;
  bool batch_invariant = false;
  Target target = Target::sm_90a;
  /// Of k and v, if they are FP8. Only the decoding kernels widen them.
  std::optional<DType> cache_dtype{};
  /// For k and for v.
  std::array<bool, 2> cache_scales{};

  // These follow from the tuning.
  TensorCores cores = TensorCores::wgmma;
  int tile_queries = 0;
  int tile_keys = 0;
  /// The work follows a schedule that is made on the device.
  bool balances = false;
  /// Every sequence's keys are split, or if it balances, any may be.
  bool splits_keys = false;
  /// The rows that TMA copies from a page at a time, or 1 where it cannot.
  int page_rows = 0;

  [[nodiscard]] bool decodes() const { return tile_queries == decoding_queries; }
  [[nodiscard]] int widest_dim() const { return std::max(head_dim, value_dim); }
  /// Then only the decoding kernels serve, with their queries in shared memory.
  [[nodiscard]] bool is_wide() const { return widest_dim() > widest_accumulator; }
  [[nodiscard]] bool only_decodes() const { return is_wide() || cache_dtype; }
  /// Whether two blocks of a decoding kernel fit in a multiprocessor.
  [[nodiscard]] bool decodes_in_pairs() const {
    return !is_wide() && (!cache_dtype || cores != TensorCores::wgmma ||
                          (widest_dim() == 64 && !changes_scores() && !batch_invariant &&
                           tile_keys <= paired_keys));
  }
  /// Warps that have the same rows divide the output's columns, and each finds all the scores.
  [[nodiscard]] int column_parts() const { return value_dim > widest_accumulator ? 2 : 1; }
  /// Wide queries would fill too much of the smallest shared memory.
  [[nodiscard]] int tile_rows() const {
    return is_wide() && cores == TensorCores::mma_sync ? tile_queries / 2 : tile_queries;
  }
  /// Otherwise the scale goes into the exponential.
  [[nodiscard]] bool scales_scores() const { return modifiers[0] || bias; }
  [[nodiscard]] bool changes_scores() const { return scales_scores() || mask || drops; }
  [[nodiscard]] bool has_key_tables() const {
    return has_key_offsets || has_key_lengths || has_page_table;
  }
  [[nodiscard]] bool has_tables() const { return has_query_offsets || has_key_tables(); }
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

/// With `batch_invariant`, a sequence's splits follow from its own lengths: one for this many keys,
/// within a limit on them, and another on the parts of the rows that share a head of keys.
inline constexpr int invariant_split_keys = 1024;
inline constexpr int most_invariant_splits = 32;
inline constexpr int most_invariant_parts = 512;

/// A schedule is i32: this many numbers for each sequence, to fill a sector, and this many counts.
inline constexpr int schedule_columns = 8;
inline constexpr int schedule_counts = 3;
/// Splitting adds about this many items for each block, at most.
inline constexpr int most_schedule_rounds = 8;

// The first seven take q, k, v and out, all [B,H,S,D] with Sk > 0; the scale; then whichever they
// have of: the window's left and right, the log-sum-exp [B,H,S,1], the four tables, the
// modifiers' inputs, the bias and the mask [B,H,Sq,Sk], the sinks, dropout and its seed, and the
// cache's scales [Hkv].

/// Then 1 to schedule tiles in pairs, or 0. Each block must get a tile.
Kernel sm90_kernel(const AttentionConfig& config);
Kernel sm100_kernel(const AttentionConfig& config);
/// Then the schedule and its counts if it balances, or else the number of splits if it splits the
/// keys. If it splits them either way, then f32 parts [n,D] and their totals [n,2].
Kernel sm90_mixed_kernel(const AttentionConfig& config);
Kernel sm90_decode_kernel(const AttentionConfig& config);
Kernel sm90_wide_kernel(const AttentionConfig& config);
/// Decodes likewise, or else takes nothing more, and a block for each tile.
Kernel sm80_kernel(const AttentionConfig& config);
/// Then the schedule and its counts, how many blocks work at once, and the most parts. One block.
Kernel schedule_kernel(const AttentionConfig& config);

inline Kernel attention_kernel(const AttentionConfig& config) {
  switch (config.cores) {
    case TensorCores::mma_sync:
      return sm80_kernel(config);
    case TensorCores::wgmma:
      if (config.is_wide()) return sm90_wide_kernel(config);
      if (config.decodes()) return sm90_decode_kernel(config);
      return config.balances ? sm90_mixed_kernel(config) : sm90_kernel(config);
    case TensorCores::tcgen05:
      return sm100_kernel(config);
  }
  throw Error(ErrorKind::internal, "attention: no kernel runs on these tensor cores");
}

inline constexpr int combine_threads = 256;

struct CombineConfig {
  Target target;
  DType dtype;
  int value_dim;
  bool writes_lse;
  bool has_query_offsets;
  std::optional<DType> sinks{};
  bool balances = false;

  /// A schedule can have thousands of rows with few parts each.
  [[nodiscard]] int threads_per_row() const {
    return balances && value_dim <= widest_accumulator ? 32 : combine_threads;
  }
  bool operator==(const CombineConfig&) const = default;
};

/// Takes the parts, their totals, out and the scale; then the log-sum-exp, the sinks and the query
/// offsets, if it has them. Then the schedule and its counts, with any number of blocks; or the
/// number of splits, with a block for each row of out.
Kernel combine_kernel(const CombineConfig& config);

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
