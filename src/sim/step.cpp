#include "sim/step.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

constexpr Bits offset_mask = (Bits{1} << rank_shift) - 1;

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
  const Bits first = in(i)[first_lane()];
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
      op().allocation >= 0 ? &module().shared[static_cast<std::size_t>(op().allocation)]
                           : module().allocation_before(offset);
  if (!reachable || offset < 0 || allocation == nullptr)
    fault(lane, "a shared access of ", bytes, " bytes is out of bounds");
  if (offset < allocation->offset ||
      offset + static_cast<std::int64_t>(bytes) > allocation->offset + allocation->bytes) {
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
    fault(lane, "'", allocation->name, "' is accessed after its ", block_name(owner.index),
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
    fault(lane, "mbarrier ", module().mbarrier_name(place.offset), " of ",
          block_name(place.block->index),
          " is used before its set-up is visible; synchronise after making it");
  }
  return found->second;
}

std::string Step::place_name(ir::Space space, Bits address) const {
  if (space != ir::Space::global) {
    const std::int64_t offset = shared_offset(address);
    const ir::SharedAllocation* allocation = module().allocation_before(offset);
    const Block& owner = cluster().blocks[address >> rank_shift];
    return text("shared '", allocation->name, "' at byte ", offset - allocation->offset,
                &owner == &block() ? "" : " in " + block_name(owner.index));
  }
  for (const MemoryRange& range : machine_->launch->memory) {
    if (address >= range.begin && address < range.end)
      return text("global '", range.name, "' at byte ", address - range.begin);
  }
  return "the grid barrier";
}

void report(const Machine& machine, const ir::Op& op, const BlockIndex& block, unsigned thread,
            const std::string& problem) {
  fail(ErrorKind::fault, op.location, ": ", problem, "\n  in '", ir::row(op.opcode).name,
       "', thread ", thread, " of ", block_name(block), ", kernel '",
       machine.program->module().name, "', seed ", machine.launch->options->seed);
}

std::string block_name(const BlockIndex& index) {
  if (index[1] == 0 && index[2] == 0) return text("block ", index[0]);
  return text("block (", joined(index, ", "), ')');
}

const HandlerTable& handlers() {
  static const HandlerTable table = [] {
    HandlerTable filled;
    for (const auto family :
         {simulate_control, simulate_index, simulate_math, simulate_memory, simulate_warp,
          simulate_barrier, simulate_mbarrier, simulate_tma, simulate_mma, simulate_wgmma,
          simulate_packed_math, simulate_tensor_memory, simulate_tcgen05, simulate_launch_control,
          simulate_user}) {
      family(filled);
    }
    return filled;
  }();
  return table;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
