#pragma once

#include <lanewise/levels.hpp>
#include <lanewise/ops/attention.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

/// Which gradients a kernel's blocks keep, a tile each.
enum class BackwardPass : std::uint8_t {
  /// dK and dV. It adds to dQ, which is f32, by atomics.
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

  auto operator<=>(const BackwardConfig&) const = default;
};

/// Each modifier without its inputs, and how many it has.
using BackwardModifiers = std::vector<std::pair<ScoreModifier, std::size_t>>;

/// Takes q, k, v and dO as [B,H,S,D]; the log-sum-exp in base 2 and delta as [B,H,Sq]; the scale;
/// how many tiles the grid has for each head; those of the window's sides, the tables, the bias and
/// the mask that there are; any dropout and its seed; the modifiers' inputs; and the pass's
/// gradients, dQ first.
BlockKernel backward_kernel(const BackwardConfig& config, const BackwardModifiers& modifiers);

struct Sm90BackwardConfig {
  static constexpr int tile_keys = 128;

  DType dtype;
  /// 64 or 128, for both head dimensions.
  int depth;
  bool limits_right;
  bool is_ordered;

  [[nodiscard]] int tile_queries() const { return depth == 64 ? 128 : 64; }
  bool operator==(const Sm90BackwardConfig&) const = default;
};

/// Hopper's, for whole dense sequences whose scores are only scaled, and any resident grid.
Kernel sm90_backward_kernel(const Sm90BackwardConfig& config);

/// From out, dO, the log-sum-exp and its gradient, to that in base 2 and delta.
const Fused& row_terms();
/// From sinks [H,1], the two above as [B,H,Sq], and the range of rows in use.
const Fused& sink_gradients();
/// x times a number.
const Fused& scaled();

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
