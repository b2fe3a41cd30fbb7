// Flash attention for every target, by cp.async and mma.sync. Each warp owns 16 or 32 rows. A
// step's values load while its keys are multiplied, and the next keys while its values are.

#include "attention/row_scheduler.hpp"
#include "attention/widening.hpp"

#include <numeric>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {
namespace {

/// Twice the rows halve what is read from shared memory for each product, if they fit in registers.
int rows_per_warp(const AttentionConfig& config) {
  constexpr int one_fragment = 16;
  // Of the accumulator and the scores together.
  constexpr int most_columns_for_two = 176;
  const bool has_extras =
      config.limits_left || config.has_tables() || config.changes_scores() || config.sinks;
  const bool has_room = config.widest_dim() + config.tile_keys <= most_columns_for_two;
  return !config.decodes() && !has_extras && has_room ? 2 * one_fragment : one_fragment;
}

class Sm80Attention {
 public:
  Sm80Attention(const AttentionConfig& config, const AttentionArguments& arguments,
                const RowOutput& output)
      : config_(config),
        arguments_(arguments),
        output_(output),
        rows_(rows_per_warp(config)),
        keys_(config.tile_keys),
        head_dim_(config.head_dim),
        columns_(config.value_dim / config.column_parts()),
        mma_k_(kit::mma_k(TensorCores::mma_sync, config.dtype)),
        q_("q", SharedLayout::swizzled(config.dtype, {config.tile_rows(), head_dim_})),
        k_("k", SharedLayout::swizzled(config.dtype, {keys_, head_dim_})),
        v_("v", SharedLayout::swizzled(config.dtype, {keys_, config.value_dim})) {
    if (!config.cache_dtype) return;
    narrow_k_.emplace("narrow k", SharedLayout::swizzled(*config.cache_dtype, k_.shape()));
    narrow_v_.emplace("narrow v", SharedLayout::swizzled(*config.cache_dtype, v_.shape()));
  }

  void attend(const RowTile& tile) const {
    const profile::Span span("tile");
    const RowTile own = tile.from_row(row_group() * rows_);
    const TileLayout layout = warp::mma_layout({rows_, keys_});
    const QueryRows rows = own.rows(layout);
    OnlineSoftmax softmax = arguments_.softmax_of(layout);
    TileVar accumulator(Tile::full(warp::mma_layout({rows_, columns_}), f32, 0));
    const CacheScales scales = arguments_.cache_scales(tile.key_head);
    when(tile.first_tile < tile.past_tile, [&] {
      copy_rows(q_, tile.line_in(arguments_.q));
      fetch(narrow_k_.value_or(k_), arguments_.k, tile, tile.first_tile);
    });
    for (const Value step : range(tile.first_tile, tile.past_tile)) {
      await_copies(k_, narrow_k_);
      fetch(narrow_v_.value_or(v_), arguments_.v, tile, step);
      const Tile products = scales.on_products(multiply_keys(layout));
      await_copies(v_, narrow_v_);
      when(step + 1 < tile.past_tile,
           [&] { fetch(narrow_k_.value_or(k_), arguments_.k, tile, step + 1); });
      const OnlineSoftmax::Step next = softmax.add(arguments_.scores(products, rows, step * keys_));
      when(next.rescales, [&] { accumulator *= next.rescale; });
      const Tile probabilities = arguments_.probabilities(next.weights, rows, step * keys_);
      for (std::int64_t i = 0; i < keys_ / mma_k_; ++i) {
        accumulator = warp::mma(accumulator, probabilities.slice(1, mma_k_ * i, mma_k_),
                                load(v_.transposed().tile({columns_, mma_k_}, {column_part(), i}),
                                     warp::mma_b_layout({columns_, mma_k_}, v_.dtype())));
      }
    }
    output_.write(own, scales.on_sums(accumulator), softmax.finish(), column_part() * columns_);
  }

 private:
  [[nodiscard]] Value row_group() const { return warp::index() / config_.column_parts(); }
  [[nodiscard]] Value column_part() const { return warp::index() % config_.column_parts(); }

  /// The barrier also frees the buffer that was read last.
  static void await_copies(const SharedTensor& tile, const std::optional<SharedTensor>& narrow) {
    cp_async::wait();
    block::sync();
    if (!narrow) return;
    widen(tile, *narrow);
    block::sync();
  }

  /// Keys past the sequence's end become zeros, and so do values that none of its queries sees.
  void fetch(const SharedTensor& to, const GlobalTensor& tensor, const RowTile& tile,
             const Value& step) const {
    const SequenceRows& keys = tile.sequence.keys;
    const std::optional<GlobalTensor>& pages = arguments_.sequences.page_table;
    const bool hides = &tensor == &arguments_.v && arguments_.window.hides_keys();
    const auto line = [&](const Value& row) {
      const Value key = step * keys_ + row;
      const auto [first_seen, past_seen] = arguments_.window.seen(tile.sequence);
      const Value exists = hides ? (key >= first_seen) & (key < past_seen) : key < keys.count;
      if (!pages) return tensor[keys.batch][tile.key_head][where(exists, keys.first + key, -1)];
      const Value page = load((*pages)(tile.sequence.index, key / tensor.extent(2)), exists, -1);
      return tensor[page][tile.key_head][key % tensor.extent(2)];
    };
    const std::int64_t rows_at_once =
        block::threads() / std::gcd(to.shape()[1] / vector_of(to.dtype()), block::threads());
    // These leave no registers for the addresses of an unrolled copy.
    const bool is_crowded =
        config_.widest_dim() >= widest_accumulator || config_.bias || config_.mask || config_.drops;
    if (is_crowded || hides || arguments_.sequences.has_ragged_keys() ||
        keys_ % rows_at_once != 0) {
      copy_rows(to, line);
    } else {
      cp_async::copy(to, tensor[keys.batch][tile.key_head].window(to.shape(), {step * keys_, 0}),
                     TileLayout::coalesced(to.shape(), block::threads(), vector_of(to.dtype())));
    }
    cp_async::commit();
  }

  [[nodiscard]] Tile multiply_keys(const TileLayout& layout) const {
    const SharedTensor own = q_.tile({rows_, head_dim_}, {row_group(), 0});
    TileVar products(Tile::full(layout, f32, 0));
    const auto add = [&](const SharedTensor& queries, const SharedTensor& keys) {
      for (std::int64_t i = 0; i < keys.shape()[1] / mma_k_; ++i) {
        const Tile rows = load(queries.tile({rows_, mma_k_}, {0, i}),
                               warp::mma_a_layout({rows_, mma_k_}, q_.dtype()));
        products = warp::mma(products, rows,
                             load(keys.tile({keys_, mma_k_}, {0, i}),
                                  warp::mma_b_layout({keys_, mma_k_}, k_.dtype())));
      }
    };
    if (config_.widest_dim() < widest_accumulator) {
      add(own, k_);
    } else {
      // A loop, or the assembler starts more loads than there are registers beside the accumulator.
      const std::int64_t width =
          head_dim_ == widest_accumulator ? 128 : std::gcd(head_dim_, panel_columns);
      for (const Value part : range(head_dim_ / width))
        add(own.tile({rows_, width}, {0, part}), k_.tile({keys_, width}, {0, part}));
    }
    return products;
  }

  const AttentionConfig& config_;
  const AttentionArguments& arguments_;
  const RowOutput& output_;
  std::int64_t rows_;
  std::int64_t keys_;
  std::int64_t head_dim_;
  /// Of the output, in each warp.
  std::int64_t columns_;
  std::int64_t mma_k_;
  SharedTensor q_;
  SharedTensor k_;
  SharedTensor v_;
  /// Where an FP8 cache's tiles land.
  std::optional<SharedTensor> narrow_k_;
  std::optional<SharedTensor> narrow_v_;
};

}  // namespace

Kernel sm80_kernel(const AttentionConfig& config) {
  const KernelOptions options{
      .target = config.target,
      .threads = config.tile_rows() / rows_per_warp(config) * config.column_parts() * warp_threads};
  return trace(config.decodes() ? "attention_decode" : "attention", options, [&](Arguments& args) {
    const AttentionArguments arguments(config, args);
    const RowScheduler schedule(config, arguments, args);
    const RowOutput output(config, arguments, args);
    const Sm80Attention kernel(config, arguments, output);
    grid::wait_for_previous();
    grid::allow_next();
    if (config.decodes()) {
      schedule.follow([&](const RowTile& tile) { kernel.attend(tile); });
      return;
    }
    // A loop over tiles would have the compilers keep every address in a register between them.
    const QueryWork work = arguments.work_of(
        QueryScheduler(arguments.sequences, config.tile_queries, 0)[constant(i32, 0)]);
    const QueryTile& tile = work.tile;
    kernel.attend({tile.sequence,
                   tile.head / arguments.heads_per_group(),
                   tile.head,
                   constant(i32, 1),
                   tile.first_query,
                   tile.first_query,
                   tile.first_query + (config.tile_queries - 1),
                   {},
                   work.keys.first,
                   work.keys.first + work.steps});
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
