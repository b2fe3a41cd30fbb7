#pragma once

// Which block takes which tile of rows, where a tile has all the heads that share their keys.

#include "attention/row_tile.hpp"
#include "attention/schedule.hpp"

#include <lanewise/kit/work_queue.hpp>

#include <functional>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

class RowScheduler {
 public:
  using Body = std::function<void(const RowTile&)>;

  /// Declares the schedule, or else the number of splits if there is one. With no
  /// `following_warps`, every warp calls `follow`, and a schedule is dealt by block index.
  RowScheduler(const AttentionConfig& config, const AttentionArguments& arguments, Arguments& args,
               int following_warps = 0)
      : config_(&config), arguments_(&arguments), splits_(constant(i32, 1)) {
    if (config.balances) {
      schedule_.emplace(args);
      if (following_warps > 0) queue_.emplace("items", schedule_->claimed(), following_warps);
    } else if (config.splits_keys) {
      splits_ = args.scalar("splits", i32);
    }
  }

  /// This block's tiles, in the warp that loads the keys.
  void lead(const Body& body) const {
    if (!queue_) return follow(body);
    queue_->lead(schedule_->items(), [&](const Value& item) { body(scheduled(item)); });
  }

  /// The same in the others.
  void follow(const Body& body) const {
    if (queue_) {
      queue_->follow(schedule_->items(), [&](const Value& item) { body(scheduled(item)); });
    } else if (schedule_) {
      for (const Value item : range(block::index(), schedule_->items(), grid::blocks()))
        body(scheduled(item));
    } else {
      deal_evenly(body);
    }
  }

  /// By a role of loaders: its first warp leads and streams the keys, and its second any values.
  void fetch(KeyStream& keys, KeyStream* values) const {
    when(role::warp_index() == 0,
         [&] { lead([&](const RowTile& work) { work.fetch_into(keys); }); });
    if (values == nullptr) return;
    when(role::warp_index() == 1,
         [&] { follow([&](const RowTile& work) { work.fetch_into(*values); }); });
  }

 private:
  [[nodiscard]] RowTile tile_of(const Sequence& sequence, const Value& group,
                                const Value& first_row, const Value& split,
                                const PartPlaces& parts) const {
    const Value heads = arguments_->heads_per_group();
    const Value first = first_row / heads;
    const Value last =
        min((first_row + (config_->tile_rows() - 1)) / heads, sequence.queries.count - 1);
    // Invariant splits must not depend on how the rows fall into tiles.
    const Value takes_all = config_->batch_invariant ? parts.splits > 1 : constant(boolean, false);
    const KeyTiles seen = arguments_->window.tiles(
        sequence, where(takes_all, 0, first), where(takes_all, sequence.queries.count - 1, last),
        config_->tile_keys);
    const Value each = ceil_div(seen.count, parts.splits);
    const Value past = min((split + 1) * each, seen.count);
    return {sequence,
            group,
            group * heads,
            heads,
            first_row,
            first,
            last,
            {parts.first + split, parts.splits, parts.queries},
            seen.first + split * each,
            // The mixed kernel needs a step even of a split with no keys. All of it is masked.
            seen.first + (config_->decodes() ? past : max(past, split * each + 1))};
  }

  /// Neighbouring items have the same split, so they share its keys in the L2 cache. Late rows come
  /// first, since a causal mask makes them the longest.
  [[nodiscard]] RowTile scheduled(const Value& item) const {
    const Schedule::Entry entry = schedule_->with_item(item);
    const Sequence sequence = arguments_->sequences[entry.sequence];
    const Value groups = arguments_->k.extent(1);
    const Value tiles =
        ceil_div(sequence.queries.count * arguments_->heads_per_group(), config_->tile_rows());
    const Value order = (item - entry.first_item) / groups;
    return tile_of(sequence, (item - entry.first_item) % groups,
                   (tiles - 1 - order % tiles) * config_->tile_rows(), order / tiles,
                   {entry.first_part, entry.splits, sequence.queries.count});
  }

  void deal_evenly(const Body& body) const {
    const int rows = config_->tile_rows();
    const GlobalTensor& q = arguments_->q;
    const Value groups = arguments_->k.extent(1);
    const Value items = arguments_->sequences.count() * splits_ * groups;
    // Wide heads have no prefill kernel, so spare blocks take turns at a sequence's tiles.
    const Value turns = config_->is_wide() ? max(grid::blocks() / items, 1) : constant(i32, 1);
    for (const Value share : range(block::index(), items * turns, grid::blocks())) {
      const Value item = share / turns;
      const Sequence sequence = arguments_->sequences[item / groups / splits_];
      const SequenceRows& queries = sequence.queries;
      const PartPlaces parts{(queries.batch * q.extent(1) * q.extent(2) + queries.first) * splits_,
                             splits_, q.extent(2)};
      for (const Value first_row :
           range(share % turns * rows, queries.count * arguments_->heads_per_group(), turns * rows))
        body(tile_of(sequence, item % groups, first_row, item / groups % splits_, parts));
    }
  }

  const AttentionConfig* config_;
  const AttentionArguments* arguments_;
  Value splits_;
  std::optional<Schedule> schedule_;
  std::optional<kit::WorkQueue> queue_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
