// Where several blocks divided a row's keys, this weighs their parts and adds them.

#include "attention/row_tile.hpp"
#include "attention/schedule.hpp"

#include <algorithm>
#include <bit>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {
namespace {

class Joiner {
 public:
  Joiner(const CombineConfig& config, Arguments& args)
      : config_(config),
        parts_(args),
        out_(args.tensor("out", config.dtype, 4, {.contiguous_axis = std::nullopt})),
        scale_(args.scalar("scale", f32)),
        lse_(config.writes_lse
                 ? std::optional(args.tensor("lse", f32, 4, {.contiguous_axis = std::nullopt}))
                 : std::nullopt),
        sinks_(config.sinks, args),
        offsets_(config.has_query_offsets ? std::optional(args.tensor("query_offsets", i32, 1))
                                          : std::nullopt) {}

  void join_own_row(const Value& splits) const {
    const Value query = block::index() % out_.extent(2);
    const Value head = block::index() / out_.extent(2) % out_.extent(1);
    const Value batch = block::index() / out_.extent(2) / out_.extent(1);
    Value is_used = constant(boolean, true);
    if (offsets_) {
      const GlobalTensor& offsets = *offsets_;
      is_used = (query >= load(offsets(0))) & (query < load(offsets(offsets.extent(0) - 1)));
    }
    when(is_used, [&] { join(batch, head, query, block::index() * splits, splits); });
  }

  void join_scheduled_rows(const Schedule& schedule) const {
    const Sequences sequences{.q = out_, .k = out_, .query_offsets = offsets_};
    const int teams = combine_threads / config_.threads_per_row();
    const Value team = warp::index() / (config_.threads_per_row() / warp_threads);
    for (const Value row :
         range(block::index() * teams + team, schedule.joined_rows(), grid::blocks() * teams)) {
      const Schedule::Entry entry = schedule.with_joined(row);
      const SequenceRows queries = sequences[entry.sequence].queries;
      const Value own = row - entry.first_joined;
      join(queries.batch, own / queries.count, queries.first + own % queries.count,
           entry.first_part + own * entry.splits, entry.splits);
    }
  }

 private:
  [[nodiscard]] TileLayout layout_of_parts() const {
    constexpr int most_registers = 64;
    const int threads = config_.threads_per_row();
    const auto fitting = static_cast<unsigned>(most_registers * threads / config_.value_dim);
    return TileLayout::coalesced({std::min(std::bit_floor(fitting), 32U), config_.value_dim},
                                 threads, 4);
  }

  void join(const Value& batch, const Value& head, const Value& query, const Value& first_part,
            const Value& splits) const {
    const auto part_of = [&](const Value& split) {
      return where(split < splits, first_part + split, -1);
    };
    const auto total_of = [&](const Value& split, int column, float fill) {
      return load(parts_.totals(part_of(split), column), split < splits, fill);
    };
    const TileLayout each = TileLayout::coalesced({most_key_splits}, config_.threads_per_row());
    const Tile maxima = Tile::coordinates(each, 0).map(
        [&](const Value& split) { return total_of(split, 0, -infinity); });
    const Tile row_max = reduce(maxima, 0, combine::max);

    const TileLayout layout = layout_of_parts();
    const std::int64_t at_once = layout.shape()[0];
    // Each lane weighs one part, and a thread adds up its own before it meets the others.
    TileVar weighted(thread::reduce(Tile::full(layout, f32, 0), 0, combine::sum));
    Var total(0.0F);
    for (const Value first : range(0, splits, at_once)) {
      const Tile part =
          load_rows([&](const Value& row) { return parts_.outputs[part_of(first + row)]; }, layout);
      const Value own = where(thread::lane() < at_once, first + thread::lane(), splits);
      const Value peak = total_of(own, 0, -infinity);
      const Value sum = total_of(own, 1, 0);
      const Value share =
          where(peak == -infinity, sum,
                sum * fast::exp2((peak - row_max.values()[0]) * (scale_ * std::numbers::log2e)));
      const Tile shares = Tile::coordinates(layout.reduced(1), 0).map([&](const Value& row) {
        return warp::shuffle(share, row);
      });
      weighted += thread::reduce(part * shares, 0, combine::sum);
      total += share;
    }
    const Value sum = warp::reduce(total, combine::sum);
    const Tile of_keys = log_sum_exp(row_max, Tile::full(row_max.layout(), f32, sum), scale_);
    const Tile heads = Tile::full(row_max.layout(), i32, head);
    const Tile mean = reduce(weighted, 0, combine::sum) * where(sum == 0, 0, fast::rcp(sum));
    const Tile result = sinks_ ? mean * sinks_.keys_share(of_keys, heads).values()[0] : mean;
    store(out_[batch][head][query], as_output(result, config_.dtype));
    if (lse_)
      store((*lse_)[batch][head][query], sinks_ ? sinks_.added_to(of_keys, heads) : of_keys);
  }

  const CombineConfig& config_;
  Parts parts_;
  GlobalTensor out_;
  Value scale_;
  std::optional<GlobalTensor> lse_;
  Sinks sinks_;
  std::optional<GlobalTensor> offsets_;
};

}  // namespace

Kernel combine_kernel(const CombineConfig& config) {
  const KernelOptions options{.target = config.target, .threads = combine_threads};
  return trace("attention_join", options, [&](Arguments& args) {
    const Joiner joiner(config, args);
    grid::wait_for_previous();
    grid::allow_next();
    if (config.balances) {
      joiner.join_scheduled_rows(Schedule(args));
    } else {
      joiner.join_own_row(args.scalar("splits", i32));
    }
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
