// Flash attention for data-centre Blackwell, in the manner of FlashAttention-4. A block has two
// halves of 128 queries, so the tensor cores serve one while the other's softmax is taken. In a
// step:
//
//   MMA warp     S = Q K'                       O += P V
//   softmax               row max, factor | P
//   correction                            | O *= factor
//
// Tensor memory holds each half's scores S, whose first columns then take its probabilities P, and
// its accumulator O.

#include "attention/arguments.hpp"
#include "attention/output.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::attention {
namespace {

constexpr int halves = 2;
constexpr std::int64_t piece_columns = 16;

/// An f32 for each row, from its softmax warp to its correcting warp.
class Factors {
 public:
  void send(const Value& half, const Tile& factors) {
    empty_[half].wait(sent_ ^ 1);
    store(own(half), factors);
    full_[half].arrive();
    sent_ += 1;
  }

  /// `round` counts those that were received before, for this half.
  [[nodiscard]] Tile receive(const Value& half, const Value& round) const {
    full_[half].wait(round);
    const Tile factors = load(own(half), tmem::row_layout({warp_threads, 1}));
    empty_[half].arrive();
    return factors;
  }

 private:
  [[nodiscard]] SharedTensor own(const Value& half) const {
    return slots_[half].tile({warp_threads, 1}, {warp::index() & 3, 0});
  }

  MBarrier full_{"factors full", tmem_rows, halves};
  MBarrier empty_{"factors empty", tmem_rows, halves};
  SharedTensor slots_{"factors", f32, {halves, tmem_rows, 1}};
  Var sent_{0};
};

class Sm100Attention {
 public:
  Sm100Attention(const AttentionConfig& config, Arguments& args)
      : config_(config),
        tile_keys_(config.tile_keys),
        memory_({.columns = halves * (config.tile_keys + config.value_dim)}),
        arguments_(config, args),
        schedule_(arguments_.sequences, config.tile_queries, args.scalar("paired", i32)),
        queries_("q", {.stages = config.widest_dim() <= 64 ? 2 : 1, .read_by = Reader::tcgen05}),
        keys_(arguments_.key_stream(1)),
        values_(arguments_.value_stream(1)),
        query_stages_(queries_.buffer(
            "q", SharedLayout::swizzled(config.dtype, {config.tile_queries, config.head_dim}))) {}

  void fetch_queries() {
    for_each_tile([&](const QueryWork& work) {
      const SequenceRows& rows = work.tile.sequence.queries;
      const GlobalTensor source = arguments_.q[rows.batch][work.tile.head].window(
          query_stages_[0].shape(), {rows.first + work.tile.first_query, 0});
      when(warp::elect(), [&] {
        // The stage may be busy for a whole tile yet.
        tma::prefetch(query_stages_[0], source);
        queries_.produce([&](const Pipeline::Stage& stage) {
          tma::load(query_stages_[stage.index], source, stage.full);
        });
      });
    });
    when(warp::elect(), [&] { queries_.drain(); });
  }

  void fetch_keys() { stream(keys_); }
  void fetch_values() { stream(values_); }

  void multiply() {
    const TmemTensor memory = memory_.tensor();
    Var round(0);
    for_each_tile([&](const QueryWork& work) {
      when(warp::elect(), [&] {
        const SharedTensor queries = query_stages_[queries_.wait()];
        const auto start_qk = [&](const Value& half, const SharedTensor& keys) {
          tcgen05::mma(scores_in(memory, half),
                       queries.tile({tmem_rows, config_.head_dim}, {half, 0}), keys,
                       {.accumulate = false});
          tcgen05::commit(scores_full_[half]);
        };
        const auto start_pv = [&](const Value& half, const SharedTensor& values,
                                  const Value& adds) {
          tmem::take_over(probabilities_full_[half], round);
          tcgen05::mma(accumulator_in(memory, half), probabilities_in(memory, half),
                       values.transposed(), {.accumulate = adds});
          tcgen05::commit(accumulator_full_[half]);
        };
        // Unrolled, the halves' descriptors would not fit in the uniform registers.
        const SharedTensor first_keys = keys_.wait();
        for (const Value half : range(halves)) start_qk(half, first_keys);
        keys_.release();
        for (const Value step : range(1, work.steps)) {
          const SharedTensor values = values_.wait();
          const SharedTensor keys = keys_.wait();
          for (const Value half : range(halves)) {
            start_pv(half, values, step > 1);
            start_qk(half, keys);
          }
          values_.release();
          keys_.release();
          round += 1;
        }
        queries_.release();
        const SharedTensor last_values = values_.wait();
        for (const Value half : range(halves)) start_pv(half, last_values, work.steps > 1);
        values_.release();
        round += 1;
      });
    });
  }

  /// Each thread has one row. The factor for a tile's last step is its normalizer.
  void take_softmax() {
    const Value half = role::warpgroup_index();
    const TmemTensor memory = memory_.tensor().own_rows();
    const TileLayout layout = tmem::row_layout({warp_threads, tile_keys_});
    OnlineSoftmax softmax = arguments_.softmax_of(layout);
    Output output(arguments_, {.buffers = 0, .rows = warp_threads});
    Var round(0);
    for_each_tile([&](const QueryWork& work) {
      const profile::Span span("tile");
      const Value first_query = work.tile.first_query + warp_threads * role::warp_index();
      const QueryRows rows = rows_of(work.tile, layout, first_query);
      for (const Value step : range(work.steps)) {
        tmem::take_over(scores_full_[half], round);
        const Tile products = tmem::load(scores_in(memory, half), layout);
        tmem::wait_loads();
        const Tile scores = arguments_.scores(products, rows, work.key_tile(step) * tile_keys_);
        const Tile rescale = softmax.track(scores).rescale;
        when(step > 0, [&] { factors_.send(half, rescale); });
        store_probabilities(probabilities_in(memory, half), softmax, scores);
        tmem::hand_over(probabilities_full_[half]);
        round += 1;
      }
      const OnlineSoftmax::Totals totals = softmax.finish();
      factors_.send(half, arguments_.normalizer_of(totals, rows.heads));
      output.aim_at(work.tile, first_query);
      output.write_lse(totals);
    });
  }

  /// Each product with the values waits for this, as well as for its probabilities.
  void correct() {
    const TmemTensor memory = memory_.tensor().own_rows();
    Output output(arguments_, {.columns = piece_columns, .buffers = 6, .rows = warp_threads});
    for (const Value half : range(halves))
      when(warp::elect(), [&] { probabilities_full_[half].arrive(); });
    Var round(0);
    for_each_tile([&](const QueryWork& work) {
      for (const Value step : range(work.steps)) {
        for (const Value half : range(halves)) {
          const Tile factors = factors_.receive(half, round);
          tmem::take_over(accumulator_full_[half], round);
          const TmemTensor accumulator = accumulator_in(memory, half);
          const auto write = [&] {
            const profile::Span span("store");
            output.aim_at(work.tile, work.tile.first_query + tmem_rows * half +
                                         warp_threads * role::warp_index());
            for_each_piece(accumulator, factors, [&](const Tile& piece, const Value& column) {
              output.write_piece(as_output(piece, config_.dtype), column);
            });
          };
          when(step == work.steps - 1, write, [&] { rescale(accumulator, factors); });
          tmem::hand_over(probabilities_full_[half]);
        }
        round += 1;
      }
    });
    output.finish();
  }

  void finish() const { memory_.release(); }

 private:
  void for_each_tile(const std::function<void(const QueryWork&)>& body) const {
    grid::wait_for_previous();
    for (const Value i : range(schedule_.count())) body(arguments_.work_of(schedule_[i]));
  }

  void stream(KeyStream& rows) const {
    for_each_tile([&](const QueryWork& work) {
      const Value head = work.tile.head / arguments_.heads_per_group();
      for (const Value step : range(work.steps))
        rows.fetch(work.tile.sequence, head, work.key_tile(step));
    });
    rows.drain();
  }

  [[nodiscard]] TmemTensor scores_in(const TmemTensor& memory, const Operand& half) const {
    return memory.columns(half.value(i32) * tile_keys_, tile_keys_);
  }
  [[nodiscard]] TmemTensor probabilities_in(const TmemTensor& memory, const Operand& half) const {
    return scores_in(memory, half).as(config_.dtype).columns(0, tile_keys_);
  }
  [[nodiscard]] TmemTensor accumulator_in(const TmemTensor& memory, const Operand& half) const {
    return memory.columns(halves * tile_keys_ + half.value(i32) * config_.value_dim,
                          config_.value_dim);
  }

  void store_probabilities(const TmemTensor& to, OnlineSoftmax& softmax, const Tile& scores) const {
    // The special-function units would take as long as the tensor cores; sm_103a has twice as many.
    // Polynomials need registers, and so does a window.
    const std::int64_t by_polynomial = config_.target != Target::sm_100a ? 0
                                       : config_.limits_left             ? 8
                                                                         : 12;
    const std::int64_t by_hardware = 64 - by_polynomial;
    for (std::int64_t first = 0; first < tile_keys_; first += 64) {
      std::vector<Value> probabilities =
          softmax.weigh(scores.slice(1, first, by_hardware)).values();
      if (by_polynomial > 0) {
        const Tile rest = softmax.weigh(scores.slice(1, first + by_hardware, by_polynomial), true);
        for (const Value& weight : rest.values()) probabilities.push_back(weight);
      }
      tmem::store(to.columns(first, 64),
                  Tile(tmem::row_layout({warp_threads, 64}), probabilities).to(config_.dtype));
    }
    tmem::wait_stores();
  }

  /// Gives `use` the accumulator times their rows' factors, a few columns at a time.
  static void for_each_piece(const TmemTensor& accumulator, const Tile& factors,
                             const std::function<void(const Tile&, const Value& column)>& use) {
    for (const Value column : range(0, constant(i32, accumulator.shape()[1]), piece_columns)) {
      const Tile piece = tmem::load(accumulator.columns(column, piece_columns),
                                    tmem::row_layout({warp_threads, piece_columns}));
      tmem::wait_loads();
      use(f32x2::mul(piece, factors), column);
    }
  }

  static void rescale(const TmemTensor& accumulator, const Tile& factors) {
    when(warp::any(factors.values()[0] != 1), [&] {
      for_each_piece(accumulator, factors, [&](const Tile& piece, const Value& column) {
        tmem::store(accumulator.columns(column, piece_columns), piece);
      });
      tmem::wait_stores();
    });
  }

  const AttentionConfig& config_;
  std::int64_t tile_keys_;
  TensorMemory memory_;
  MBarrier scores_full_{"scores full", 1, halves};
  /// Four warps of each of the softmax and the corrector.
  MBarrier probabilities_full_{"weights full", 8, halves};
  MBarrier accumulator_full_{"sums full", 1, halves};
  Factors factors_;
  AttentionArguments arguments_;
  QueryScheduler schedule_;
  Pipeline queries_;
  KeyStream keys_;
  KeyStream values_;
  SharedTensor query_stages_;
};

}  // namespace

Kernel sm100_kernel(const AttentionConfig& config) {
  const KernelOptions options{
      .target = config.target, .threads = 4 * warpgroup_threads, .allow_advisories = true};
  return trace("attention", options, [&](Arguments& args) {
    Sm100Attention kernel(config, args);
    const auto issue = [&] {
      grid::allow_next();
      when(role::warp_index() == 0, [&] { kernel.multiply(); });
      when(role::warp_index() == 1, [&] { kernel.fetch_keys(); });
      when(role::warp_index() == 2, [&] { kernel.fetch_values(); });
      when(role::warp_index() == 3, [&] { kernel.fetch_queries(); });
    };
    // A softmax thread holds a row of scores; the other two warpgroups halve what is left.
    const int for_softmax = config.tile_keys == 128 ? 200 : 168;
    const int for_others = 256 - for_softmax;
    block::specialize(
        {{.warps = 8,
          .registers = for_softmax,
          .body = [&] { kernel.take_softmax(); },
          .name = "softmax"},
         {.warps = 4,
          .registers = for_others,
          .body = [&] { kernel.correct(); },
          .name = "corrector"},
         {.warps = 4, .registers = for_others, .body = issue, .name = "multiplier and loaders"}});
    kernel.finish();
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
