#pragma once

// A view that a fast kernel cannot take goes through an aligned, row-major copy.

#include "common/checks.hpp"

#include <lanewise/runtime.hpp>

#include <optional>

namespace lanewise::kernels {

/// Whether TMA can read the view with `axis` innermost.
bool tma_can_load(const TensorView& view, int axis = -1);
bool tma_can_store(const TensorView& view);

class Staged {
 public:
  /// The view itself if it is `usable`, otherwise a copy made in the stream's order.
  static Staged input(const TensorView& view, bool usable, const Stream& stream);
  /// The view itself if it is `usable`, otherwise scratch space for `finish` to copy back.
  static Staged output(const TensorView& view, bool usable, const Stream& stream);

  [[nodiscard]] const TensorView& view() const { return view_; }
  /// `view()`, with the padding that rounds a copy's rows up to 16 bytes.
  [[nodiscard]] TensorView padded_view() const;
  void finish(const Stream& stream) const;

 private:
  explicit Staged(const TensorView& view) : original_(view), view_(view) {}

  TensorView original_;
  TensorView view_;
  std::optional<Buffer> scratch_;
};

void fill_with_zeros(const TensorView& view, const Stream& stream);

void add_staging_variants(Target target, Variants& variants);

}  // namespace lanewise::kernels
