#include "sim/check/checks.hpp"
#include "sim/step.hpp"

#include <cstring>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

bool is_pair(const Step& step) { return step.op().attribute(0) == 2; }
Block& peer_of(const Step& step) { return step.cluster().blocks.at(step.block().rank ^ 1U); }

check::TensorArea allocated_area(Block& block) {
  return {&block, 0, TensorMemory::rows, block.tensor_memory.first_column,
          block.tensor_memory.columns};
}

/// A pair's allocation or release may wait for the other block's, or may not. So here it waits, and
/// yet orders nothing. `join` runs once, first.
template <class Join>
bool meets_peer(Step& step, const Join& join) {
  TensorMemory& memory = step.block().tensor_memory;
  if (!std::exchange(step.warp().awaits_peer, true)) {
    join();
    ++memory.pair_calls;
  }
  if (is_pair(step) && peer_of(step).tensor_memory.pair_calls < memory.pair_calls) {
    step.wait(step.lanes(),
              [] { return "waits for a warp of the pair's other block to do the same"; });
    return false;
  }
  step.warp().awaits_peer = false;
  return true;
}

void allocate(Step& step) {
  const auto require_peer_started = [&] {
    if (is_pair(step)) check::require_started(step, 0, peer_of(step));
  };
  if (!meets_peer(step, require_peer_started)) return;
  TensorMemory& memory = step.block().tensor_memory;
  if (memory.relinquished) step.fault(0, "this block has given up its right to allocate");
  if (memory.allocation != nullptr) step.fault(0, "this block already has tensor memory");
  memory.allocation = &step.op();
  memory.columns = step.op().attribute<Bits>(1);
  // Not from column 0 if that can be helped, so that a kernel that assumes it fails.
  memory.first_column = TensorMemory::most_columns - memory.columns;
  memory.words.assign(TensorMemory::rows * TensorMemory::most_columns, ~0U);
  check::tensor_access(step, check::begin_tensor_use(step, false), AccessMode::write,
                       allocated_area(step.block()));
  std::memcpy(check::access(step, check::begin(step), 0, AccessMode::write, ir::Space::shared,
                            step.uniform(0), 4),
              &memory.first_column, 4);
}

void release(Step& step) {
  TensorMemory& memory = step.block().tensor_memory;
  const auto require_unused = [&] {
    if (memory.allocation == nullptr || step.uniform(0) != memory.first_column ||
        step.op().attribute<Bits>(1) != memory.columns) {
      step.fault(0, "this frees tensor memory that is not an allocation of this block's");
    }
    const TensorUsePtr use = check::begin_tensor_use(step, false);
    check::tensor_access(step, use, AccessMode::write, allocated_area(step.block()));
  };
  if (meets_peer(step, require_unused)) memory.allocation = nullptr;
}

/// Where a load's or a store's registers are.
class WarpCopy {
 public:
  WarpCopy(const Step& step, std::size_t registers)
      : by_rows_(step.op().attribute<ir::TmemShape>(0) == ir::TmemShape::rows),
        area_{&step.block(), step.uniform(0) >> 16, by_rows_ ? 32U : 16U, step.uniform(0) & 0xffffU,
              by_rows_ ? registers : 2 * registers} {
    const Bits own = Bits{step.warp().index} % 4 * warp_size;
    if (step.lanes() != ~Mask{0}) step.fault(0, "this instruction needs a warp of 32 threads");
    if (area_.row < own || area_.row + area_.rows > own + warp_size ||
        area_.row % area_.rows != 0) {
      step.fault(0, "warp ", step.warp().index, " can reach only rows ", own, " to ", own + 31,
                 " of tensor memory, ", area_.rows,
                 " aligned ones at a time, but this starts at row ", area_.row, "; use own_rows()");
    }
  }

  [[nodiscard]] const check::TensorArea& area() const { return area_; }

  [[nodiscard]] std::uint32_t& word(std::size_t i, unsigned lane) const {
    TensorMemory& memory = area_.block->tensor_memory;
    if (by_rows_) return memory.at(area_.row + lane, area_.column + i);
    return memory.at(area_.row + lane / 4 + 8 * (i / 2 % 2),
                     area_.column + 8 * (i / 4) + Bits{2} * (lane % 4) + i % 2);
  }

 private:
  bool by_rows_;
  check::TensorArea area_;
};

/// The registers are ready for whatever uses them, but the read lasts until its wait.
void tmem_load(Step& step) {
  const WarpCopy copy(step, step.out_count());
  const TensorUsePtr use = check::begin_tensor_use(step, true);
  check::tensor_access(step, use, AccessMode::read, copy.area());
  for (std::size_t i = 0; i < step.out_count(); ++i)
    step.for_each_lane([&](unsigned lane) { step.out(i)[lane] = copy.word(i, lane); });
  step.warp().tensor_loads.add(
      [use, &warp = step.warp()] { check::tensor_use_completes(use, warp); });
}

void tmem_store(Step& step) {
  std::vector<Lanes> registers;
  for (std::size_t i = 1; i < step.in_count(); ++i) registers.push_back(step.in(i));
  const WarpCopy copy(step, registers.size());
  const TensorUsePtr use = check::begin_tensor_use(step, true);
  check::tensor_access(step, use, AccessMode::write, copy.area());
  step.warp().tensor_stores.add([=, registers = std::move(registers), &warp = step.warp()] {
    for (std::size_t i = 0; i < registers.size(); ++i) {
      for (unsigned lane = 0; lane < warp_size; ++lane)
        copy.word(i, lane) = static_cast<std::uint32_t>(registers[i][lane]);
    }
    check::tensor_use_completes(use, warp);
  });
}

}  // namespace

void simulate_tensor_memory(HandlerTable& table) {
  table[Opcode::tmem_allocate] = allocate;
  table[Opcode::tmem_relinquish] = [](Step& step) {
    step.block().tensor_memory.relinquished = true;
  };
  table[Opcode::tmem_free] = release;
  table[Opcode::tmem_load] = tmem_load;
  table[Opcode::tmem_store] = tmem_store;
  table[Opcode::tmem_wait] = [](Step& step) {
    (step.op().attribute<bool>(0) ? step.warp().tensor_stores : step.warp().tensor_loads).drain();
  };
  table[Opcode::tmem_fence] = [](Step& step) { check::tensor_fence(step); };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
