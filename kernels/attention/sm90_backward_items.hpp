#pragma once

// The items of Hopper's backward kernel, and the steps that its roles all walk. A kernel before it
// lists them, since the search and the divisions would take registers that it does not have.

#include "attention/backward.hpp"

#include <lanewise/dsl.hpp>
#include <lanewise/kit/attention/key_window.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

/// What both kernels take first.
struct BackwardBatch {
  BackwardBatch(const Sm90BackwardConfig& config, Arguments& args);

  GlobalTensor q;
  GlobalTensor k;
  GlobalTensor v;
  GlobalTensor d_out;
  /// [B H,2,Sq]
  GlobalTensor terms;
  Value scale;
  /// Held ones, for each head.
  Value tiles;
  KeyWindow window;
  Sequences sequences;
  /// A row for each, of `item_words`.
  GlobalTensor items;
  /// How many heads stream past an item.
  Value streamed_heads;
  GlobalTensor counters;
};

struct BackwardItem {
  static BackwardItem read(const BackwardBatch& batch, const Value& index);

  Value index;
  Sequence sequence;
  /// Of the gradients that it writes.
  Value head;
  Value key_head;
  /// Of the held side, in its sequence.
  Value tile;
  /// Of the streamed side. There is at least one.
  Value first_tile;
  Value last_tile;
};

/// The streamed tiles of each head in turn, from the last, which most keys have in common.
class BackwardSteps {
 public:
  using Step = std::function<void(const Value& head, const Value& tile)>;

  BackwardSteps(const BackwardBatch& batch, const BackwardItem& item)
      : first_tile_(item.first_tile),
        last_tile_(item.last_tile),
        head_(item.head * batch.streamed_heads),
        tile_(item.last_tile),
        left_((item.last_tile + 1 - item.first_tile) * batch.streamed_heads) {}

  /// A zero that no compiler can hoist out of the loop.
  [[nodiscard]] Value fresh_zero() const { return left_ >> 30; }

  void take_one(const Step& step) {
    step(head_, tile_);
    const Value wraps = tile_ == first_tile_;
    head_ += wraps.to(i32);
    tile_ = where(wraps, last_tile_, tile_ - 1);
    left_ -= 1;
  }
  void take_rest(const Step& step) {
    loop_while([&] { return left_ > 0; }, [&] { take_one(step); });
  }

 private:
  Value first_tile_;
  Value last_tile_;
  Var head_;
  Var tile_;
  Var left_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
