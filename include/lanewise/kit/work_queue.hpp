#pragma once

#include <lanewise/dsl.hpp>

#include <functional>
#include <string>

namespace lanewise::inline LANEWISE_ABI::kit {

/// Deals items in order to a persistent grid, each to the block that is free first. One warp of a
/// block leads, and claims the next item only when it has finished its part of the last.
class WorkQueue {
 public:
  using Body = std::function<void(const Value& item)>;

  /// Make it before `block::specialize` or a block barrier. `claimed` is an i32 in global memory
  /// that starts at 0. A block's first item is its own index, unless it `claims_first`. Items that
  /// wait for earlier ones need that, since a block may not have started.
  WorkQueue(const std::string& name, const Pointer& claimed, int following_warps,
            bool claims_first = false)
      : claimed_(claimed),
        claims_first_(claims_first),
        full_(name + " full", 1, slots),
        empty_(name + " empty", following_warps, slots),
        items_(name, i32, {slots}) {}

  /// By one whole warp, usually the one that runs furthest ahead.
  void lead(const Value& count, const Body& body) const {
    for_each(count, body, [&](const Value& slot, const Value& lap) {
      Var item(0);
      when(thread::lane() == 0, [&] {
        item = (claims_first_ ? constant(i32, 0) : grid::blocks()) + atomic::add(claimed_, 1);
        empty_[slot].wait(lap + 1, Scope::block);
        store(items_(slot), item);
        full_[slot].arrive();
      });
      return item.get();
    });
  }

  /// By each of the following warps.
  void follow(const Value& count, const Body& body) const {
    for_each(count, body, [&](const Value& slot, const Value& lap) {
      Var item(0);
      when(thread::lane() == 0, [&] {
        full_[slot].wait(lap, Scope::block);
        item = load(items_(slot));
        empty_[slot].arrive();
      });
      return item.get();
    });
  }

 private:
  static constexpr int slots = 2;

  /// `next` gives the next item in lane 0.
  void for_each(const Value& count, const Body& body,
                const std::function<Value(const Value& slot, const Value& lap)>& next) const {
    Var item(claims_first_ ? warp::shuffle(next(constant(i32, 0), constant(i32, 0)), 0)
                           : block::index());
    Var passed(claims_first_ ? 1 : 0);
    loop_while([&] { return item < count; },
               [&] {
                 body(item);
                 item = warp::shuffle(next(passed % slots, passed / slots), 0);
                 passed += 1;
               });
  }

  Pointer claimed_;
  bool claims_first_;
  MBarrier full_;
  MBarrier empty_;
  SharedTensor items_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kit
