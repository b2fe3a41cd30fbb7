#pragma once

// dQ in the pass that holds keys. Both warpgroups' parts of dS meet in shared memory; each then
// computes half of that step's dQ, and a warp of its own adds that to global memory by TMA.
//
// A step's dQ is computed during the next, so the warpgroups need not keep time with each other,
// and one can multiply while the other exponentiates.

#include "attention/sm90_backward_items.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

class QuerySums {
 public:
  static constexpr std::int64_t half = warpgroup::mma_rows;

  /// `d_q` is f32 and starts as zeros.
  QuerySums(const Sm90BackwardConfig& config, const BackwardBatch& batch, const GlobalTensor& d_q)
      : config_(config),
        batch_(batch),
        d_q_(d_q),
        d_scores_("dS",
                  SharedLayout::swizzled(config.dtype, {config.tile_keys, config.tile_queries})
                      .repeated(2)),
        parts_("dQ", SharedLayout::swizzled(f32, {half, half}).repeated(2)) {}

  /// Until both warpgroups have written the last step's dS, and read the one before.
  void await_last_step() const { stepped_[(step_ + 1) & 1].wait((step_ + 3) >> 1, Scope::block); }

  /// This warpgroup's dS, transposed.
  void keep(const Tile& ds, const Value& which) const {
    store(d_scores_[step_ & 1].tile(ds.shape(), {which, 0}), ds);
  }

  /// Of the last step.
  [[nodiscard]] Accumulator start_part(const SharedTensor& keys, const Value& which) const {
    const auto own = [&](const SharedTensor& factor, int axis) {
      return factor.tile({config_.tile_keys, half}, {0, half_of(which, axis)}).transposed();
    };
    Accumulator part({half, half});
    warpgroup::mma(part, own(d_scores_[(step_ + 1) & 1], 0), own(keys, 1), {.accumulate = false});
    return part;
  }

  /// Its fence also covers what `keep` wrote.
  void send(Accumulator& part, int pending) const {
    const Value which = role::warpgroup_index();
    empty_[which].wait(step_, Scope::block);
    store(parts_[which], part.wait(pending));
    publish();
    when(thread::lane() == 0, [&] { full_[which].arrive(); });
  }

  void end_step(bool has_sent) {
    if (!has_sent) publish();
    when(thread::lane() == 0, [&] { stepped_[step_ & 1].arrive(); });
    step_ += 1;
  }

  /// By two warps. In order, each half has a counter that admits the tiles of keys in turn. Items
  /// are claimed in that order, so the one waited for has a block.
  void add(const BackwardItem& item) {
    const SequenceRows& rows = item.sequence.queries;
    // Every tile of keys starts with the last of the queries.
    const Value tiles = item.last_tile + 1;
    BackwardSteps steps(batch_, item);
    steps.take_rest([&](const Value& head, const Value& tile) {
      const Value which = (role::warp_index() + steps.fresh_zero()) & 1;
      const Pointer turn = batch_.counters(
          first_turn + ((rows.batch * batch_.q.extent(1) + head) * tiles + tile) * 2 + which);
      // The whole warp loops: if one lane did, ptxas would use no uniform registers in the kernel.
      if (config_.is_ordered)
        loop_while([&] {
          return warp::shuffle(atomic::load(turn, {.order = MemoryOrder::acquire}), 0) != item.tile;
        });
      when(thread::lane() == 0, [&] {
        if (config_.is_ordered) fence_async_global();
        full_[which].wait(step_, Scope::block);
        const Value row = rows.first + tile * config_.tile_queries + half * half_of(which, 0);
        tma::add(d_q_[rows.batch][head].window({half, half}, {row, half * half_of(which, 1)}),
                 parts_[which]);
        tma::commit();
        tma::wait_read();
        empty_[which].arrive();
        if (!config_.is_ordered) return;
        tma::wait();
        fence_async_global();
        atomic::store(turn, item.tile + 1, {.order = MemoryOrder::release});
      });
      step_ += 1;
    });
  }

 private:
  static void publish() {
    fence_async_shared();
    warp::sync();
  }

  /// The warpgroups divide dQ's longer side.
  [[nodiscard]] Value half_of(const Value& which, int axis) const {
    return (axis == 0) == (config_.tile_queries > half) ? which : constant(i32, 0);
  }

  const Sm90BackwardConfig& config_;
  const BackwardBatch& batch_;
  GlobalTensor d_q_;
  SharedTensor d_scores_;
  SharedTensor parts_;
  MBarrier stepped_{"stepped", backward_warps, 2};
  MBarrier full_{"dQ full", backward_warps / 2, 2};
  MBarrier empty_{"dQ empty", 1, 2};
  /// Over all of the block's items.
  Var step_{0};
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
