#pragma once

// Indices and synchronisation at each level: thread, warp, warpgroup, role, block, cluster, grid.
// Every index is an i32. A function at a level must be reached by all threads of that level.

#include <lanewise/dsl/control.hpp>
#include <lanewise/dsl/math.hpp>
#include <lanewise/dsl/pointer.hpp>

#include <cstdint>

namespace lanewise::inline LANEWISE_ABI {

inline constexpr int warp_threads = 32;
inline constexpr int warpgroup_threads = 128;

namespace detail {

inline Value special(ir::Special first, int axis, CallSite site) {
  at(site);
  if (axis < 0 || axis > 2) trace_error("a grid has axes 0, 1 and 2, not ", axis);
  return pure(Opcode::special, i32, {}, static_cast<int>(first) + axis);
}

/// Division of an index, which is never negative; unsigned division is the cheaper one.
inline Value index_div(const Value& index, const Operand& divisor) {
  return (index.bitcast(u32) / divisor.value(i32).bitcast(u32)).bitcast(i32);
}
inline Value index_rem(const Value& index, const Operand& divisor) {
  return (index.bitcast(u32) % divisor.value(i32).bitcast(u32)).bitcast(i32);
}

inline Value shuffle(ir::ShuffleMode mode, const Value& value, const Value& lane) {
  const DType type = value.dtype();
  if (bit_width(type) == 64) {
    const auto half = [&](const Value& bits) { return shuffle(mode, bits.to(u32), lane).to(u64); };
    const Value low = half(value);
    return (low | (half(value >> 32) << 32)).bitcast(type);
  }
  if (is_narrow_float(type))
    return shuffle(mode, value.bitcast(bits_type(type)), lane).bitcast(type);
  if (bit_width(type) < 32) return shuffle(mode, value.to(u32), lane).to(type);
  return emit(Opcode::shuffle, {value.bitcast(u32), lane}, {mode}, {u32})[0].bitcast(type);
}

inline int whole_warps(int threads) { return (threads + warp_threads - 1) / warp_threads; }

inline void barrier_sync(const Operand& number, int threads) {
  emit(Opcode::barrier_sync, {number.value(i32)}, {whole_warps(threads) * warp_threads});
}

}  // namespace detail

namespace thread {

/// Within the block.
inline Value index(CallSite site = {}) {
  return detail::special(detail::ir::Special::thread, 0, site);
}
/// Within the warp.
inline Value lane(CallSite site = {}) { return index(site) & (warp_threads - 1); }

}  // namespace thread

namespace warp {

/// Within the block.
inline Value index(CallSite site = {}) { return detail::Access::wrap(detail::at(site).warp_index); }

inline void sync(CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::warp_sync);
}

/// True in exactly one lane, the same one every time.
inline Value elect(CallSite site = {}) {
  if (detail::at(site).module.target == Target::sm_80) return thread::lane() == 0;
  return detail::emit(detail::Opcode::elect, {}, {}, {boolean})[0];
}

/// `value` as held by lane `from`.
inline Value shuffle(const Operand& value, const Operand& from) {
  return detail::shuffle(detail::ir::ShuffleMode::index, value.value(), from.value(i32));
}
inline Value shuffle_xor(const Operand& value, const Operand& lane_mask) {
  return detail::shuffle(detail::ir::ShuffleMode::butterfly, value.value(), lane_mask.value(i32));
}
/// From the lane `distance` below; lanes without one keep their own value.
inline Value shuffle_up(const Operand& value, const Operand& distance) {
  return detail::shuffle(detail::ir::ShuffleMode::up, value.value(), distance.value(i32));
}
inline Value shuffle_down(const Operand& value, const Operand& distance) {
  return detail::shuffle(detail::ir::ShuffleMode::down, value.value(), distance.value(i32));
}

/// A u32 whose bit i is lane i's condition.
inline Value ballot(const Operand& condition) {
  return detail::emit(detail::Opcode::ballot, {condition.value(boolean)}, {}, {u32})[0];
}
inline Value any(const Operand& condition) { return ballot(condition) != 0; }
inline Value all(const Operand& condition) { return !any(!condition.value(boolean)); }

}  // namespace warp

namespace warpgroup {

/// Within the block.
inline Value index(CallSite site = {}) { return warp::index(site) >> 2; }
inline Value thread_index(CallSite site = {}) {
  return thread::index(site) & (warpgroup_threads - 1);
}
/// True in exactly one thread of the warpgroup, the same one every time.
inline Value elect(CallSite site = {}) { return ((warp::index(site) & 3) == 0) & warp::elect(); }

}  // namespace warpgroup

namespace detail {

inline void require_whole_warpgroups(const char* what) {
  const Team team = at().team;
  if (team.first_thread % warpgroup_threads != 0 || team.threads % warpgroup_threads != 0) {
    trace_error(what, " needs whole warpgroups of 128 threads, but runs on the ", team.threads,
                " threads from thread ", team.first_thread);
  }
}

}  // namespace detail

namespace warpgroup {

inline void sync(CallSite site = {}) {
  detail::Tracer& tracer = detail::at(site);
  detail::require_whole_warpgroups("warpgroup::sync");
  if (tracer.first_warpgroup_barrier < 0) {
    tracer.first_warpgroup_barrier =
        detail::allocate_barriers("warpgroup", tracer.module.threads / warpgroup_threads);
  }
  detail::barrier_sync(index() + tracer.first_warpgroup_barrier, warpgroup_threads);
}

}  // namespace warpgroup

/// The threads of the enclosing role of `block::specialize`; outside of one, the whole block.
namespace role {

inline int threads(CallSite site = {}) { return detail::at(site).team.threads; }
inline Value thread_index(CallSite site = {}) {
  return thread::index(site) - detail::at().team.first_thread;
}
inline Value warp_index(CallSite site = {}) {
  return warp::index(site) - detail::at().team.first_thread / warp_threads;
}
inline Value warpgroup_index(CallSite site = {}) { return warp_index(site) >> 2; }
/// True in exactly one thread of the role, the same one every time.
inline Value elect(CallSite site = {}) { return (warp_index(site) == 0) & warp::elect(); }

inline void sync(CallSite site = {}) {
  detail::Team& team = detail::at(site).team;
  if (team.barrier < 0) team.barrier = detail::allocate_barriers("role", 1);
  detail::barrier_sync(team.barrier, team.threads);
}

}  // namespace role

namespace block {

inline int threads(CallSite site = {}) { return detail::at(site).block_threads; }
/// Within the grid.
inline Value index(int axis = 0, CallSite site = {}) {
  if (auto& pairing = detail::at(site).pairing; pairing && axis == 0) pairing->sees_block = true;
  return detail::special(detail::ir::Special::block_x, axis, site);
}
inline void sync(CallSite site = {}) { detail::barrier_sync(0, threads(site)); }

}  // namespace block

/// Consecutive blocks along the grid's axis 0. A cluster of one block works on every target.
namespace cluster {

inline int blocks(CallSite site = {}) {
  if (auto& pairing = detail::at(site).pairing) pairing->sees_cluster = true;
  return detail::at().module.cluster;
}
/// Within the grid, along axis 0.
inline Value index(CallSite site = {}) {
  return detail::index_div(block::index(0, site), blocks());
}
/// This block's place in its cluster.
inline Value rank(CallSite site = {}) {
  if (blocks(site) == 1) return constant(i32, 0);
  return detail::special(detail::ir::Special::cluster_rank, 0, site);
}

/// The first half of `sync`. A relaxed arrival is cheaper, and publishes only barrier set-up.
inline void arrive(MemoryOrder order = MemoryOrder::release, CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::cluster_arrive, {}, {order == MemoryOrder::relaxed});
}
inline void wait(CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::cluster_wait);
}
inline void sync(CallSite site = {}) {
  if (blocks(site) == 1) {
    block::sync();
  } else {
    arrive();
    wait();
  }
}

}  // namespace cluster

namespace grid {

inline Value blocks(int axis = 0, CallSite site = {}) {
  return detail::special(detail::ir::Special::grid_x, axis, site);
}
/// Along axis 0.
inline Value clusters(CallSite site = {}) {
  return detail::index_div(blocks(0, site), cluster::blocks());
}
/// Along axis 0, as an i64: a grid can have more than 2^31 threads.
inline Value thread_index(CallSite site = {}) {
  return block::index(0, site).to(i64) * block::threads() + thread::index().to(i64);
}

}  // namespace grid

namespace detail {

inline Value block_count() { return grid::blocks(0) * grid::blocks(1) * grid::blocks(2); }
inline Value linear_block_index() {
  return (block::index(2) * grid::blocks(1) + block::index(1)) * grid::blocks(0) + block::index(0);
}

}  // namespace detail

namespace grid {

/// Lets the kernel start before the stream's previous one has ended, and waits here until it has.
/// Every warp calls it before touching global memory; what comes before overlaps that kernel.
inline void wait_for_previous(CallSite site = {}) {
  detail::ir::Module& module = detail::at(site).module;
  if (module.target == Target::sm_80) return;
  module.starts_early = true;
  detail::emit(detail::Opcode::wait_for_previous);
}

/// Once every block has called this or exited, a next kernel that calls `wait_for_previous` may
/// start.
inline void allow_next(CallSite site = {}) {
  detail::Tracer& tracer = detail::at(site);
  tracer.allowed_next = true;
  if (tracer.module.target == Target::sm_80) return;
  const auto allow = [] { detail::emit(detail::Opcode::allow_next); };
  // One warp speaks for the block, so it must be the one that has taken the tensor memory.
  tracer.tensor_memory_blocks > 0 && tracer.depth() == 1 ? when(warp::index() == 0, allow)
                                                         : allow();
}

/// Makes the kernel's launch cooperative, so its whole grid must fit on the device at once.
inline void sync(CallSite site = {}) {
  detail::at(site).module.cooperative = true;
  detail::require_whole_block("grid::sync");
  block::sync();
  when(thread::index() == 0, [] {
    // The driver's counter. One round of arrivals adds exactly 2^31, so its top bit flips.
    const Value workspace = detail::pure(detail::Opcode::grid_workspace, u64, {});
    const Pointer counter(detail::ir::Space::global, u32, workspace + 4);
    const Value others = (detail::block_count() - 1).to(u32);
    const Value share = where(detail::linear_block_index() == 0, 0x80000000U - others, 1);
    const Value before = atomic::add(counter, share, {.order = MemoryOrder::release});
    loop_while([&] {
      return (atomic::load(counter, {.order = MemoryOrder::acquire}) ^ before) < 0x80000000U;
    });
  });
  block::sync();
}

}  // namespace grid
}  // namespace lanewise::inline LANEWISE_ABI
