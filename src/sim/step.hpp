#pragma once

// One instruction, executed by some lanes of one warp.

#include "sim/state.hpp"

#include <lanewise/error.hpp>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

using ir::Bits;
using ir::Opcode;

std::string block_name(const BlockIndex& index);
[[noreturn]] void report(const Machine& machine, const ir::Op& op, const BlockIndex& block,
                         unsigned thread, const std::string& problem);

/// A place in some block's shared memory.
struct SharedPlace {
  Block* block;
  std::uint32_t offset;
  [[nodiscard]] std::byte* data() const { return block->shared.data() + offset; }
};

/// Asynchronous work keeps a copy, to reach memory and to report a fault at the issuing line.
class Step {
 public:
  Step(Machine& machine, Warp& warp, const Instruction& instruction, Mask lanes)
      : machine_(&machine),
        warp_(&warp),
        instruction_(&instruction),
        lanes_(lanes),
        constants_(machine.program->constants()),
        registers_(warp.registers.data()) {}

  /// Lanes that stay at this instruction, and lanes that go to its target.
  Mask waiting = 0;
  Mask jumping = 0;
  /// When set, a waiting instruction says here what for.
  std::string* explanation = nullptr;

  [[nodiscard]] Machine& machine() const { return *machine_; }
  [[nodiscard]] const ir::Module& module() const { return machine_->program->module(); }
  [[nodiscard]] Warp& warp() const { return *warp_; }
  [[nodiscard]] Block& block() const { return *warp_->block; }
  [[nodiscard]] Cluster& cluster() const { return *block().cluster; }
  [[nodiscard]] const ir::Op& op() const { return *instruction_->op; }
  [[nodiscard]] const Instruction& instruction() const { return *instruction_; }
  [[nodiscard]] bool is_checked() const { return machine_->launch->options->checks; }
  [[nodiscard]] Mask lanes() const { return lanes_; }

  [[nodiscard]] unsigned first_lane() const {
    return static_cast<unsigned>(std::countr_zero(lanes_));
  }
  [[nodiscard]] std::size_t in_count() const { return instruction_->in.size(); }
  [[nodiscard]] std::size_t out_count() const { return instruction_->out.size(); }
  [[nodiscard]] DType in_type(std::size_t i) const { return module().type(op().operands[i]); }
  [[nodiscard]] DType out_type(std::size_t i) const { return module().type(op().results[i]); }
  [[nodiscard]] const Lanes& in(std::size_t i) const {
    const Slot slot = instruction_->in[i];
    return slot < constants_.size() ? constants_[slot] : own(slot);
  }
  [[nodiscard]] Lanes& out(std::size_t i) const { return own(instruction_->out[i]); }
  [[nodiscard]] Lanes& variable(std::size_t i) const { return own(instruction_->in[i]); }
  /// An operand that the hardware needs to be the same in every lane.
  [[nodiscard]] Bits uniform(std::size_t i) const;

  template <class Visit>
  void for_each_lane(const Visit& visit) const {
    for (Mask rest = lanes_; rest != 0; rest &= rest - 1)
      visit(static_cast<unsigned>(std::countr_zero(rest)));
  }

  template <class Explain>
  void wait(Mask lanes, const Explain& explain) {
    waiting |= lanes;
    if (explanation != nullptr) *explanation = explain();
  }

  /// Where an address is, if it is in bounds and aligned. `check::access` also looks for races.
  [[nodiscard]] std::byte* global(unsigned lane, Bits address, std::size_t bytes,
                                  std::size_t alignment) const;
  [[nodiscard]] SharedPlace shared(unsigned lane, ir::Space space, Bits address, std::size_t bytes,
                                   std::size_t alignment) const;
  [[nodiscard]] std::byte* memory(unsigned lane, ir::Space space, Bits address,
                                  std::size_t bytes) const;
  [[nodiscard]] MBarrier& mbarrier(unsigned lane, ir::Space space, Bits address) const;
  /// An address of this block's, as it is in the block of that rank.
  [[nodiscard]] Bits on_block(Bits address, Bits rank) const {
    return address + ((rank - block().rank) << rank_shift);
  }
  /// Such as "shared 'stages' at byte 128".
  [[nodiscard]] std::string place_name(ir::Space space, Bits address) const;

  template <class... Pieces>
  [[noreturn]] void fault(unsigned lane, const Pieces&... pieces) const {
    report(*machine_, op(), block().index, warp_->index * warp_size + lane, text(pieces...));
  }

 private:
  [[nodiscard]] Lanes& own(Slot slot) const { return registers_[slot - constants_.size()]; }

  Machine* machine_;
  Warp* warp_;
  const Instruction* instruction_;
  Mask lanes_;
  std::span<const Lanes> constants_;
  Lanes* registers_;
};

/// Asynchronous bytes land on an mbarrier, on behalf of an issuer who knew `issued`.
void deliver_bytes(const Step& step, unsigned lane, MBarrier& barrier, std::int64_t bytes,
                   const EventPtr& event, const Clock& issued);
/// The same for an asynchronous arrival.
void deliver_arrival(const Step& step, unsigned lane, MBarrier& barrier, const EventPtr& event,
                     const Clock& issued);
/// Such as "lacking 64 bytes".
std::string byte_balance(const MBarrier& barrier);

/// An address as the 16-, 32-, 64- or 128-byte swizzle moves it.
constexpr Bits swizzled(Bits address, Bits row_bytes) {
  return address ^ ((address >> 3) & (row_bytes - 16));
}

using Handler = void (*)(Step&);

class HandlerTable {
 public:
  Handler& operator[](Opcode opcode) { return handlers_.at(static_cast<std::size_t>(opcode)); }
  Handler operator[](Opcode opcode) const { return handlers_[static_cast<std::size_t>(opcode)]; }

 private:
  std::array<Handler, ir::op_table.size()> handlers_{};
};

/// Null for an op that no family simulates.
const HandlerTable& handlers();

void simulate_control(HandlerTable& table);
void simulate_index(HandlerTable& table);
void simulate_math(HandlerTable& table);
void simulate_memory(HandlerTable& table);
void simulate_warp(HandlerTable& table);
void simulate_barrier(HandlerTable& table);
void simulate_mbarrier(HandlerTable& table);
void simulate_tma(HandlerTable& table);
void simulate_mma(HandlerTable& table);
void simulate_wgmma(HandlerTable& table);
void simulate_packed_math(HandlerTable& table);
void simulate_tensor_memory(HandlerTable& table);
void simulate_tcgen05(HandlerTable& table);
void simulate_launch_control(HandlerTable& table);
void simulate_user(HandlerTable& table);

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
