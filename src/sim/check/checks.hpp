#pragma once

// The checks, as the ops call them. Each does nothing if the launch has checks off, and otherwise
// throws at the first fault.

#include "sim/step.hpp"

namespace lanewise::inline LANEWISE_ABI::detail::sim::check {

// Accesses: races.cpp

/// Null if checks are off. An asynchronous event is in flight until one of the two below.
EventPtr begin(const Step& step, bool asynchronous = false);
void complete_by_wait(const EventPtr& event, const Warp& warp);
void complete_on(const EventPtr& event, const Step& step, const MBarrier& barrier);

/// Checks bounds and alignment in any case. Up to 16 bytes; returns where they are.
std::byte* access(const Step& step, const EventPtr& event, unsigned lane, AccessMode mode,
                  ir::Space space, Bits address, std::size_t bytes);

// Blocks: lifetime.cpp

void cluster_starts(Machine& machine, Cluster& cluster);
void require_started(const Step& step, unsigned lane, const Block& owner);
/// `owner` must have started before the event, and must not exit until it is over.
void visit(const Step& step, const EventPtr& event, unsigned lane, Block& owner);
void warp_exits(Machine& machine, Warp& warp);
/// After any instruction that takes a whole warp or more.
void collective(const Step& step);

// Synchronisation: synchronisation.cpp

void warp_sync(const Step& step);
void barrier_arrival(const Step& step, std::size_t number, bool waits);
void barrier_opens(const Step& step, std::size_t number);
void cluster_arrival(const Step& step, bool relaxed);
void cluster_departure(const Step& step);
void fence(const Step& step);
void proxy_fence(const Step& step);
void atomic(const Step& step, unsigned lane, const std::byte* location);

// Mbarriers: mbarriers.cpp

void mbarrier_set_up(const Step& step, unsigned lane, MBarrier& barrier);
void mbarrier_fence(const Step& step);
/// `asynchronous` is for use by TMA or st.async, which only the fence makes safe.
void mbarrier_use(const Step& step, unsigned lane, const MBarrier& barrier,
                  bool asynchronous = false);
void mbarrier_arrival(const Step& step, unsigned lane, MBarrier& barrier);
/// What the lane has done so far, for asynchronous work to pass on when it completes.
Clock snapshot(const Step& step, unsigned lane);
void mbarrier_phase_completes(const Step& step, unsigned lane, MBarrier& barrier);
void mbarrier_wait_passes(const Step& step, Mask lanes, MBarrier& barrier);

// The registers of wgmma: accumulators.cpp

void variable_touched(const Step& step, Slot slot);
void wgmma_fence(const Step& step);
void product_starts(const Step& step, std::size_t first_accumulator);
void product_completes(const Step& step, std::size_t first_accumulator);

// Tensor memory: tensor_memory.cpp
struct TensorArea {
  Block* block;
  Bits row;
  Bits rows;
  Bits column;
  Bits columns;
};
/// For a load, a store, an allocation or a release. The first two are in flight until their wait.
TensorUsePtr begin_tensor_use(const Step& step, bool asynchronous);
/// For the product that this lane is about to queue; `sums` is as in TensorUse.
TensorUsePtr begin_product(const Step& step, std::uint64_t sums);
/// Checks bounds in any case. Adding to sums counts as an atomic write.
void tensor_access(const Step& step, const TensorUsePtr& use, AccessMode mode,
                   const TensorArea& area);
void tensor_use_completes(const TensorUsePtr& use, Warp& warp);
void tensor_fence(const Step& step);
/// What a commit by this lane passes on, once the warp's first `products` are done.
Clock commit_snapshot(const Step& step, unsigned lane, Time products);

/// "the 'store' at file:line by thread 3 of block 0".
std::string describe(const Event& event, Mask lanes);

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim::check
