#pragma once

#include "gemm/config.hpp"
#include "support/staging.hpp"

#include <span>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// A call's outputs after the first.
class FurtherOutputs {
 public:
  FurtherOutputs() = default;
  /// `arguments` are all the call's others. `out` is as the caller gave it, and `spread` has a
  /// batch axis.
  FurtherOutputs(const support::Checks& checks, std::span<const TensorView> outputs,
                 const TensorView& out, const TensorView& spread,
                 const std::vector<LaunchArgument>& arguments);

  [[nodiscard]] bool empty() const { return views_.empty(); }
  void describe(GemmConfig& config, const TensorView& out) const;
  [[nodiscard]] std::size_t workspace_bytes(const GemmConfig& config) const;

  /// Adds what the epilogue writes, and loads what `finish` runs.
  void add_arguments(const GemmConfig& config, support::Scratch& scratch, const Device& device,
                     std::vector<LaunchArgument>& arguments);
  /// After the product, or in place of one with no elements.
  void finish(const Stream& stream) const;

 private:
  struct RowSums {
    Function kernel;
    TensorView pieces;
    TensorView out;
  };

  [[nodiscard]] bool is_summed(const TensorView& view) const { return view.extent(2) != columns_; }
  /// [B,pieces,M], so that neighbouring rows' sums are neighbours.
  [[nodiscard]] TensorView pieces(const GemmConfig& config) const;

  /// Each [B,M,N] or [B,M,1].
  std::vector<TensorView> views_;
  std::int64_t columns_ = 0;
  std::vector<RowSums> sums_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
