#include "softmax/kernel.hpp"

#include <lanewise/dsl.hpp>

#include <numbers>
#include <optional>

namespace lanewise::kernels {
namespace {

/// Of part of a row: its maximum, and the sum of its exponentials relative to that.
struct Summary {
  Tile peak;
  Tile sum;
};

/// exp(x - peak). A part that is all -infinity gives zeros, since the rest of its row may not be.
Tile exp_below(const Tile& x, const Tile& peak) {
  return fast::exp2((x - where(peak == -infinity, 0, peak)) * std::numbers::log2e);
}

/// Joins the parts along the tiles' one axis.
Summary merged(const Tile& peaks, const Tile& sums) {
  const Tile peak = reduce(peaks, 0, combine::max);
  return {.peak = peak, .sum = reduce(sums * exp_below(peaks, peak), 0, combine::sum)};
}

/// Joins the parts that the cluster's blocks hold. Its barrier is set up when it is made.
class AcrossCluster {
 public:
  AcrossCluster() {
    if (cluster::blocks() > 1) gather_.emplace("summaries", f32, 2);
  }

  Summary operator()(const Summary& own) {
    if (!gather_) return own;
    const std::vector<Tile> parts = (*gather_)({own.peak.values()[0], own.sum.values()[0]});
    const Summary row = merged(parts[0], parts[1]);
    return {.peak = {own.peak.layout(), row.peak.values()},
            .sum = {own.sum.layout(), row.sum.values()}};
  }

 private:
  std::optional<cluster::Gather> gather_;
};

/// One read and one write: the row stays in registers.
void resident_row(const GlobalTensor& x, const GlobalTensor& y, const TileLayout& layout) {
  // A window keeps the masks in 32 bits, where a tile would widen them.
  const Coordinate origin{cluster::rank() * layout.shape()[0]};
  const Tile loaded = load(x.window(layout.shape(), origin), layout, -infinity);
  AcrossCluster across_cluster;
  const Tile values = loaded.to(f32);
  const Tile peak = reduce(values, 0, combine::max);
  const Tile weights = exp_below(values, peak);
  const Summary row = across_cluster({.peak = peak, .sum = reduce(weights, 0, combine::sum)});
  const Tile scale = exp_below(peak, row.peak) * fast::rcp(row.sum);
  store(y.window(layout.shape(), origin), (weights * scale).to(y.dtype()));
}

/// Each thread summarises its share of every chunk, and a second pass writes.
void streamed_row(const GlobalTensor& x, const GlobalTensor& y, const TileLayout& layout) {
  const Shape& chunk = layout.shape();
  const Loop<> chunks = range(cluster::rank(), ceil_div(x.extent(0), chunk[0]), cluster::blocks());
  const auto read = [&](const Value& i) {
    return load(x.tile(chunk, {i}), layout, -infinity).to(f32);
  };
  const TileLayout one_each = TileLayout::coalesced({layout.thread_count()}, layout.thread_count());

  AcrossCluster across_cluster;
  TileVar peaks(Tile::full(one_each, f32, -infinity));
  TileVar sums(Tile::full(one_each, f32, 0));
  for (const Value i : chunks) {
    const Tile values(TileLayout::coalesced({layout.value_count()}, 1), read(i).values());
    const Tile peak = max(reduce(values, 0, combine::max), peaks.get().values()[0]);
    const Tile raised(one_each, peak.values());
    sums = sums * exp_below(peaks, raised) +
           reduce(exp_below(values, peak), 0, combine::sum).values()[0];
    peaks = raised;
  }
  const Summary row = across_cluster(merged(peaks, sums));
  for (const Value i : chunks) {
    store(y.tile(chunk, {i}), (exp_below(read(i), row.peak) * fast::rcp(row.sum)).to(y.dtype()));
  }
}

}  // namespace

Kernel softmax_kernel(const SoftmaxConfig& config) {
  const SoftmaxTuning tuning = config.tuning;
  const KernelOptions options{
      .target = config.target, .threads = config.block_threads(), .cluster = tuning.cluster};
  return trace("softmax", options, [&](Arguments& args) {
    const GlobalTensor x = args.tensor("x", config.dtype, 2, {.vector = config.vector});
    const GlobalTensor y = args.tensor("y", config.dtype, 2, {.vector = config.vector});
    const Value row = cluster::index() * config.rows_per_block() + thread::index() / tuning.threads;
    const TileLayout layout = TileLayout::coalesced({std::int64_t{tuning.threads} * tuning.values},
                                                    tuning.threads, config.vector);
    (config.streaming ? streamed_row : resident_row)(x[row], y[row], layout);
  });
}

}  // namespace lanewise::kernels
