#pragma once

#include <lanewise/dsl/pipeline.hpp>
#include <lanewise/dsl.hpp>

#include <functional>
#include <string>

namespace lanewise::inline LANEWISE_ABI::kit {

/// Deals items in order to a persistent grid, each to the block that is free first. One warp of a
/// block leads, and claims the next item only when it has finished its part of the last.
class WorkQueue {
 public:
  using Body = std::function<void(const Value& item)>;

  /// Make it before `block::specialize`. `claimed` is an i32 in global memory that starts at 0.
  WorkQueue(const std::string& name, const Pointer& claimed, int following_warps)
      : claimed_(claimed),
        pipeline_(name, {.stages = stages, .consumer_warps = following_warps}),
        items_(name, i32, {stages}) {}

  /// By one whole warp, usually the one that runs furthest ahead.
  void lead(const Value& count, const Body& body) {
    for_each(count, body, [&] {
      const Pipeline::Stage stage = pipeline_.acquire();
      Var item(0);
      when(thread::lane() == 0, [&] {
        item = grid::blocks() + atomic::add(claimed_, 1);
        store(items_(stage.index), item);
        stage.full.arrive();
      });
      return item.get();
    });
  }

  /// By each of the following warps.
  void follow(const Value& count, const Body& body) {
    for_each(count, body, [&] {
      const Value item = load(items_(pipeline_.wait()));
      pipeline_.release();
      return item;
    });
  }

 private:
  static constexpr int stages = 2;

  static void for_each(const Value& count, const Body& body, const std::function<Value()>& next) {
    Var item(block::index());
    loop_while([&] { return item < count; },
               [&] {
                 body(item);
                 item = warp::shuffle(next(), 0);
               });
  }

  Pointer claimed_;
  Pipeline pipeline_;
  SharedTensor items_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kit
