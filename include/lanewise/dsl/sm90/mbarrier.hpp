#pragma once

#include <lanewise/dsl/hierarchy.hpp>
#include <lanewise/dsl/shared_tensor.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

namespace lanewise::inline LANEWISE_ABI {

/// A barrier in shared memory. A phase completes when it has had all its arrivals and all the
/// bytes it was told to expect; then the next phase begins.
class MBarrier {
 public:
  /// Makes `count` barriers; `[i]` picks one. Thread 0 sets them up, so synchronise the block, or
  /// the cluster if peers use them, before any use. `block::specialize` does that.
  MBarrier(const std::string& name, int arrivals, int count = 1, CallSite site = {})
      : address_(allocate(name, arrivals, count, site)), count_(count) {
    when(thread::index() == 0, [&] {
      for (int i = 0; i < count; ++i) {
        detail::emit(detail::Opcode::mbarrier_init, {address_ + i * bytes_each}, {arrivals});
      }
      if (detail::at().module.target != Target::sm_80)
        detail::emit(detail::Opcode::fence_mbarrier_init);
    });
  }

  MBarrier operator[](const Operand& index) const {
    const Value offset = detail::as_index(index, i32).to(u32);
    if (const auto i = detail::known(offset); i && *i >= count_) {
      detail::trace_error("barrier ", *i, " of ", count_, " does not exist");
    }
    return {address_ + offset * bytes_each, 1, block_};
  }

  /// The same barrier in another block of the cluster, which can be arrived on but not waited for.
  [[nodiscard]] MBarrier on_block(const Operand& rank) const {
    return {address_, count_, rank.value(i32)};
  }

  /// A u32; for use in inline PTX.
  [[nodiscard]] Value address(CallSite site = {}) const {
    detail::at(site);
    return block_ ? detail::on_block(address_, *block_) : address_;
  }

  /// One arrival for each calling thread. It releases the thread's earlier accesses to `scope`:
  /// by default the block, or the cluster for another block's barrier.
  void arrive(std::optional<Scope> scope = {}, CallSite site = {}) const {
    signal({address(site)}, scope);
  }

  /// Adds to the bytes that this phase waits for, and arrives.
  void arrive_expecting(const Operand& bytes, std::optional<Scope> scope = {}) const {
    if (detail::at(bytes.site()).module.target == Target::sm_80)
      detail::trace_error("counting bytes does not exist on sm_80; use cp_async::arrive");
    signal({address(bytes.site()), detail::as_index(bytes, i32).to(u32)}, scope);
  }

  /// Waits until the phase of this parity, 0 for the first, is complete; a new barrier counts as
  /// having completed parity 1. It acquires from `scope`: by default the whole cluster.
  void wait(const Operand& parity, std::optional<Scope> scope = {}) const {
    const Value phase = parity.value().to(u32) & 1;
    require_local("wait");
    const Scope widest = cluster::blocks() > 1 ? Scope::cluster : Scope::block;
    detail::emit(detail::Opcode::mbarrier_wait, {address_, phase},
                 {checked(scope.value_or(widest))});
  }

  friend Value local_address_of(const MBarrier& barrier, const char* what) {
    barrier.require_local(what);
    return barrier.address_;
  }

 private:
  static constexpr int bytes_each = 8;

  MBarrier(const Value& address, int count, std::optional<Value> block)
      : address_(address), count_(count), block_(std::move(block)) {}

  static Value allocate(const std::string& name, int arrivals, int count, CallSite site) {
    if (detail::at(site).depth() != 1) {
      detail::trace_error("mbarrier '", name, "' must be made outside any loop, branch or role");
    }
    if (arrivals < 1 || arrivals >= 1 << 20 || count < 1) {
      detail::trace_error("mbarrier '", name,
                          "' needs 1 to 2^20 - 1 arrivals and a positive count");
    }
    return detail::allocate_shared(name, std::int64_t{count} * bytes_each, bytes_each);
  }

  static Scope checked(Scope scope) {
    if (scope > Scope::cluster)
      detail::trace_error("an mbarrier's scope is the block or the cluster");
    detail::require_scope(scope);
    return scope;
  }

  void require_local(const char* what) const {
    if (block_) detail::trace_error(what, " cannot use another block's mbarrier");
  }

  void signal(const std::vector<Value>& operands, std::optional<Scope> scope) const {
    using detail::ir::Space;
    detail::emit(detail::Opcode::mbarrier_arrive, operands,
                 {block_ ? Space::cluster : Space::shared,
                  checked(scope.value_or(block_ ? Scope::cluster : Scope::block))});
  }

  Value address_;
  int count_;
  std::optional<Value> block_;
};

namespace cp_async {

/// One arrival for each calling thread, which happens once its copies so far are done.
inline void arrive(const MBarrier& barrier, CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::copy_arrive, {local_address_of(barrier, "cp_async::arrive")});
}

}  // namespace cp_async
}  // namespace lanewise::inline LANEWISE_ABI
