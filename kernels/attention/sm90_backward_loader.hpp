#pragma once

// What Hopper's backward kernel brings to shared memory. Rows that the sequence lacks, or that
// nothing sees, become zeros there, and so add nothing to any product.

#include "attention/sm90_backward_items.hpp"

#include <lanewise/kit/attention/key_stream.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

/// The row terms [2,count] of some queries, with zeros past the sequence's end.
inline GlobalTensor query_terms(const BackwardBatch& batch, const SequenceRows& rows,
                                const Value& head, std::int64_t count, const Value& first) {
  return batch.terms[rows.batch * batch.q.extent(1) + head]
      .clipped(1, rows.first + rows.count)
      .window({2, count}, {0, rows.first + first});
}

class BackwardLoader {
 public:
  /// K and V, or Q and dO.
  struct Side {
    KeyStream first;
    KeyStream second;
  };

  BackwardLoader(const Sm90BackwardConfig& config, const BackwardBatch& batch)
      : config_(config),
        batch_(batch),
        held(side(config.holds_keys(), config.held_rows(), 1, 1)),
        streamed(side(!config.holds_keys(), config.streamed_rows(), 2, config.second_stages())) {
    if (!config.holds_keys()) return;
    terms.emplace("terms", PipelineOptions{.stages = 2,
                                           .consumer_warps = backward_warps,
                                           .copying_threads = warp_threads});
    term_stages =
        terms->buffer("lse and delta", SharedLayout::row_major(f32, {2, config.tile_queries}));
  }

  /// By one whole warp.
  void load_tiles(const BackwardItem& item) {
    const bool holds_keys = config_.holds_keys();
    for (const KeyStream* stream : {&held.first, &held.second})
      stream->prefetch(rows_for(item, holds_keys), held_head(item), item.tile);
    Var is_first(true);
    BackwardSteps(batch_, item).take_rest([&](const Value& head, const Value& tile) {
      // The second is free sooner, unless it has only one stage.
      std::array order{&streamed.second, &streamed.first};
      if (config_.second_stages() == 1) std::ranges::reverse(order);
      for (KeyStream* stream : order)
        stream->fetch(rows_for(item, !holds_keys), holds_keys ? head : item.key_head, tile);
      if (loads_held_apart()) return;
      // Their buffers are busy until the last item ends, so one step goes before them.
      when(is_first, [&] {
        load_held(item, held.second);
        load_held(item, held.first);
      });
      is_first = false;
    });
  }

  /// One warp has too few registers to clear the edges of all four.
  [[nodiscard]] bool loads_held_apart() const {
    return config_.pass == BackwardPass::everything &&
           (config_.limits_left || config_.has_query_offsets || config_.has_key_offsets ||
            config_.has_key_lengths || config_.top_left);
  }

  void load_held(const BackwardItem& item, KeyStream& stream) const {
    stream.fetch(rows_for(item, config_.holds_keys()), held_head(item), item.tile);
  }

  /// By another, and by cp.async, since a packed sequence can start at any address.
  void load_terms(const BackwardItem& item) {
    const std::int64_t count = config_.tile_queries;
    BackwardSteps steps(batch_, item);
    steps.take_rest([&](const Value& head, const Value& tile) {
      SequenceRows rows = item.sequence.queries;
      rows.batch = rows.batch + steps.fresh_zero();
      terms->produce([&](const Pipeline::Stage& stage) {
        cp_async::copy((*term_stages)[stage.index],
                       query_terms(batch_, rows, head, count, tile * count),
                       TileLayout::coalesced({2, count}, warp_threads));
      });
    });
  }

 private:
  /// A KeyStream fetches whatever is in the place of the keys.
  static Sequence rows_for(const BackwardItem& item, bool of_keys) {
    const Sequence& all = item.sequence;
    return of_keys ? all : Sequence{all.index, all.keys, all.queries};
  }
  [[nodiscard]] const Value& held_head(const BackwardItem& item) const {
    return config_.holds_keys() ? item.key_head : item.head;
  }

  [[nodiscard]] Side side(bool of_keys, std::int64_t rows, int first_stages,
                          int second_stages) const {
    const Sequences& all = batch_.sequences;
    // Among packed queries, a sequence can have none, and then counts as having no keys.
    const Sequences ragged =
        of_keys && !all.query_offsets ? all : Sequences{all.k, all.q, {}, all.query_offsets};
    const int readers = of_keys && config_.shares_keys() ? backward_warps / 2 : backward_warps;
    const auto stream = [&](const char* name, const GlobalTensor& tensor, std::int64_t depth,
                            int stages) {
      return KeyStream(name, tensor, ragged,
                       {.tile = {rows, depth},
                        .stages = stages,
                        .consumer_warps = readers,
                        .clears_unused = of_keys || config_.holds_keys(),
                        .window = of_keys ? batch_.window : KeyWindow{}});
    };
    return {
        stream(of_keys ? "k" : "q", of_keys ? batch_.k : batch_.q, config_.head_dim, first_stages),
        stream(of_keys ? "v" : "d_out", of_keys ? batch_.v : batch_.d_out, config_.value_dim,
               second_stages)};
  }

  const Sm90BackwardConfig& config_;
  const BackwardBatch& batch_;

 public:
  Side held;
  Side streamed;
  /// Where queries are streamed.
  std::optional<Pipeline> terms;
  std::optional<SharedTensor> term_stages;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
