#include "sim/step.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace lanewise::detail::sim {
namespace {

constexpr Bits offset_mask = (Bits{1} << rank_shift) - 1;

const ir::SharedAllocation* allocation_before(const ir::Module& module, std::int64_t offset) {
  const auto after =
      std::ranges::upper_bound(module.shared, offset, {}, &ir::SharedAllocation::offset);
  return after == module.shared.begin() ? nullptr : &*std::prev(after);
}

std::int64_t shared_offset(Bits address) {
  return static_cast<std::int64_t>(address & offset_mask) - first_shared_address;
}

std::string nearest_argument(const std::vector<MemoryRange>& memory, Bits address) {
  const auto distance = [&](const MemoryRange& range) {
    return address < range.begin ? range.begin - address : address - std::min(address, range.end);
  };
  const auto nearest = std::ranges::min_element(memory, {}, distance);
  if (nearest == memory.end()) return "";
  return fmt::format(": it is at byte {} of '{}', which spans {} bytes",
                     static_cast<std::int64_t>(address - nearest->begin), nearest->name,
                     nearest->end - nearest->begin);
}

}  // namespace

Bits Step::uniform(std::size_t i) const {
  const Bits first = in(i)[static_cast<std::size_t>(std::countr_zero(lanes_))];
  for_each_lane([&](unsigned lane) {
    if (in(i)[lane] != first) fault(lane, "an operand must be the same in every lane of the warp");
  });
  return first;
}

std::byte* Step::global(unsigned lane, Bits address, std::size_t bytes,
                        std::size_t alignment) const {
  if (address % alignment != 0) {
    fault(lane, "a global access of ", bytes, " bytes is misaligned by ", address % alignment);
  }
  const auto within = [&](Bits begin, Bits end) {
    return address >= begin && address < end && bytes <= end - address;
  };
  const auto workspace = std::bit_cast<Bits>(machine_->grid_workspace.data());
  const std::vector<MemoryRange>& memory = machine_->launch->memory;
  if (std::ranges::none_of(memory, [&](const MemoryRange& r) { return within(r.begin, r.end); }) &&
      !within(workspace, workspace + sizeof(machine_->grid_workspace))) {
    fault(lane, "a global access of ", bytes, " bytes is out of bounds",
          nearest_argument(memory, address));
  }
  return std::bit_cast<std::byte*>(address);
}

SharedPlace Step::shared(unsigned lane, ir::Space space, Bits address, std::size_t bytes,
                         std::size_t alignment) const {
  const Bits rank = address >> rank_shift;
  const std::int64_t offset = shared_offset(address);
  const bool reachable =
      space == ir::Space::cluster ? rank < cluster().blocks.size() : rank == block().rank;
  const ir::SharedAllocation* allocation =
      reachable ? allocation_before(module(), offset) : nullptr;
  if (allocation == nullptr) fault(lane, "a shared access of ", bytes, " bytes is out of bounds");
  if (offset + static_cast<std::int64_t>(bytes) > allocation->offset + allocation->bytes) {
    fault(lane, "a shared access of ", bytes, " bytes is out of bounds: it is at byte ",
          offset - allocation->offset, " of '", allocation->name, "', which spans ",
          allocation->bytes, " bytes");
  }
  if (address % alignment != 0) {
    fault(lane, "a shared access to '", allocation->name, "' is not aligned to ", alignment,
          " bytes");
  }
  Block& owner = cluster().blocks[rank];
  if (owner.running_warps == 0) {
    fault(lane, "'", allocation->name, "' is accessed after its ", block_name(owner),
          " has exited");
  }
  return {.block = &owner, .offset = static_cast<std::uint32_t>(offset)};
}

std::byte* Step::memory(unsigned lane, ir::Space space, Bits address, std::size_t bytes) const {
  if (space == ir::Space::global) return global(lane, address, bytes, bytes);
  return shared(lane, space, address, bytes, bytes).data();
}

MBarrier& Step::mbarrier(unsigned lane, ir::Space space, Bits address) const {
  const SharedPlace place = shared(lane, space, address, 8, 8);
  const auto found = place.block->mbarriers.find(place.offset);
  if (found == place.block->mbarriers.end()) {
    fault(lane, "mbarrier ", mbarrier_name(address), " of ", block_name(*place.block),
          " is used before it is set up; synchronise after making it");
  }
  return found->second;
}

std::string Step::mbarrier_name(Bits address) const {
  const ir::SharedAllocation* allocation = allocation_before(module(), shared_offset(address));
  if (allocation->bytes == 8) return text('\'', allocation->name, '\'');
  return text('\'', allocation->name, "'[", (shared_offset(address) - allocation->offset) / 8, ']');
}

void Step::report(unsigned lane, const std::string& problem) const {
  fail(ErrorKind::fault, op().location, ": ", problem, "\n  in '", ir::row(op().opcode).name,
       "', thread ", warp_->index * warp_size + lane, " of ", block_name(block()), ", kernel '",
       module().name, "', seed ", machine_->launch->seed);
}

std::string block_name(const Block& block) {
  if (block.index[1] == 0 && block.index[2] == 0) return text("block ", block.index[0]);
  return text("block (", joined(block.index, ", "), ')');
}

const HandlerTable& handlers() {
  static const HandlerTable table = [] {
    HandlerTable filled;
    for (const auto family : {simulate_control, simulate_index, simulate_math, simulate_memory,
                              simulate_warp, simulate_barrier, simulate_mbarrier, simulate_tma,
                              simulate_mma, simulate_wgmma, simulate_user}) {
      family(filled);
    }
    return filled;
  }();
  return table;
}

}  // namespace lanewise::detail::sim
