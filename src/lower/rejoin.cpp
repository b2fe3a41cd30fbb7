#include "lower/rejoin.hpp"

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

/// ptxas would drop a sync whose mask is a constant, for the reason that it forgets its own.
constexpr const char* rejoin_ptx =
    ".reg .b32 low, high; mov.b32 low, %lanemask_le; mov.b32 high, %lanemask_gt; "
    "or.b32 low, low, high; bar.warp.sync low;";

bool takes_whole_warp(const ir::Op& op) { return ir::row(op.opcode).group != ir::Group::thread; }

bool can_split_warp(const ir::Op& op) {
  if (op.opcode != ir::Opcode::loop || std::ranges::any_of(op.regions[0], takes_whole_warp))
    return false;
  bool has_atomic = false;
  ir::for_each_op(op.regions[0], [&](const ir::Op& inner) {
    has_atomic = has_atomic || inner.opcode == ir::Opcode::atomic;
  });
  return has_atomic;
}

bool holds_a_split(const ir::Region& region) {
  bool found = false;
  ir::for_each_op(region, [&](const ir::Op& op) { found = found || can_split_warp(op); });
  return found;
}

void rejoin(ir::Region& region, bool is_split) {
  for (auto op = region.begin(); op != region.end(); ++op) {
    if (takes_whole_warp(*op) && std::exchange(is_split, false)) {
      op = std::next(region.insert(op, {.opcode = ir::Opcode::inline_ptx,
                                        .attributes = {0},
                                        .text = rejoin_ptx,
                                        .location = op->location}));
    }
    const bool splits = can_split_warp(*op) || std::ranges::any_of(op->regions, holds_a_split);
    // A loop's next pass comes after this one's split.
    for (ir::Region& inner : op->regions)
      rejoin(inner, is_split || (splits && op->opcode == ir::Opcode::loop));
    is_split = is_split || splits;
  }
}

}  // namespace

ir::Module with_warps_rejoined(ir::Module module) {
  rejoin(module.body, false);
  return module;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
