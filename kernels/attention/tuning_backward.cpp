#include "attention/tuning_backward.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

void choose_block_tiles(BackwardConfig& config, Target target) {
  const int depth = std::max(config.head_dim, config.value_dim);
  const bool has_room = target == Target::sm_90a || has_tensor_memory(target);
  const bool is_plain = !config.has_bias && !config.has_mask && !config.drops;
  const bool holds_many =
      is_plain && depth > 64 && (target == Target::sm_90a || (has_room && depth <= 128));
  const int held = holds_many ? 128 : !has_room && depth > 192 ? 32 : 64;
  const bool streams_many = depth <= 128 || (config.pass == BackwardPass::values && holds_many);
  const int streamed = has_room ? (streams_many ? 64 : 32) : depth > 96 ? 16 : 32;
  const bool keeps_queries = config.pass == BackwardPass::queries;
  config.tile_queries = keeps_queries ? held : streamed;
  config.tile_keys = keeps_queries ? streamed : held;
}

void choose_sm90_tiles(Sm90BackwardConfig& config) {
  const int depth = std::max(config.head_dim, config.value_dim);
  if (config.pass == BackwardPass::everything)
    config.head_dim = config.value_dim = depth <= 64 ? 64 : 128;
  if (config.holds_keys()) {
    config.tile_keys = depth <= 128 ? 128 : 64;
    config.tile_queries = depth <= 64 ? 128 : 64;
  } else {
    config.tile_queries = 128;
    config.tile_keys = depth <= 128 ? 128 : 64;
  }
}

bool suits_one_pass(std::int64_t depth, std::int64_t keys, bool is_ordered) {
  // Clearing and rounding the sums costs as much as two more products on this many keys.
  const std::int64_t fewest = !is_ordered ? 640 : depth <= 64 ? 1100 : 4200;
  return depth <= 128 && keys >= fewest;
}

std::int64_t group_parts(const BackwardWork& work, std::int64_t group) {
  // Writing a part, and reading it again.
  constexpr std::int64_t steps_for_a_part = 6;
  const auto time = [&](std::int64_t parts) {
    const std::int64_t items = work.lines * work.tiles * parts;
    const std::int64_t extra = parts > 1 ? steps_for_a_part : 0;
    const std::int64_t steps = work.steps / parts;
    return work.tapers ? std::max(steps + extra, items * (steps / 2 + extra) / work.blocks)
                       : ceil_div(items, work.blocks) * (steps + extra);
  };
  std::int64_t best = 1;
  // With more items than this, parts would gain little and take much memory.
  const std::int64_t most = 8 * work.blocks / (work.lines * work.tiles);
  for (std::int64_t parts = 2; parts <= std::min(group, most); ++parts) {
    if (group % parts == 0 && 20 * time(parts) < 19 * time(best)) best = parts;
  }
  return best;
}

ItemOrder item_order(const BackwardWork& work, std::int64_t line_bytes, bool is_ordered) {
  // In order, a tile should start well after the one it follows: as many lines as stay in L2.
  constexpr std::int64_t cache_bytes = std::int64_t{32} << 20;
  const std::int64_t together =
      is_ordered ? std::clamp<std::int64_t>(cache_bytes / line_bytes, 1, work.lines) : 1;
  // The last two rounds go longest first, so that the blocks end together.
  const std::int64_t last_lines = work.tapers ? ceil_div(2 * work.blocks, work.tiles) : 1;
  return {together, std::max<std::int64_t>(work.lines - last_lines, 0) / together * together};
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
