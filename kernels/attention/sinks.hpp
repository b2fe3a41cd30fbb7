#pragma once

#include <lanewise/dsl/trace.hpp>
#include <lanewise/kit/rows/indexed.hpp>

#include <numbers>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

/// For each head, a score that takes its share of every row's weight and has no value. It applies
/// to finished rows, whose log-sum-exp without it is `lse`.
class Sinks {
 public:
  /// Declares the argument, if there is a type for it.
  Sinks(std::optional<DType> dtype, Arguments& args) {
    if (dtype) scores_ = args.tensor("sinks", *dtype, 1, {.contiguous_axis = std::nullopt});
  }

  explicit operator bool() const { return scores_.has_value(); }

  /// What is left for the keys.
  [[nodiscard]] Tile keys_share(const Tile& lse, const Tile& heads) const {
    return fast::rcp(1 + fast::exp2(lead(of(heads), lse)));
  }

  [[nodiscard]] Tile added_to(const Tile& lse, const Tile& heads) const {
    const Tile sinks = of(heads);
    return fma(fast::log2(1 + fast::exp2(-abs(lead(sinks, lse)))), std::numbers::ln2,
               max(sinks, lse));
  }

 private:
  [[nodiscard]] Tile of(const Tile& heads) const { return gather(*scores_, {heads}).to(f32); }

  /// In powers of two. Equal infinities would subtract to NaN.
  static Tile lead(const Tile& sinks, const Tile& lse) {
    return where(sinks == lse, 0, (sinks - lse) * std::numbers::log2e);
  }

  std::optional<GlobalTensor> scores_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
