#pragma once

// Warp specialisation, and the named barriers that order one group of warps against another.

#include <lanewise/dsl/control.hpp>
#include <lanewise/dsl/hierarchy.hpp>

#include <algorithm>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

struct Role {
  int warps;
  /// Registers for each thread, a multiple of 8 from 24 to 256; 0 keeps the block's even share.
  /// A role that sets this must be made of whole warpgroups.
  int registers = 0;
  std::function<void()> body;
  /// Labels its warps in a profile.
  std::string name{};
};

struct SpecializeOptions {
  /// In a cluster, no block goes on until every block's roles are done. Without this the roles
  /// must themselves keep a block from exiting while a peer can reach it; see `Pipeline::drain`.
  bool sync_cluster_at_end = true;
};

namespace detail {

inline void check_roles(const std::vector<Role>& roles) {
  const Tracer& tracer = at();
  if (tracer.depth() != 1) trace_error("block::specialize cannot be inside a loop, branch or role");
  if (tracer.has_register_budgets)
    trace_error("block::specialize cannot follow one that set register budgets");
  const int share = tracer.module.entry_registers();
  int threads = 0;
  int registers = 0;
  for (const Role& role : roles) {
    if (role.warps < 1 || !role.body) trace_error("a role needs a body and at least one warp");
    if (role.registers != 0 &&
        (role.registers % 8 != 0 || role.registers < 24 || role.registers > 256)) {
      trace_error("a role's registers must be a multiple of 8 from 24 to 256, not ",
                  role.registers);
    }
    threads += role.warps * warp_threads;
    registers += role.warps * warp_threads * (role.registers == 0 ? share : role.registers);
  }
  if (threads != tracer.module.threads) {
    trace_error("the roles have ", threads, " threads but the block has ", tracer.module.threads);
  }
  if (registers > share * threads) {
    trace_error("the roles ask for ", registers, " registers but the block has ", share * threads,
                ", so one would wait forever; lower a budget");
  }
}

/// The assembler honours register budgets only if the roles are arms of one if/else chain.
inline void trace_roles(std::span<const Role> roles, int first_warp) {
  const Role& role = roles.front();
  const auto trace_first = [&] {
    Tracer& tracer = at();
    const Team whole_block = tracer.team;
    tracer.team = {first_warp * warp_threads, role.warps * warp_threads, -1};
    if (role.registers != 0) {
      require_whole_warpgroups("a role with a register budget");
      tracer.has_register_budgets = true;
      emit(Opcode::set_registers, {},
           {role.registers, role.registers >= tracer.module.entry_registers()});
    }
    if (!role.name.empty()) tracer.module.roles.push_back({role.name, first_warp, role.warps});
    role.body();
    tracer.team = whole_block;
  };
  const int next_warp = first_warp + role.warps;
  if (roles.size() == 1) {
    trace_first();
  } else {
    when(warp::index() < next_warp, trace_first, [&] { trace_roles(roles.subspan(1), next_warp); });
  }
}

}  // namespace detail

namespace block {

/// Gives consecutive runs of warps their own code. Barriers and shared memory set up before are
/// visible to every role.
inline void specialize(const std::vector<Role>& roles, SpecializeOptions options = {},
                       CallSite site = {}) {
  detail::at(site);
  detail::check_roles(roles);
  const bool clustered = cluster::blocks() > 1;
  if (clustered) cluster::arrive(MemoryOrder::relaxed);
  // A relaxed arrival publishes barriers, but nothing else.
  if (!clustered || detail::at().has_accessed_memory()) sync();
  if (clustered) cluster::wait();
  detail::trace_roles(roles, 0);
  if (clustered && options.sync_cluster_at_end) cluster::sync(site);
}

}  // namespace block

/// A hardware barrier that opens when `threads` threads, in whole warps, have arrived or synced.
class NamedBarrier {
 public:
  /// Makes `count` barriers; `[i]` picks one.
  NamedBarrier(const std::string& name, int threads, int count = 1, CallSite site = {})
      : number_(allocate(name, threads, count, site)), threads_(threads), count_(count) {}

  NamedBarrier operator[](const Operand& index) const {
    const Value offset = index.value(i32);
    if (const auto i = detail::known(offset); i && (*i < 0 || *i >= count_)) {
      detail::trace_error("barrier ", *i, " of ", count_, " does not exist");
    }
    return {number_ + offset, threads_};
  }

  /// Arrives and waits.
  void sync(CallSite site = {}) const { detail::barrier_sync({number_, site}, threads_); }
  /// Arrives and goes on.
  void arrive(CallSite site = {}) const {
    detail::at(site);
    detail::emit(detail::Opcode::barrier_arrive, {number_}, {threads_});
  }

 private:
  NamedBarrier(const Value& number, int threads) : number_(number), threads_(threads), count_(1) {}

  static Value allocate(const std::string& name, int threads, int count, CallSite site) {
    if (threads > block::threads(site) || threads < 1 || threads % warp_threads != 0) {
      detail::trace_error("barrier '", name, "' needs a multiple of 32 threads up to the block's ",
                          block::threads(), ", not ", threads);
    }
    return constant(i32, detail::allocate_barriers(name, count));
  }

  Value number_;
  int threads_;
  int count_;
};

/// Lets the warpgroups of a role through a section one at a time, in a circle from the first.
class Turns {
 public:
  Turns(const std::string& name, CallSite site = {})
      : count_(role::threads(site) / warpgroup_threads),
        barriers_(name, std::min(2, count_) * warpgroup_threads, count_) {
    detail::require_whole_warpgroups("Turns");
    detail::require_outside_loops("Turns");
    when(role::warpgroup_index() == count_ - 1, [&] { pass(); });
  }

  /// Waits for this warpgroup's turn.
  void take(CallSite site = {}) const {
    if (count_ > 1) barriers_[role::warpgroup_index(site)].sync();
  }
  /// Hands the turn to the next warpgroup.
  void pass(CallSite site = {}) const {
    const Value next = role::warpgroup_index(site) + 1;
    if (count_ > 1) barriers_[where(next == count_, 0, next)].arrive();
  }

 private:
  int count_;
  NamedBarrier barriers_;
};

}  // namespace lanewise::inline LANEWISE_ABI
