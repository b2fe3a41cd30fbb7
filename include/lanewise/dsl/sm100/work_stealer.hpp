#pragma once

#include <lanewise/dsl/sm90/mbarrier.hpp>
#include <lanewise/dsl/sm90/tma.hpp>

#include <functional>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// Cluster launch control. Launch a cluster for each piece of work, along axis 0 alone. Those that
/// are running cancel those that have not started, and do their work as well.
///
/// No block may exit before the others of its cluster are done here, so synchronise it afterwards.
class WorkStealer {
 public:
  /// Takes the index of the cluster whose work is next; first the block's own.
  using Body = std::function<void(const Value& cluster)>;

  /// In each block one warp leads, and `followers` others follow. Make it before
  /// `block::specialize`.
  WorkStealer(const std::string& name, int followers, CallSite site = {})
      : replies_(name, SharedLayout::row_major(u32, {4}).repeated(stages), site),
        full_(name + " full", 1, stages),
        empty_(name + " empty", (followers + 1) * cluster::blocks(), stages) {}

  /// By the warp that is furthest ahead, which asks for more work as it starts on each piece.
  void lead(const Body& body, CallSite site = {}) const {
    detail::at(site);
    for_each(true, body);
  }

  /// By whole warps.
  void follow(const Body& body, CallSite site = {}) const {
    detail::at(site);
    for_each(false, body);
  }

 private:
  /// So the leader can be three pieces ahead of the last follower.
  static constexpr int stages = 4;
  static constexpr int reply_bytes = 16;

  void for_each(bool asks, const Body& body) const {
    Var first_block(block::index());
    Var position(0);
    loop_while([&] { return first_block >= 0; },
               [&] {
                 const Value stage = position & (stages - 1);
                 const Value lap = position >= stages;
                 if (asks) when(warp::elect(), [&] { ask(stage, lap); });
                 body(detail::index_div(first_block, cluster::blocks()));
                 first_block = receive(stage, lap);
                 position = (position + 1) & (2 * stages - 1);
               });
  }

  void ask(const Value& stage, const Value& lap) const {
    when(cluster::rank() == 0, [&] { empty_[stage].wait(!lap); });
    full_[stage].arrive_expecting(reply_bytes);
    when(cluster::rank() == 0, [&] {
      detail::emit(detail::Opcode::try_cancel,
                   {replies_(stage, 0).address(), full_[stage].address()}, {cluster::blocks() > 1});
    });
  }

  [[nodiscard]] Value receive(const Value& stage, const Value& lap) const {
    full_[stage].wait(lap);
    // One lane reads, so that its own arrival can vouch for the read.
    const Value reads = thread::lane() == 0;
    Var first_block(0);
    when(reads, [&] {
      const std::vector<Value> reply =
          detail::load_vector(replies_(stage, 0), 4, constant(boolean, true), constant(u32, 0));
      first_block = detail::emit(detail::Opcode::query_cancel, reply, {}, {i32})[0];
      fence_async_shared();
    });
    // After this every lane has passed the wait, and the read is over, so the arrival has nothing
    // to release. A wider scope would cost a memory barrier.
    const Value shared = warp::shuffle(first_block, 0);
    const MBarrier empty = empty_[stage];
    when(reads, [&] { (cluster::blocks() > 1 ? empty.on_block(0) : empty).arrive(Scope::block); });
    return shared;
  }

  SharedTensor replies_;
  MBarrier full_;
  MBarrier empty_;
};

}  // namespace lanewise::inline LANEWISE_ABI
