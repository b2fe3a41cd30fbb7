#pragma once

#include <lanewise/dsl.hpp>
#include <lanewise/levels.hpp>
#include <lanewise/ops/attention.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

/// Which gradients a kernel's blocks keep, a tile each.
enum class BackwardPass : std::uint8_t {
  /// dK and dV. It adds to dQ, which is f32.
  everything,
  keys_and_values,
  keys,
  values,
  queries,
  bias,
};

struct BackwardConfig {
  BackwardPass pass;
  int tile_queries;
  int tile_keys;
  int head_dim;
  int value_dim;
  bool limits_left;
  bool limits_right;
  bool top_left;
  bool has_query_offsets;
  bool has_key_offsets;
  bool has_key_lengths;
  bool has_bias;
  bool has_mask;
  bool drops;
  /// In the bias's pass: it has one element for all the queries, or all the keys.
  bool sums_queries = false;
  bool sums_keys = false;

  [[nodiscard]] bool holds_keys() const { return pass != BackwardPass::queries; }
  [[nodiscard]] int held_rows() const { return holds_keys() ? tile_keys : tile_queries; }
  [[nodiscard]] int streamed_rows() const { return holds_keys() ? tile_queries : tile_keys; }
  auto operator<=>(const BackwardConfig&) const = default;
};

/// Each modifier without its inputs, and how many it has.
using BackwardModifiers = std::vector<std::pair<ScoreModifier, std::size_t>>;

/// Takes q, k, v and dO as [B,H,S,D]; the two `row_terms` as [B,H,Sq]; the scale;
/// how many tiles the grid has for each head; those of the window's sides, the tables, the bias and
/// the mask that there are; any dropout and its seed; the modifiers' inputs; and the pass's
/// gradients, dQ first.
BlockKernel backward_kernel(const BackwardConfig& config, const BackwardModifiers& modifiers);

/// Those of Hopper's kernel that multiply.
inline constexpr int backward_warps = 8;

struct Sm90BackwardConfig : BackwardConfig {
  DType dtype;
  /// With `everything`: the tiles of keys add to dQ in turn.
  bool is_ordered = false;
  /// Several blocks share a head of keys, and each writes its part of the gradients in f32.
  bool writes_parts = false;

  [[nodiscard]] bool is_packed() const {
    return holds_keys() ? has_key_offsets : has_query_offsets;
  }
  /// Both warpgroups have the same keys, and each keeps one of their gradients.
  [[nodiscard]] bool shares_keys() const { return held_rows() == warpgroup::mma_rows; }
  /// Of dO, or of V.
  [[nodiscard]] int second_stages() const { return spare_bytes() < 0 ? 1 : 2; }
  /// With no buffers, threads store their own elements.
  [[nodiscard]] tma::WriterOptions writer() const {
    // The addresses of wider pieces would take more registers.
    constexpr int columns = 32;
    const int buffers = std::clamp(spare_bytes() / (backward_warps * 16 * columns * 2), 0, 4);
    return {.columns = columns, .buffers = writes_parts ? 0 : buffers};
  }
  bool operator==(const Sm90BackwardConfig&) const = default;

 private:
  /// Of shared memory, with two stages of each stream.
  [[nodiscard]] int spare_bytes() const {
    const int scores = 4 * tile_keys * tile_queries;
    const int exchanged = pass == BackwardPass::everything ? scores + 2 * 64 * 64 * 4
                          : shares_keys()                  ? scores
                                                           : 0;
    return 224 * 1024 - exchanged -
           2 * (head_dim + value_dim) * (held_rows() + 2 * streamed_rows());
  }
};

inline constexpr int item_words = 12;
inline constexpr int item_threads = 1024;
/// Among the counters.
inline constexpr int claimed_counter = 0;
inline constexpr int listed_counter = 1;
inline constexpr int first_turn = 2;

// Hopper's kernels, for scores that are only scaled. Both take what the one above does up to the
// tables, but with the row terms together as [B H,2,Sq]; then the items [n,item_words], how many
// heads stream past each, and i32 counters.

/// Lists the items that have rows, and sets the counters. If they are packed, it takes one block.
/// It also takes how many heads the gradients have, and an `ItemOrder`.
Kernel sm90_backward_items_kernel(const Sm90BackwardConfig& config);
/// It also takes the gradients, and any resident grid.
Kernel sm90_backward_kernel(const Sm90BackwardConfig& config);

/// From out, dO, the log-sum-exp and its gradient, to that in base 2 and delta, both negated.
const Fused& row_terms();
/// From sinks [H,1], the two above as [B,H,Sq], and the range of rows in use.
const Fused& sink_gradients();
/// Over the third axis from the end.
const Fused& sum_of_parts();
/// x times a number.
const Fused& scaled();

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
