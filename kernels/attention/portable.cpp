// Flash attention for every target, by cp.async and mma.sync. Each warp owns 16 or 32 rows. A
// step's values load while its keys are multiplied, and the next keys while its values are.

#include "attention/row_tile.hpp"

#include <numeric>

namespace lanewise::kernels {
namespace {

/// Twice the rows halve what is read from shared memory for each product, if they fit in registers.
int rows_per_warp(const AttentionConfig& config) {
  if (config.decodes() || config.limits_left || config.has_tables() || config.modifiers[0])
    return 16;
  return config.depth + config.tuning.tile_keys <= 176 ? 32 : 16;
}

/// Starts this thread's share of a copy whose rows lie anywhere.
void copy_rows(const SharedTensor& to, const LineOfRow& line) {
  const Shape shape = to.shape();
  const std::int64_t across = std::gcd(shape[1] / 8, 8);
  for (const Value row : range(thread::index() / across, shape[0], block::threads() / across))
    cp_async::copy(to[row], line(row), TileLayout::coalesced({shape[1]}, across, 8));
}

class PortableAttention {
 public:
  PortableAttention(const AttentionConfig& config, const Problem& problem,
                    const RowResults& results)
      : problem_(problem),
        results_(results),
        rows_(rows_per_warp(config)),
        keys_(config.tuning.tile_keys),
        depth_(config.depth),
        q_("q", SharedLayout::swizzled(config.dtype, {config.tuning.tile_queries, depth_})),
        k_("k", SharedLayout::swizzled(config.dtype, {keys_, depth_})),
        v_("v", k_.layout()) {}

  void attend(const RowTile& tile) const {
    const profile::Span span("tile");
    const RowTile own = tile.from_row(warp::index() * rows_);
    const TileLayout layout = warp::mma_layout({rows_, keys_});
    const QueryRows rows = own.rows(layout);
    OnlineSoftmax softmax(layout, problem_.softmax_scale());
    TileVar sums(Tile::full(warp::mma_layout({rows_, depth_}), f32, 0));
    when(tile.first_tile < tile.past_tile, [&] {
      copy_rows(q_, tile.line_in(problem_.q));
      fetch(k_, problem_.k, tile, tile.first_tile);
    });
    for (const Value step : range(tile.first_tile, tile.past_tile)) {
      await_copies();
      fetch(v_, problem_.v, tile, step);
      const Tile products = multiply_keys(layout);
      await_copies();
      when(step + 1 < tile.past_tile, [&] { fetch(k_, problem_.k, tile, step + 1); });
      const OnlineSoftmax::Step next = softmax.add(problem_.scores(products, rows, step * keys_));
      when(next.rescales, [&] { sums *= next.rescale; });
      const Tile weights = next.weights.to(v_.dtype());
      for (std::int64_t i = 0; i < keys_ / 16; ++i) {
        sums = warp::mma(
            sums, weights.slice(1, 16 * i, 16),
            load(v_.transposed().tile({depth_, 16}, {0, i}), warp::mma_b_layout({depth_, 16})));
      }
    }
    results_.write(own, sums, softmax.finish());
  }

 private:
  /// The barrier also frees the buffer that was read last.
  static void await_copies() {
    cp_async::wait();
    block::sync();
  }

  /// Keys past the sequence's end become zeros.
  void fetch(const SharedTensor& to, const GlobalTensor& tensor, const RowTile& tile,
             const Value& step) const {
    const SequenceRows& keys = tile.sequence.keys;
    const std::optional<GlobalTensor>& pages = problem_.sequences.page_table;
    const auto line = [&](const Value& row) {
      const Value key = step * keys_ + row;
      const Value exists = key < keys.count;
      if (!pages) return tensor[keys.batch][tile.key_head][where(exists, keys.first + key, -1)];
      const Value page = load((*pages)(tile.sequence.index, key / tensor.extent(2)), exists, -1);
      return tensor[page][tile.key_head][key % tensor.extent(2)];
    };
    const std::int64_t rows_at_once = block::threads() / std::gcd(depth_ / 8, block::threads());
    // The widest sums leave no registers for the addresses of an unrolled copy.
    if (depth_ == 256 || problem_.sequences.has_ragged_keys() || keys_ % rows_at_once != 0) {
      copy_rows(to, line);
    } else {
      cp_async::copy(to, tensor[keys.batch][tile.key_head].window(to.shape(), {step * keys_, 0}),
                     TileLayout::coalesced(to.shape(), block::threads(), 8));
    }
    cp_async::commit();
  }

  [[nodiscard]] Tile multiply_keys(const TileLayout& layout) const {
    const SharedTensor own = q_.tile({rows_, depth_}, {warp::index(), 0});
    TileVar products(Tile::full(layout, f32, 0));
    const auto add = [&](const SharedTensor& queries, const SharedTensor& keys) {
      for (std::int64_t i = 0; i < keys.shape()[1] / 16; ++i) {
        const Tile rows = load(queries.tile({rows_, 16}, {0, i}), warp::mma_layout({rows_, 16}));
        products = warp::mma(products, rows,
                             load(keys.tile({keys_, 16}, {0, i}), warp::mma_b_layout({keys_, 16})));
      }
    };
    if (depth_ < 256) {
      add(own, k_);
    } else {
      // A loop, or the assembler starts more loads than there are registers beside the sums.
      for (const Value half : range(2))
        add(own.tile({rows_, depth_ / 2}, {0, half}), k_.tile({keys_, depth_ / 2}, {0, half}));
    }
    return products;
  }

  const Problem& problem_;
  const RowResults& results_;
  std::int64_t rows_;
  std::int64_t keys_;
  std::int64_t depth_;
  SharedTensor q_;
  SharedTensor k_;
  SharedTensor v_;
};

}  // namespace

Kernel portable_attention_kernel(const AttentionConfig& config) {
  const AttentionTuning tuning = config.tuning;
  const KernelOptions options{
      .target = config.target,
      .threads = tuning.tile_queries / rows_per_warp(config) * warp_threads};
  return trace(config.decodes() ? "attention_decode" : "attention", options, [&](Arguments& args) {
    const Problem problem(config, args);
    const RowResults results(config, problem, args);
    const PortableAttention kernel(config, problem, results);
    grid::wait_for_previous();
    grid::allow_next();
    if (config.decodes()) {
      for_each_decoding_tile(problem, results.splits(), tuning.tile_keys,
                             [&](const RowTile& tile) { kernel.attend(tile); });
      return;
    }
    // A loop over tiles would have the compilers keep every address in a register between them.
    const QueryWork work = problem.work_of(
        QueryScheduler(problem.sequences, tuning.tile_queries, 0)[constant(i32, 0)]);
    const QueryTile& tile = work.tile;
    kernel.attend({tile.sequence, tile.head / problem.heads_per_group(), tile.head,
                   constant(i32, 1), tile.first_query, tile.first_query,
                   tile.first_query + (tuning.tile_queries - 1), constant(i32, 0), work.keys.first,
                   work.keys.first + work.steps});
  });
}

}  // namespace lanewise::kernels
