#pragma once

#include "softmax/config.hpp"
#include "support/row_tuning.hpp"
#include "support/staging.hpp"
#include "support/wanted_kernels.hpp"

#include <lanewise/ops/softmax.hpp>

#include <optional>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::kernels::softmax {

/// A call to softmax: checked, put in the kernel's terms, and planned.
class SoftmaxCall {
 public:
  SoftmaxCall(const TensorView& x, const TensorView& y, const Device& device,
              const SoftmaxOptions& options);

  [[nodiscard]] SoftmaxPlan plan() const;
  [[nodiscard]] Kernel kernel() const;
  void run(const Stream& stream) const;

  [[nodiscard]] support::ProblemName name() const;
  [[nodiscard]] std::vector<RowTuning> candidates() const;

 private:
  void check_arguments() const;
  [[nodiscard]] support::RowRoom tuned_for() const;
  /// If the rows can be read in runs, the tuning that does so.
  [[nodiscard]] std::optional<RowTuning> tuning_for_runs() const;
  [[nodiscard]] RowTuning preferred() const;
  /// For a call with this many elements for each multiprocessor.
  [[nodiscard]] RowTuning own_choice(std::int64_t elements_for_each) const;
  [[nodiscard]] RowAccess access_with(const RowTuning& tuning) const;
  void choose();
  void want_other_lengths(support::WantedKernels& wanted) const;

  [[nodiscard]] TensorView dense() const { return {nullptr, x_.dtype(), x_.shape()}; }
  [[nodiscard]] TensorView summaries() const { return {nullptr, f32, {rows_, 2, parts_}}; }
  void launch(const TensorView& from, const TensorView& to, support::Scratch& scratch,
              const Stream& stream) const;

  const TensorView& x_;
  const TensorView& y_;
  const Device& device_;
  const SoftmaxOptions& options_;
  std::int64_t rows_ = 0;
  std::int64_t width_ = 0;
  std::optional<TensorView> from_;
  std::optional<TensorView> to_;
  RowAccess widest_{};
  SoftmaxConfig config_{};
  /// The blocks that share a row in two passes; 0 for one pass.
  std::int64_t parts_ = 0;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::softmax
