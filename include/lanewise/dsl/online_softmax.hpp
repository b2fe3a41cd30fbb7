#pragma once

#include <lanewise/dsl/reduce.hpp>
#include <lanewise/dsl/tile_math.hpp>

#include <numbers>

namespace lanewise {

/// Softmax of `scale * scores` along axis 1, over scores that arrive a tile at a time.
class OnlineSoftmax {
 public:
  struct Step {
    Tile weights;  ///< The exponentials, not yet divided by their sum.
    Tile rescale;  ///< What each row of everything accumulated before must be multiplied by.
  };

  /// `layout` is that of the scores, and `scale` an f32 from 2^-30 to 2^60.
  OnlineSoftmax(const TileLayout& layout, const Operand& scale)
      : scale_log2_(scale.value(f32) * std::numbers::log2e),
        exact_scale_((scale.value(f32).bitcast(u32) & 0x7f800000U).bitcast(f32)),
        max_(Tile::full(layout.reduced(1), f32, -infinity)),
        sum_(thread::reduce(Tile::full(layout, f32, 0), 1, combine::sum)) {}

  /// Masked scores are -infinity.
  Step add(const Tile& scores, CallSite site = {}) {
    const Tile before = max_.get(site);
    const Tile peak = max(before, reduce(scores, 1, combine::max));
    const Tile finite_peak = where(peak == -infinity, 0, peak);
    // Rounding a huge peak * scale would leave an error that overflows the exponential. A power of
    // two scales exactly, and by then neighbouring scores are too far apart to tell the difference.
    const Tile offset = finite_peak * scale_log2_;
    const Tile ordinary = abs(offset) < 0x1p26;
    const Tile scale =
        where(ordinary, scale_log2_, where(abs(finite_peak) < 0x1p60, exact_scale_, 1));
    const Tile weights = fast::exp2(fma(scores, scale, -finite_peak * scale));
    // The earlier weights are relative to the offset as it was rounded then.
    const Tile rescale = fast::exp2(
        where(ordinary, before * scale_log2_ - offset, (before - finite_peak) * scale_log2_));
    max_ = peak;
    sum_ = fma(sum_, rescale, thread::reduce(weights, 1, combine::sum));
    return {.weights = weights, .rescale = rescale};
  }

  /// What turns each row's accumulated weights into probabilities; 0 if all were masked.
  [[nodiscard]] Tile normalizer(CallSite site = {}) const {
    const Tile total = reduce(sum_.get(site), 1, combine::sum);
    return where(total == 0, 0, fast::rcp(total));
  }

 private:
  Value scale_log2_;
  Value exact_scale_;
  TileVar max_;
  TileVar sum_;  ///< Each thread's own part; threads combine only at the end.
};

}  // namespace lanewise
