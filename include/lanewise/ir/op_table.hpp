#pragma once

// Every op is declared here, once. Printing, verifying, value numbering and dead-code removal read
// only this table; src/lower and src/sim have one file for each family.

#include <lanewise/target.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace lanewise::inline LANEWISE_ABI::detail::ir {

// clang-format off
enum class Opcode : std::uint8_t {
  variable, read, write, branch, loop, exit_unless,
  parameter, special, shared_base, grid_workspace, clock, span_mark, mark, undefined, pin,
  add, sub, mul, div, rem, min, max, bit_and, bit_or, bit_xor, shl, shr, popcount,
  neg, abs, fma, sqrt, floor, ceil, round, eq, ne, lt, le, select,
  convert, bitcast, pack, unpack, convert_pack, widen_pair, fma_halves, and_or,
  exp, exp2, log, log2, sin, cos, tanh, erf, pow,
  fast_exp2, fast_log2, fast_rcp, fast_rsqrt, fast_tanh, fast_sin, fast_cos,
  add_x2, mul_x2, fma_x2,
  load, store, store_nibble, atomic, reduce, map_address, fence, copy_async, copy_commit, copy_wait,
  shuffle, ballot, elect, warp_sync,
  barrier_sync, barrier_arrive, cluster_arrive, cluster_wait, set_registers,
  wait_for_previous, allow_next,
  mbarrier_init, mbarrier_arrive, mbarrier_wait, copy_arrive, store_async, fence_mbarrier_init,
  tma_load, tma_store, tma_reduce, bulk_load, bulk_store,
  tma_commit, tma_wait, tma_prefetch, prefetch_map, fence_proxy_async,
  load_matrix, store_matrix, mma_sync,
  wgmma_fence, wgmma_shared, wgmma_registers, wgmma_commit, wgmma_wait,
  tmem_allocate, tmem_relinquish, tmem_free, tmem_load, tmem_store, tmem_wait, tmem_fence,
  tcgen05_shared, tcgen05_tmem, tcgen05_scaled, tcgen05_copy, tcgen05_commit,
  try_cancel, query_cancel,
  print, assertion, inline_ptx,
  count,
};
// clang-format on

enum class Family : std::uint8_t {
  control,
  index,
  math,
  precise_math,
  fast_math,
  packed_math,
  memory,
  warp,
  barrier,
  mbarrier,
  tma,
  mma,
  wgmma,
  tensor_memory,
  tcgen05,
  launch_control,
  user,
};

enum class Effect : std::uint8_t {
  pure,    ///< Depends only on its operands: may be shared and removed.
  reads,   ///< May be removed if unused, never shared.
  writes,  ///< Always kept.
};

/// Who must execute the op together.
enum class Group : std::uint8_t { thread, warp, warpgroup, block, cluster };

enum class Targets : std::uint8_t { every, from_sm_90, only_sm_90a, only_sm_10x, data_centre };

constexpr bool supports(Target target, Targets targets) {
  if (targets == Targets::only_sm_90a) return target == Target::sm_90a;
  if (targets == Targets::data_centre) return target == Target::sm_90a || has_tensor_memory(target);
  if (targets == Targets::only_sm_10x) return has_tensor_memory(target);
  return targets == Targets::every || target != Target::sm_80;
}

/// `types` reads "operands -> results". A word is a type name, or:
///   T, N, I, L   one type shared by the whole op: any, integer or f32, integer, integer or boolean
///   any          any type
///   address      u32 or u64
/// A leading & means a variable, and a trailing * any number of them.
struct OpRow {
  Opcode opcode;
  std::string_view name;
  Family family;
  std::string_view types;
  Effect effect = Effect::pure;
  std::string_view attributes{};
  Group group = Group::thread;
  Targets targets = Targets::every;
};

constexpr auto make_op_table() {
  using O = Opcode;
  using F = Family;
  using enum Effect;
  using enum Group;
  using enum Targets;
  // clang-format off
  return std::to_array<OpRow>({
    {O::variable,       "variable",       F::control, "T -> &T", reads},
    {O::read,           "read",           F::control, "&T -> T", reads},
    {O::write,          "write",          F::control, "&T T ->", writes},
    {O::branch,         "if",             F::control, "boolean ->", writes},
    {O::loop,           "loop",           F::control, "->", writes},
    {O::exit_unless,    "exit_unless",    F::control, "boolean ->", writes},

    {O::parameter,      "parameter",      F::index, "-> any", pure, "index"},
    {O::special,        "special",        F::index, "-> i32", pure, "register"},
    {O::shared_base,    "shared_base",    F::index, "-> u32"},
    {O::grid_workspace, "grid_workspace", F::index, "-> u64"},
    {O::clock,          "clock",          F::index, "-> u32", reads},
    // Generates no code, unless a profiler has replaced it. Its text is the span's name.
    {O::span_mark,      "span",           F::index, "->", writes, "end"},
    // For passes, which take them out again: a place in the code, and a value that cannot be known.
    {O::mark,           "mark",           F::index, "any* ->", writes, "number"},
    {O::undefined,      "undefined",      F::index, "-> u32", reads},
    // The variables have their values by here: a compiler does not put that work off.
    {O::pin,            "pin",            F::index, "&any* ->", writes},

    {O::add,            "add",            F::math, "N N -> N"},
    {O::sub,            "sub",            F::math, "N N -> N"},
    {O::mul,            "mul",            F::math, "N N -> N"},
    {O::div,            "div",            F::math, "N N -> N"},
    {O::rem,            "rem",            F::math, "I I -> I"},
    {O::min,            "min",            F::math, "N N -> N"},
    {O::max,            "max",            F::math, "N N -> N"},
    {O::bit_and,        "and",            F::math, "L L -> L"},
    {O::bit_or,         "or",             F::math, "L L -> L"},
    {O::bit_xor,        "xor",            F::math, "L L -> L"},
    {O::shl,            "shl",            F::math, "I I -> I"},
    {O::shr,            "shr",            F::math, "I I -> I"},
    {O::popcount,       "popcount",       F::math, "u32 -> i32"},
    {O::neg,            "neg",            F::math, "f32 -> f32"},
    {O::abs,            "abs",            F::math, "f32 -> f32"},
    {O::fma,            "fma",            F::math, "f32 f32 f32 -> f32"},
    {O::sqrt,           "sqrt",           F::math, "f32 -> f32"},
    {O::floor,          "floor",          F::math, "f32 -> f32"},
    {O::ceil,           "ceil",           F::math, "f32 -> f32"},
    {O::round,          "round",          F::math, "f32 -> f32"},
    {O::eq,             "eq",             F::math, "N N -> boolean"},
    {O::ne,             "ne",             F::math, "N N -> boolean"},
    {O::lt,             "lt",             F::math, "N N -> boolean"},
    {O::le,             "le",             F::math, "N N -> boolean"},
    {O::select,         "select",         F::math, "boolean T T -> T"},
    {O::convert,        "convert",        F::math, "any -> any"},
    {O::bitcast,        "bitcast",        F::math, "any -> any"},
    // A pair is the unsigned integer that is twice as wide, with the first in its low bits.
    {O::pack,           "pack",           F::math, "T T -> any"},
    {O::unpack,         "unpack",         F::math, "I -> any", pure, "high"},
    {O::convert_pack,   "convert_pack",   F::math, "f32 f32 -> I", pure, "type"},
    // to a pair of f16
    {O::widen_pair,     "widen_pair",     F::math, "I -> u32", pure, "type"},
    {O::fma_halves,     "fma.halves",     F::math, "u32 u32 u32 -> u32", pure, "type"},
    // (a & b) | c. Given two constants, the assembler would take two instructions.
    {O::and_or,         "and_or",         F::math, "u32 u32 u32 -> u32", pure},

    {O::exp,            "exp",            F::precise_math, "f32 -> f32"},
    {O::exp2,           "exp2",           F::precise_math, "f32 -> f32"},
    {O::log,            "log",            F::precise_math, "f32 -> f32"},
    {O::log2,           "log2",           F::precise_math, "f32 -> f32"},
    {O::sin,            "sin",            F::precise_math, "f32 -> f32"},
    {O::cos,            "cos",            F::precise_math, "f32 -> f32"},
    {O::tanh,           "tanh",           F::precise_math, "f32 -> f32"},
    {O::erf,            "erf",            F::precise_math, "f32 -> f32"},
    {O::pow,            "pow",            F::precise_math, "f32 f32 -> f32"},

    {O::fast_exp2,      "fast.exp2",      F::fast_math, "f32 -> f32"},
    {O::fast_log2,      "fast.log2",      F::fast_math, "f32 -> f32"},
    {O::fast_rcp,       "fast.rcp",       F::fast_math, "f32 -> f32"},
    {O::fast_rsqrt,     "fast.rsqrt",     F::fast_math, "f32 -> f32"},
    {O::fast_tanh,      "fast.tanh",      F::fast_math, "f32 -> f32"},
    {O::fast_sin,       "fast.sin",       F::fast_math, "f32 -> f32"},
    {O::fast_cos,       "fast.cos",       F::fast_math, "f32 -> f32"},

    // each operand is two values
    {O::add_x2,         "add.x2",         F::packed_math, "f32 f32 f32 f32 -> f32 f32", pure, "", thread, only_sm_10x},
    {O::mul_x2,         "mul.x2",         F::packed_math, "f32 f32 f32 f32 -> f32 f32", pure, "", thread, only_sm_10x},
    {O::fma_x2,         "fma.x2",         F::packed_math, "f32 f32 f32 f32 f32 f32 -> f32 f32", pure, "", thread, only_sm_10x},

    // address, mask, and what a masked load gives or a store writes
    {O::load,           "load",           F::memory, "address boolean T* -> T*", reads, "space"},
    {O::store,          "store",          F::memory, "address boolean T* ->", writes, "space"},
    // a byte's address, mask, whether to its high half, the value; the other half is left alone
    {O::store_nibble,   "store.nibble",   F::memory, "address boolean boolean u4 ->", writes, "space"},
    {O::atomic,         "atomic",         F::memory, "address T* -> T*", writes, "space operation order scope"},
    // address, mask, consecutive elements; an atomic that returns nothing
    {O::reduce,         "red",            F::memory, "u64 boolean T* ->", writes, "space operation order scope"},
    {O::map_address,    "map_address",    F::memory, "u32 i32 -> u32", pure, "", thread, from_sm_90},
    {O::fence,          "fence",          F::memory, "->", writes, "scope"},
    // destination, source, whether to read the source or else how many bytes; the rest become zeros
    {O::copy_async,     "cp.async",       F::memory, "u32 u64 L ->", writes, "bytes"},
    {O::copy_commit,    "cp.async.commit", F::memory, "->", writes},
    {O::copy_wait,      "cp.async.wait",  F::memory, "->", writes, "pending"},

    {O::shuffle,        "shuffle",        F::warp, "u32 i32 -> u32", reads, "mode", warp},
    {O::ballot,         "ballot",         F::warp, "boolean -> u32", reads, "", warp},
    {O::elect,          "elect",          F::warp, "-> boolean", reads, "", warp, from_sm_90},
    {O::warp_sync,      "warp.sync",      F::warp, "->", writes, "", warp},

    {O::barrier_sync,   "barrier.sync",   F::barrier, "i32 ->", writes, "threads", warp},
    {O::barrier_arrive, "barrier.arrive", F::barrier, "i32 ->", writes, "threads", warp},
    {O::cluster_arrive, "cluster.arrive", F::barrier, "->", writes, "relaxed", cluster, from_sm_90},
    {O::cluster_wait,   "cluster.wait",   F::barrier, "->", writes, "", cluster, from_sm_90},
    {O::set_registers,  "setmaxnreg",     F::barrier, "->", writes, "count increase", warpgroup, data_centre},
    {O::wait_for_previous, "grid.wait_for_previous", F::barrier, "->", writes, "", warp, from_sm_90},
    {O::allow_next,     "grid.allow_next", F::barrier, "->", writes, "", thread, from_sm_90},

    {O::mbarrier_init,  "mbarrier.init",  F::mbarrier, "u32 ->", writes, "arrivals"},
    // barrier, and optionally the bytes to expect
    {O::mbarrier_arrive, "mbarrier.arrive", F::mbarrier, "u32 u32* ->", writes, "space scope"},
    {O::mbarrier_wait,  "mbarrier.wait",  F::mbarrier, "u32 u32 ->", writes, "scope"},
    // Arrives once this thread's cp.async copies so far are done.
    {O::copy_arrive,    "cp.async.arrive", F::mbarrier, "u32 ->", writes},
    // destination, barrier, words
    {O::store_async,    "st.async",       F::mbarrier, "u32 u32 u32* ->", writes, "", thread, from_sm_90},
    {O::fence_mbarrier_init, "fence.mbarrier_init", F::mbarrier, "->", writes, "", thread, from_sm_90},

    // map, shared address, barrier, multicast mask, coordinates innermost first
    {O::tma_load,       "tma.load",       F::tma, "u64 u32 u32 u16 i32* ->", writes, "multicast pair early", thread, from_sm_90},
    {O::tma_store,      "tma.store",      F::tma, "u64 u32 i32* ->", writes, "", thread, from_sm_90},
    {O::tma_reduce,     "tma.reduce",     F::tma, "u64 u32 i32* ->", writes, "space operation order scope", thread, from_sm_90},
    // shared address, global address, bytes, and a load's barrier
    {O::bulk_load,      "bulk.load",      F::tma, "u32 u64 u32 u32 ->", writes, "", thread, from_sm_90},
    {O::bulk_store,     "bulk.store",     F::tma, "u32 u64 u32 ->", writes, "", thread, from_sm_90},
    {O::tma_commit,     "tma.commit",     F::tma, "->", writes, "", thread, from_sm_90},
    {O::tma_wait,       "tma.wait",       F::tma, "->", writes, "pending reads_only", thread, from_sm_90},
    {O::tma_prefetch,   "tma.prefetch",   F::tma, "u64 i32* ->", writes, "", thread, from_sm_90},
    {O::prefetch_map,   "tma.prefetch_map", F::tma, "u64 ->", writes, "", thread, from_sm_90},
    {O::fence_proxy_async, "fence.proxy.async", F::tma, "->", writes, "space", thread, from_sm_90},

    {O::load_matrix,    "ldmatrix",       F::mma, "u32 -> u32*", reads, "transposed", warp},
    {O::store_matrix,   "stmatrix",       F::mma, "u32 u32* ->", writes, "transposed", warp, from_sm_90},
    {O::mma_sync,       "mma.sync",       F::mma, "u32 u32 u32 u32 u32 u32 N N N N -> N N N N", reads, "type b_type", warp},

    // The fence and the wait list the registers that they guard, so no compiler moves a use across.
    {O::wgmma_fence,    "wgmma.fence",    F::wgmma, "&any* ->", writes, "", warpgroup, only_sm_90a},
    // A, B, accumulate, accumulators. A descriptor is its low word, then its high word.
    {O::wgmma_shared,   "wgmma.shared",   F::wgmma, "u32 u32 u32 u32 boolean &N* ->", writes, "type b_type transpose_b transpose_a", warpgroup, only_sm_90a},
    {O::wgmma_registers, "wgmma.registers", F::wgmma, "&u32 &u32 &u32 &u32 u32 u32 boolean &N* ->", writes, "type b_type transpose_b", warpgroup, only_sm_90a},
    {O::wgmma_commit,   "wgmma.commit",   F::wgmma, "->", writes, "", warpgroup, only_sm_90a},
    {O::wgmma_wait,     "wgmma.wait",     F::wgmma, "&any* ->", writes, "pending", warpgroup, only_sm_90a},

    // `blocks` is 1, or 2 for a pair. An allocation writes its address to shared memory.
    {O::tmem_allocate,  "tcgen05.alloc",  F::tensor_memory, "u32 ->", writes, "blocks columns", warp, only_sm_10x},
    {O::tmem_relinquish, "tcgen05.relinquish", F::tensor_memory, "->", writes, "blocks", warp, only_sm_10x},
    {O::tmem_free,      "tcgen05.dealloc", F::tensor_memory, "u32 ->", writes, "blocks columns", warp, only_sm_10x},
    {O::tmem_load,      "tcgen05.ld",     F::tensor_memory, "u32 -> u32*", reads, "shape", warp, only_sm_10x},
    {O::tmem_store,     "tcgen05.st",     F::tensor_memory, "u32 u32* ->", writes, "shape", warp, only_sm_10x},
    {O::tmem_wait,      "tcgen05.wait",   F::tensor_memory, "->", writes, "stores", warp, only_sm_10x},
    {O::tmem_fence,     "tcgen05.fence",  F::tensor_memory, "->", writes, "after", thread, only_sm_10x},

    // D's address, B's descriptor, the instruction descriptor, accumulate, A's descriptor or address
    {O::tcgen05_shared, "tcgen05.mma.shared", F::tcgen05, "u32 u32 u32 u32 boolean u32 u32 ->", writes, "blocks type", thread, only_sm_10x},
    {O::tcgen05_tmem,   "tcgen05.mma.tmem", F::tcgen05, "u32 u32 u32 u32 boolean u32 ->", writes, "blocks type", thread, only_sm_10x},
    // as the first, and then the addresses of A's and B's scales
    {O::tcgen05_scaled, "tcgen05.mma.scaled", F::tcgen05, "u32 u32 u32 u32 boolean u32 u32 u32 u32 ->", writes, "blocks type scale_type", thread, only_sm_10x},
    // 32 rows of 16 bytes, from a descriptor to each quarter of tensor memory
    {O::tcgen05_copy,   "tcgen05.cp",     F::tcgen05, "u32 u32 u32 ->", writes, "blocks", thread, only_sm_10x},
    // A pair's arrives in both blocks.
    {O::tcgen05_commit, "tcgen05.commit", F::tcgen05, "u32 ->", writes, "blocks", thread, only_sm_10x},

    // reply, barrier
    {O::try_cancel,     "try_cancel",     F::launch_control, "u32 u32 ->", writes, "multicast", thread, only_sm_10x},
    // From the reply's words, the index of the cancelled cluster's first block, or -1.
    {O::query_cancel,   "query_cancel",   F::launch_control, "u32 u32 u32 u32 -> i32", reads, "", thread, only_sm_10x},

    {O::print,          "print",          F::user, "any* ->", writes},
    {O::assertion,      "assert",         F::user, "boolean ->", writes},
    {O::inline_ptx,     "inline_ptx",     F::user, "any* -> any*", writes, "callback"},
  });
  // clang-format on
}

inline constexpr auto op_table = make_op_table();

constexpr const OpRow& row(Opcode opcode) { return op_table[static_cast<std::size_t>(opcode)]; }

static_assert(
    [] {
      for (std::size_t i = 0; i < op_table.size(); ++i) {
        if (op_table[i].opcode != static_cast<Opcode>(i)) return false;
      }
      return op_table.size() == static_cast<std::size_t>(Opcode::count);
    }(),
    "the table must list the opcodes in order");

}  // namespace lanewise::inline LANEWISE_ABI::detail::ir
