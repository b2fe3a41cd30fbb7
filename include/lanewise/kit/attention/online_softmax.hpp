#pragma once

#include <lanewise/dsl/reduce.hpp>
#include <lanewise/dsl/sm100/packed_math.hpp>
#include <lanewise/dsl/tile_math.hpp>

#include <numbers>

namespace lanewise::inline LANEWISE_ABI {

struct OnlineSoftmaxOptions {
  /// A row's peak moves only for its own scores, so its bits do not depend on the warp's other
  /// rows.
  bool independent_rows = false;
};

/// Softmax of `scale * scores` along axis 1, over scores that arrive a tile at a time. Each row
/// must lie within one warp.
///
/// Weights are relative to a peak that moves only when a score in the warp passes it by a margin.
/// So most tiles need no shuffle, and leave what was accumulated before as it is.
class OnlineSoftmax {
 public:
  struct Step {
    /// The exponentials, not yet divided by their sum.
    Tile weights;
    /// The same across the warp. If it holds, each row of everything accumulated before must be
    /// multiplied by `rescale`.
    Value rescales;
    Tile rescale;
  };

  /// The last two members of a `Step`.
  struct Move {
    Value rescales;
    Tile rescale;
  };

  /// One value for each row.
  struct Totals {
    /// What turns the accumulated weights into probabilities; 0 if all were masked.
    Tile normalizer;
    /// The sum of exp(scale * (score - peak)), for a peak near the largest score. If all were
    /// masked they are 0 and -infinity.
    Tile sum;
    Tile peak;
  };

  /// `layout` is that of the scores, and `scale` an f32 from 2^-30 to 2^60.
  OnlineSoftmax(const TileLayout& layout, const Operand& scale,
                const OnlineSoftmaxOptions& options = {})
      : options_(options),
        scale_log2_(scale.value(f32) * std::numbers::log2e),
        exact_scale_((scale.value(f32).bitcast(u32) & 0x7f800000U).bitcast(f32)),
        margin_(margin_log2 * fast::rcp(scale_log2_)),
        row_max_(Tile::full(layout.reduced(1), f32, -infinity)),
        scale_(Tile::full(layout.reduced(1), f32, 1)),
        offset_(Tile::full(layout.reduced(1), f32, 0)),
        row_sum_(thread::reduce(Tile::full(layout, f32, 0), 1, combine::sum)) {}

  /// Masked scores are -infinity.
  Step add(const Tile& scores, CallSite site = {}) {
    const Move move = track(scores, site);
    return {.weights = weigh(scores), .rescales = move.rescales, .rescale = move.rescale};
  }

  /// The first half of `add`.
  Move track(const Tile& scores, CallSite site = {}) {
    const Tile own_max = thread::reduce(scores, 1, combine::max, site);
    const Tile passes = own_max > row_max_ + margin_;
    Value any = constant(boolean, false);
    for (const Value& row : passes.values()) any |= row;
    const Value rescales = warp::any(any);
    TileVar rescale(Tile::full(row_max_.layout(), f32, 1));
    when(rescales, [&] {
      const Tile highest = reduce(own_max, 1, combine::max);
      rescale = raise_max(options_.independent_rows
                              ? where(highest > row_max_ + margin_, highest, -infinity)
                              : highest);
    });
    return {.rescales = rescales, .rescale = rescale};
  }

  /// The second half, once for each part of those scores' columns. With `polynomial` it spares the
  /// special-function units.
  Tile weigh(const Tile& scores, bool polynomial = false, CallSite site = {}) {
    const Tile exponents = f32x2::fma({scores, site}, scale_, offset_);
    const Tile weights = polynomial ? f32x2::exp2(exponents) : fast::exp2(exponents);
    row_sum_ += thread::reduce(folded(weights), 1, combine::sum);
    return weights;
  }

  /// Ends these rows, and starts new ones.
  Totals finish(CallSite site = {}) {
    const Tile total = reduce(row_sum_.get(site), 1, combine::sum);
    const Tile peak = row_max_;
    const Tile rounding = where(peak == -infinity, 0, fma(peak, scale_, offset_));
    row_max_ = -infinity;
    row_sum_ = 0;
    return {.normalizer = where(total == 0, 0, fast::rcp(total)),
            .sum = total * fast::exp2(-rounding),
            .peak = peak};
  }

 private:
  /// A weight is exact only at the peak, so a score that leads by far should become it.
  static constexpr double margin_log2 = 3;

  /// Where a thread has a whole row and can add two values at once, fewer columns with the same
  /// sum.
  static Tile folded(const Tile& weights) {
    const std::int64_t columns = weights.shape()[1];
    if (!has_tensor_memory(detail::at().module.target) ||
        weights.layout().value_digits() != TileLayout::Digits{{columns, 1, 1}} || columns % 4 != 0)
      return weights;
    return folded(
        f32x2::add(weights.slice(1, 0, columns / 2), weights.slice(1, columns / 2, columns / 2)));
  }

  /// Returns the factor for what was relative to the old peak.
  Tile raise_max(const Tile& highest) {
    const Tile before = row_max_;
    const Tile peak = max(before, highest);
    const Tile finite_max = where(peak == -infinity, 0, peak);
    // Rounding a huge peak * scale would leave an error that overflows the exponential. A power of
    // two scales exactly, and by then neighbouring scores are too far apart to tell the difference.
    const Tile offset = finite_max * scale_log2_;
    const Tile ordinary = abs(offset) < 0x1p26;
    const Tile scale =
        where(ordinary, scale_log2_, where(abs(finite_max) < 0x1p60, exact_scale_, 1));
    // The earlier weights are relative to the offset as it was rounded then.
    const Tile rescale = fast::exp2(
        where(ordinary, before * scale_log2_ - offset, (before - finite_max) * scale_log2_));
    row_max_ = peak;
    scale_ = scale;
    offset_ = -finite_max * scale;
    row_sum_ *= rescale;
    return rescale;
  }

  OnlineSoftmaxOptions options_;
  Value scale_log2_;
  Value exact_scale_;
  Value margin_;
  TileVar row_max_;
  TileVar scale_;
  TileVar offset_;
  TileVar row_sum_;  ///< Each thread's own part; threads combine only at the end.
};

}  // namespace lanewise::inline LANEWISE_ABI
