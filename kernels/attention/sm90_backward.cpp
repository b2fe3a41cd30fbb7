// Flash attention, backward. A block holds a tile of keys and keeps their dK and dV in registers
// while the queries stream past. S and dP are computed transposed, so P and dS feed those two
// products from registers. dQ is added up on the way, or else a second pass holds queries.
//
// Each of two warpgroups has 64 of the held rows. Where heads are too wide for one to keep both
// gradients, they share 64 keys: one finds P and dV, and hands P to the other for dS and dK.

#include "attention/sm90_backward_loader.hpp"
#include "attention/sm90_backward_sums.hpp"

#include <lanewise/kit/rows/indexed.hpp>
#include <lanewise/kit/work_queue.hpp>

#include <numbers>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {
namespace {

class Sm90Backward {
 public:
  Sm90Backward(const Sm90BackwardConfig& config, Arguments& args)
      : config_(config), batch_(config, args) {
    if (config.pass == BackwardPass::everything)
      sums_.emplace(config, batch_, args.tensor("d_q", f32, 4));
    const auto gradient = [&](const char* name) {
      return args.tensor(name, config.writes_parts ? f32 : config.dtype, 4, {.vector = 2});
    };
    d_first_ = gradient(config.holds_keys() ? "d_k" : "d_q");
    if (config.holds_keys()) d_v_ = gradient("d_v");
    if (config.shares_keys()) handed_.emplace(rows * config.tile_queries);
  }

  void trace() {
    const kit::WorkQueue queue("items", batch_.counters(claimed_counter),
                               backward_warps + (config_.holds_keys() ? 1 : 0) + (sums_ ? 2 : 0),
                               config_.is_ordered);
    const auto add_queries = [&](const Item& item) {
      if (!loader_.loads_held_apart()) return sums_->add(item);
      when(
          role::warp_index() == 2, [&] { loader_.load_held(item, loader_.held.first); },
          [&] { loader_.load_held(item, loader_.held.second); });
      sums_->add(Item::read(batch_, item.index));
    };
    const auto produce = [&] {
      grid::wait_for_previous();
      grid::allow_next();
      const Value items = item_count();
      const Value warp = role::warp_index();
      when(warp == 0,
           [&] { queue.lead(items, each([&](const Item& item) { loader_.load_tiles(item); })); });
      if (config_.holds_keys())
        when(warp == 1, [&] {
          queue.follow(items, each([&](const Item& item) { loader_.load_terms(item); }));
        });
      if (sums_) when(warp >= 2, [&] { queue.follow(items, each(add_queries)); });
    };
    const auto consume = [&] {
      if (const tma::WriterOptions options = config_.writer(); options.buffers > 0)
        writer_.emplace("gradients", config_.dtype, options);
      grid::wait_for_previous();
      const auto take = [&](void (Sm90Backward::*keep)(const Item&)) {
        queue.follow(item_count(), each(std::bind_front(keep, this)));
      };
      if (handed_) {
        when(
            role::warpgroup_index() == 0, [&] { take(&Sm90Backward::keep_values); },
            [&] { take(&Sm90Backward::keep_keys); });
      } else {
        take(config_.holds_keys() ? &Sm90Backward::keep_both : &Sm90Backward::keep_queries);
      }
      if (writer_) writer_->finish();
    };
    // Clearing the edges takes registers, so the loader has more where the sums leave any.
    const int spare = !sums_ && std::max(config_.head_dim, config_.value_dim) <= 192 ? 8 : 0;
    block::specialize(
        {{.warps = 4, .registers = 24 + 2 * spare, .body = produce, .name = "loader"},
         {.warps = backward_warps, .registers = 240 - spare, .body = consume, .name = "attender"}});
  }

 private:
  using Item = BackwardItem;
  /// Both are negated.
  enum class Term : std::uint8_t { lse, delta };
  /// A warpgroup's.
  static constexpr std::int64_t rows = warpgroup::mma_rows;

  /// P in f32, which each thread leaves for its twin in the other warpgroup.
  struct HandedWeights {
    explicit HandedWeights(std::int64_t count)
        : layout(TileLayout::coalesced({count}, warpgroup_threads, 4)), buffer("P", f32, {count}) {}

    TileLayout layout;
    SharedTensor buffer;
    MBarrier full{"P full", warpgroup_threads};
    MBarrier empty{"P empty", warpgroup_threads};
    Var phase{0};
  };

  void keep_both(const Item& item) {
    Accumulator d_keys({rows, config_.head_dim});
    Accumulator d_values({rows, config_.value_dim});
    const SharedTensor keys = loader_.held.first.wait();
    const SharedTensor values = loader_.held.second.wait();
    BackwardSteps steps(batch_, item);
    const auto step = [&](const Value& tile, bool follows_one) {
      const Value which = role::warpgroup_index() + steps.fresh_zero();
      const Value at = loader_.terms->wait();
      Accumulator scores(layout_.shape());
      Accumulator d_weights(layout_.shape());
      d_weights = for_each_key(line_of(Term::delta, at));
      const SharedTensor queries = loader_.streamed.first.wait();
      warpgroup::mma(scores, own(keys, which), queries, {.accumulate = false});
      const SharedTensor d_rows = loader_.streamed.second.wait();
      warpgroup::mma(d_weights, own(values, which), d_rows);

      // Before the wait, if there are registers for it.
      std::optional<Tile> lse;
      if (config_.tile_queries <= rows) lse = per_query(Term::lse, at);
      const Tile s = scores.wait(1);
      const Tile p = weights(s, lse ? *lse : per_query(Term::lse, at), item, tile);
      const warpgroup::MmaOptions adding{.accumulate = !sums_ || follows_one};
      warpgroup::mma(d_values, p.to(config_.dtype), d_rows.transposed(), adding);
      const TileVar ds((p * d_weights.wait(1)).to(config_.dtype));
      if (follows_one) sums_->await_last_step();
      if (sums_) sums_->keep(ds, which);
      std::optional<Accumulator> d_queries;
      if (follows_one) d_queries.emplace(sums_->start_part(keys, which));
      warpgroup::mma(d_keys, ds.get(), queries.transposed(), adding);
      loader_.terms->release();
      d_values.wait(follows_one ? 2 : 1);
      loader_.streamed.second.release();
      if (follows_one) sums_->send(*d_queries, 1);
      if (sums_) sums_->end_step(follows_one);
      d_keys.wait();
      loader_.streamed.first.release();
    };
    if (sums_) steps.take_one([&](const Value& /*head*/, const Value& tile) { step(tile, false); });
    steps.take_rest(
        [&](const Value& /*head*/, const Value& tile) { step(tile, sums_.has_value()); });
    loader_.held.second.release();
    if (sums_) {
      sums_->await_last_step();
      Accumulator d_queries = sums_->start_part(keys, role::warpgroup_index());
      sums_->send(d_queries, 0);
    }
    loader_.held.first.release();
    write(*d_v_, item, d_values);
    write(*d_first_, item, d_keys * batch_.scale);
  }

  void keep_values(const Item& item) {
    Accumulator d_values({rows, config_.value_dim});
    const SharedTensor keys = loader_.held.first.wait();
    BackwardSteps steps(batch_, item);
    steps.take_rest([&](const Value& /*head*/, const Value& tile) {
      Accumulator scores(layout_.shape());
      warpgroup::mma(scores, own(keys, steps.fresh_zero()), loader_.streamed.first.wait(),
                     {.accumulate = false});
      const Tile lse = per_query(Term::lse, loader_.terms->wait());
      const Tile s = scores.wait();
      loader_.streamed.first.release();
      const Tile p = weights(s, lse, item, tile);
      warpgroup::mma(d_values, p.to(config_.dtype), loader_.streamed.second.wait().transposed());
      handed_->empty.wait(handed_->phase + 1, Scope::block);
      store(handed_->buffer, Tile(handed_->layout, p.values()));
      handed_->full.arrive();
      handed_->phase ^= 1;
      loader_.terms->release();
      d_values.wait();
      loader_.streamed.second.release();
    });
    loader_.held.first.release();
    write(*d_v_, item, d_values);
  }

  void keep_keys(const Item& item) {
    Accumulator d_keys({rows, config_.head_dim});
    const SharedTensor values = loader_.held.second.wait();
    BackwardSteps steps(batch_, item);
    steps.take_rest([&](const Value& /*head*/, const Value& /*tile*/) {
      Accumulator d_weights(layout_.shape());
      warpgroup::mma(d_weights, own(values, steps.fresh_zero()), loader_.streamed.second.wait(),
                     {.accumulate = false});
      const Tile delta = per_query(Term::delta, loader_.terms->wait());
      const Tile dp = d_weights.wait() + delta;
      loader_.streamed.second.release();
      loader_.terms->release();
      handed_->full.wait(handed_->phase, Scope::block);
      const Tile p(layout_, load(handed_->buffer, handed_->layout).values());
      warpgroup::mma(d_keys, (p * dp).to(config_.dtype),
                     loader_.streamed.first.wait().transposed());
      handed_->empty.arrive();
      handed_->phase ^= 1;
      d_keys.wait();
      loader_.streamed.first.release();
    });
    loader_.held.second.release();
    write(*d_first_, item, d_keys * batch_.scale);
  }

  void keep_queries(const Item& item) {
    const GlobalTensor terms =
        query_terms(batch_, item.sequence.queries, item.head, rows, first_row(item));
    const Tile lse = load(terms[0], layout_.reduced(1));
    const Tile delta = load(terms[1], layout_.reduced(1));
    Accumulator d_queries({rows, config_.head_dim});
    const SharedTensor queries = loader_.held.first.wait();
    const SharedTensor d_rows = loader_.held.second.wait();
    BackwardSteps steps(batch_, item);
    steps.take_rest([&](const Value& /*head*/, const Value& tile) {
      const Value which = role::warpgroup_index() + steps.fresh_zero();
      const SharedTensor keys = loader_.streamed.first.wait();
      Accumulator scores(layout_.shape());
      Accumulator d_weights(layout_.shape());
      warpgroup::mma(scores, own(queries, which), keys, {.accumulate = false});
      warpgroup::mma(d_weights, own(d_rows, which), loader_.streamed.second.wait(),
                     {.accumulate = false});
      const Tile p = weights(scores.wait(1), lse, item, tile);
      const Tile dp = d_weights.wait();
      loader_.streamed.second.release();
      warpgroup::mma(d_queries, (p * (dp + delta)).to(config_.dtype), keys.transposed());
      d_queries.wait();
      loader_.streamed.first.release();
    });
    loader_.held.first.release();
    loader_.held.second.release();
    write(*d_first_, item, d_queries * batch_.scale);
  }

  [[nodiscard]] SharedTensor own(const SharedTensor& held, const Value& which) const {
    return held.tile({rows, held.shape()[1]}, {which, 0});
  }
  [[nodiscard]] Value first_row(const Item& item) const {
    const Value first = item.tile * config_.held_rows();
    return handed_ ? first : first + role::warpgroup_index() * rows;
  }
  [[nodiscard]] SharedTensor line_of(Term term, const Value& stage) const {
    return (*loader_.term_stages)[stage][static_cast<int>(term)];
  }
  [[nodiscard]] Tile per_query(Term term, const Value& stage) const {
    return load(line_of(term, stage), layout_.reduced(0));
  }

  /// A load for each register: if they were copies, ptxas would wait for the products in flight.
  [[nodiscard]] Tile for_each_key(const SharedTensor& terms) const {
    return load(relaid(terms, {f32, Layout({rows, config_.tile_queries}, {0, 1})}), layout_);
  }

  /// P, from this step's products of Q and K.
  [[nodiscard]] Tile weights(const Tile& s, const Tile& lse, const Item& item,
                             const Value& tile) const {
    // Rounding a huge score could take the exponent far past 0.
    TileVar p(fast::exp2(min(fma(s, batch_.scale * std::numbers::log2e, lse), 0)));
    const KeyWindow& window = batch_.window;
    const Sequence& sequence = item.sequence;
    // Against the zeros past the last key, dS can overflow f16.
    const bool has_end = config_.has_key_lengths || config_.dtype == f16;
    if (!window.left && !window.right && !has_end) return p;
    const std::int64_t columns = config_.streamed_rows();
    const Value row = first_row(item);
    const Tile own_rows = Tile::coordinates(layout_.reduced(1), 0) + row;
    if (!config_.holds_keys()) {
      when(!window.sees_all(sequence, row, row + (rows - 1), tile * columns, columns),
           [&] { p = max(window.masked(p, sequence, own_rows, tile * columns), 0); });
      return p;
    }
    const Value own_key = window.own_key(sequence, tile * columns);
    Value is_cut = has_end ? row + rows > sequence.keys.count : constant(boolean, false);
    if (window.right) is_cut |= row + (rows - 1) > own_key + *window.right;
    if (window.left) is_cut |= row < own_key + (columns - 1) - *window.left;
    when(is_cut, [&] {
      Tile first = window.right ? own_rows - own_key - *window.right : own_rows * 0;
      if (has_end) first = where(own_rows < sequence.keys.count, first, columns);
      p = where(is_before(layout_, 1, first), 0, p);
      if (window.left)
        p = where(is_before(layout_, 1, own_rows - max(own_key - *window.left, -(1 << 30)) + 1), p,
                  0);
    });
    return p;
  }

  void write(const GlobalTensor& to, const Item& ended, const Tile& sums) {
    // Read again, so that it takes no registers in the loop.
    const Item item = Item::read(batch_, ended.index);
    const SequenceRows& all = held_rows(item);
    const Value first = first_row(item);
    const GlobalTensor head = to[all.batch][item.head];
    const auto by_threads = [&] {
      const auto line = [&](const Value& row) {
        return head[where(config_.is_packed() & (first + row >= all.count), -1,
                          all.first + first + row)];
      };
      store_rows(line, sums.to(to.dtype()));
    };
    if (!writer_) return by_threads();
    const auto by_tma = [&] {
      writer_->store(head.window(sums.shape(), {all.first + first, 0}), sums.to(to.dtype()));
    };
    // TMA stops at the tensor's edge, but not at a packed sequence's.
    config_.is_packed() ? when(first + rows <= all.count, by_tma, by_threads) : by_tma();
  }

  [[nodiscard]] Value item_count() const {
    return config_.is_packed() ? load(batch_.counters(listed_counter)) : batch_.items.extent(0);
  }
  [[nodiscard]] const SequenceRows& held_rows(const Item& item) const {
    return config_.holds_keys() ? item.sequence.keys : item.sequence.queries;
  }

  [[nodiscard]] kit::WorkQueue::Body each(const std::function<void(const Item&)>& job) const {
    return [this, job](const Value& index) { job(Item::read(batch_, index)); };
  }

  const Sm90BackwardConfig& config_;
  BackwardBatch batch_;
  /// Of S and dP.
  TileLayout layout_ = warpgroup::mma_layout({rows, config_.streamed_rows()});
  BackwardLoader loader_{config_, batch_};
  std::optional<QuerySums> sums_;
  std::optional<HandedWeights> handed_;
  /// dK, or dQ.
  std::optional<GlobalTensor> d_first_;
  std::optional<GlobalTensor> d_v_;
  std::optional<tma::Writer> writer_;
};

}  // namespace

Kernel sm90_backward_kernel(const Sm90BackwardConfig& config) {
  // Some forms are at the limit of the registers, and had better run slowly than be refused.
  return trace("attention_backward", {.threads = 384, .allow_advisories = true},
               [&](Arguments& args) { Sm90Backward(config, args).trace(); });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
