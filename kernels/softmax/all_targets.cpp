// Each thread summarises its own share of a row, the summaries are combined across the block, the
// cluster or the grid, and each thread writes its share.

#include "softmax/config.hpp"
#include "softmax/row.hpp"

#include <lanewise/dsl.hpp>

#include <numbers>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::softmax {
namespace {

/// For each thread, where a row is walked in a loop.
constexpr int chunk_values = 32;

/// Of part of a row: its maximum, and the sum of its exponentials relative to that.
struct Summary {
  Value row_max;
  Value sum;
};

/// exp(x - row_max). A part that is all -infinity gives zeros, since the rest of its row may not
/// be.
template <class Values>
Values exp_below(const Values& x, const Value& row_max) {
  return fast::exp2((x - where(row_max == -infinity, 0, row_max)) * std::numbers::log2e);
}

Value own(const Tile& tile, const Combine& combine) {
  return thread::reduce(tile, 0, combine).values()[0];
}

/// Of this thread's values and whatever it has seen before.
Summary summarised(const Tile& values, const std::optional<Summary>& before) {
  const Value row_max =
      max(own(values, combine::max), before ? before->row_max : values.values()[0]);
  const Value sum = own(exp_below(values, row_max), combine::sum);
  return {row_max, before ? fma(before->sum, exp_below(before->row_max, row_max), sum) : sum};
}

std::optional<Summary> of_edge(const std::optional<Value>& edge) {
  if (!edge) return std::nullopt;
  return Summary{*edge, exp_below(*edge, *edge)};
}

Summary summarised(const Loop<>& chunks, const std::function<Tile(const Value&)>& read,
                   const std::optional<Summary>& before) {
  Var row_max(before ? before->row_max : constant(f32, -infinity));
  Var sum(before ? before->sum : constant(f32, 0));
  for (const Value chunk : chunks) {
    const Summary next = summarised(read(chunk), Summary{row_max, sum});
    row_max = next.row_max;
    sum = next.sum;
  }
  return {row_max, sum};
}

/// Combines the parts along the tiles' one axis.
Summary combined(const Tile& maxima, const Tile& sums) {
  const Value row_max = reduce(maxima, 0, combine::max).values()[0];
  return {row_max, reduce(sums * exp_below(maxima, row_max), 0, combine::sum).values()[0]};
}

/// Combines the summaries of a row's threads, in every block of the cluster. Make it while loads
/// are in flight, since it waits for the cluster to start.
class RowReduction {
 public:
  explicit RowReduction(int threads) : one_each_(TileLayout::coalesced({threads}, threads)) {
    if (cluster::blocks() > 1) gather_.emplace("summaries", f32, 2);
  }

  Summary operator()(const Summary& own) {
    Summary block = combined({one_each_, {own.row_max}}, {one_each_, {own.sum}});
    if (!gather_) return block;
    const std::vector<Tile> parts = (*gather_)({block.row_max, block.sum});
    return combined(parts[0], parts[1]);
  }

 private:
  TileLayout one_each_;
  std::optional<cluster::Gather> gather_;
};

template <class Values>
Values normalised(const SoftmaxConfig& config, const Values& x, const Summary& row) {
  if (config.log) return x - row.row_max - log(row.sum);
  return exp_below(x, row.row_max) * fast::rcp(row.sum);
}

void in_registers(const SoftmaxConfig& config, const Row& row) {
  const TileLayout layout = row.layout(config.tuning.threads, config.tuning.values);
  const Value first = cluster::rank() * layout.shape()[0];
  const Tile values = row.read(layout, first);
  const std::optional<Value> edge = row.read_edge();
  RowReduction reduce_row(config.tuning.threads);
  const Summary own = summarised(values, of_edge(edge));
  const Summary whole = reduce_row(own);
  // The exponentials are those of the summary, so each is taken once.
  row.write(config.log ? normalised(config, values, whole)
                       : exp_below(values, own.row_max) * normalised(config, own.row_max, whole),
            first);
  if (edge) row.write_edge(normalised(config, *edge, whole));
}

/// Shared memory holds twice as many 16-bit elements as f32 registers do. Each thread reads back
/// only what it copied, so no barrier is needed.
void in_shared_memory(const SoftmaxConfig& config, const Row& row) {
  const TileLayout layout = row.layout(config.tuning.threads, chunk_values);
  const std::int64_t length = layout.shape()[0];
  const int count = config.tuning.values / chunk_values;
  const SharedTensor held("row", config.dtype, {count, length});
  const auto first = [&](const Value& chunk) { return (cluster::rank() * count + chunk) * length; };
  for (const Value chunk : range(count))
    cp_async::copy(held[chunk], row.source(layout, first(chunk)), layout);
  cp_async::commit();
  const std::optional<Value> edge = row.read_edge();
  RowReduction reduce_row(config.tuning.threads);
  cp_async::wait();
  const auto read = [&](const Value& chunk) {
    return row.prepared(load(held[chunk], layout), first(chunk));
  };
  const Summary whole = reduce_row(summarised(range(count), read, of_edge(edge)));
  for (const Value chunk : range(count))
    row.write(normalised(config, read(chunk), whole), first(chunk));
  if (edge) row.write_edge(normalised(config, *edge, whole));
}

/// `summaries` is this row's [2, parts].
void in_two_passes(const SoftmaxConfig& config, const Row& row, const GlobalTensor& summaries,
                   const Value& part) {
  const int threads = config.tuning.threads;
  const TileLayout layout = row.layout(threads, config.tuning.values);
  const std::int64_t length = layout.shape()[0];
  const Loop<> chunks = range(part * length, row.length(), summaries.extent(1) * length);
  const auto read = [&](const Value& first) { return row.read(layout, first); };
  const std::optional<Value> edge = row.read_edge();
  if (config.pass == SoftmaxPass::summarise) {
    const Summary own = RowReduction(threads)(summarised(chunks, read, of_edge(edge)));
    store(summaries(0, part), own.row_max, thread::index() == 0);
    store(summaries(1, part), own.sum, thread::index() == 0);
    return;
  }
  const TileLayout parts = TileLayout::coalesced({most_row_parts}, threads);
  const Tile maxima = load(summaries[0], parts, -infinity);
  const Summary whole = combined(maxima, load(summaries[1], parts));
  for (const Value first : chunks) row.write(normalised(config, read(first), whole), first);
  if (edge) row.write_edge(normalised(config, *edge, whole));
}

}  // namespace

Kernel softmax_kernel(const SoftmaxConfig& config) {
  if (config.access == RowAccess::runs) return narrow_rows_kernel(config);
  const RowTuning tuning = config.tuning;
  const KernelOptions options{
      .target = config.target, .threads = config.block_threads(), .cluster = tuning.cluster};
  return trace("softmax", options, [&](Arguments& args) {
    const int vector = config.access == RowAccess::vectors ? 16 / byte_width(config.dtype) : 1;
    const GlobalTensor x = args.tensor("x", config.dtype, 2, {.vector = vector});
    const GlobalTensor y = args.tensor("y", config.dtype, 2, {.vector = vector});
    const Value scale = args.scalar("scale", f32);
    grid::wait_for_previous();
    grid::allow_next();
    if (config.pass == SoftmaxPass::whole) {
      const Value index =
          cluster::index() * config.rows_per_block() + thread::index() / tuning.threads;
      const Row row(config, x, y, index, scale, cluster::rank() == 0);
      (tuning.shared ? in_shared_memory : in_registers)(config, row);
      return;
    }
    const GlobalTensor summaries = args.tensor("summaries", f32, 3);
    const Value index = block::index() / summaries.extent(2);
    const Value part = block::index() % summaries.extent(2);
    in_two_passes(config, Row(config, x, y, index, scale, part == 0), summaries[index], part);
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::softmax
