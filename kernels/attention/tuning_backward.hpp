#pragma once

// Which passes find attention's gradients, with what tiles, and in what order.

#include "attention/backward.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

/// So that the sums fit in registers, and the factors in shared memory.
void choose_block_tiles(BackwardConfig& config, Target target);
void choose_sm90_tiles(Sm90BackwardConfig& config);

/// Whether one pass of Hopper's kernel, which adds up dQ in f32, is quicker than two. A query sees
/// about this many keys.
bool suits_one_pass(std::int64_t depth, std::int64_t keys, bool is_ordered);

/// The work of a pass of Hopper's kernel. A line is one head of a sequence, or of all packed ones.
struct BackwardWork {
  std::int64_t lines;
  /// Held ones, in a line.
  std::int64_t tiles;
  /// Of the longest item.
  std::int64_t steps;
  /// Items take fewer steps as a line goes on, as under a causal mask.
  bool tapers;
  std::int64_t blocks;
};

/// Into how many items to divide the query heads that share a tile of keys, to fill the GPU.
std::int64_t group_parts(const BackwardWork& work, std::int64_t group);

/// Items go tile by tile through runs of `together` lines, and from `last_run` on through one run.
struct ItemOrder {
  std::int64_t together;
  std::int64_t last_run;
};

/// `line_bytes` are what a line's items all stream, or add to.
ItemOrder item_order(const BackwardWork& work, std::int64_t line_bytes, bool is_ordered);

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
