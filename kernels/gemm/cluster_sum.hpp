#pragma once

// Adds up the accumulators of a cluster's blocks. Each warp's rows are cut into parts, which are
// dealt to the blocks in turn. A part's owner is sent the others' sums and adds them in a fixed
// order, so the result is deterministic and needs no workspace.

#include "gemm/tiles.hpp"

#include <lanewise/dsl.hpp>

#include <functional>
#include <optional>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

class ClusterSum {
 public:
  /// Make it before `block::specialize`. `stages` may be overwritten once the products are done.
  ClusterSum(const SplitBudget& budget, int products, const SharedTensor& stages, DType type)
      : budget_(budget),
        products_(products),
        layout_(warp::mma_layout({SplitBudget::warp_rows, budget.part_columns})),
        // A thread's values go to the same thread of another block, so any layout will do.
        in_transit_(TileLayout::coalesced({SplitBudget::warp_rows * budget.part_columns},
                                          warp_threads, 4)) {
    if (cluster::blocks() == 1) return;
    const SharedLayout inboxes = SharedLayout::row_major(
        type, {budget.inboxes, cluster::blocks() - 1, products, in_transit_.shape()[0]});
    inboxes_ = budget.reuses_stages ? relaid(stages, inboxes) : SharedTensor("sums", inboxes);
    arrived_.emplace("sums arrived", 1, budget.inboxes);
    if (budget.reuses_stages) free_.emplace("stages free", budget.warps * cluster::blocks());
  }

  /// Of one part.
  [[nodiscard]] const TileLayout& layout() const { return layout_; }
  /// Which of its parts this warp finishes; none if that is past the last.
  [[nodiscard]] Value own_part() const {
    const int blocks = cluster::blocks();
    return (cluster::rank() + blocks - first_part() % blocks) % blocks;
  }

  /// Numbers the parts that this block finishes.
  [[nodiscard]] Value own_inbox() const { return (first_part() + own_part()) / cluster::blocks(); }

  /// `finish` gets this warp's part of each product, if it has one. `has_work` is the same in this
  /// warp of every block.
  void join(const Tile& partial, const Value& has_work,
            const std::function<void(const std::vector<Tile>&)>& finish) const {
    if (free_) {
      when(thread::lane() < cluster::blocks(), [&] { free_->on_block(thread::lane()).arrive(); });
      free_->wait(0);
    }
    when(has_work, [&] {
      const Value own = own_part();
      for (int part = 0; inboxes_ && part < budget_.parts; ++part)
        when(own != part, [&] { send(partial, part); });
      when(own < budget_.parts, [&] { finish(totals(partial, own)); });
    });
  }

 private:
  [[nodiscard]] Value first_part() const { return role::warp_index() * budget_.parts; }

  [[nodiscard]] Tile part_of(const Tile& partial, int product, int part) const {
    const std::int64_t columns = budget_.part_columns;
    return {in_transit_,
            partial.slice(1, (product * budget_.parts + part) * columns, columns).values()};
  }

  void send(const Tile& partial, int part) const {
    const int blocks = cluster::blocks();
    const Value owner = (first_part() + part) % blocks;
    const Value inbox = (first_part() + part) / blocks;
    const Value sender = cluster::rank() - (cluster::rank() > owner).to(i32);
    for (int product = 0; product < products_; ++product) {
      cluster::send((*inboxes_)[inbox][sender][product], part_of(partial, product, part),
                    (*arrived_)[inbox], owner);
    }
  }

  [[nodiscard]] std::vector<Tile> totals(const Tile& partial, const Value& own) const {
    const int senders = cluster::blocks() - 1;
    const Value inbox = own_inbox();
    if (arrived_) {
      const std::int64_t bytes = bytes_of(f32, in_transit_.shape()[0] * products_ * senders);
      when(warp::elect(), [&] { (*arrived_)[inbox].arrive_expecting(bytes); });
      (*arrived_)[inbox].wait(0);
    }
    std::vector<Tile> result;
    for (int product = 0; product < products_; ++product) {
      Tile total = part_of(partial, product, 0);
      for (int part = 1; part < budget_.parts; ++part)
        total = where(own == part, part_of(partial, product, part), total);
      for (int sender = 0; sender < senders; ++sender)
        total += load((*inboxes_)[inbox][sender][product], in_transit_);
      result.emplace_back(layout_, total.values());
    }
    return result;
  }

  SplitBudget budget_;
  int products_;
  TileLayout layout_;
  TileLayout in_transit_;
  std::optional<SharedTensor> inboxes_;
  std::optional<MBarrier> arrived_;
  std::optional<MBarrier> free_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
