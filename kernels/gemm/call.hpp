#pragma once

#include "gemm/call_outputs.hpp"
#include "gemm/config.hpp"
#include "gemm/tuning.hpp"
#include "support/staging.hpp"
#include "support/wanted_kernels.hpp"

#include <optional>
#include <span>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// A call to any of the GEMM ops: checked, put in the kernels' terms, and planned.
class GemmCall {
 public:
  /// `b` is [K,N], and so is `b2`, whose product only an epilogue can use.
  GemmCall(const TensorView& a, const TensorView& b, const TensorView& out, const Device& device,
           const GemmOptions& options, const GemmEpilogue* epilogue = nullptr,
           std::span<const LaunchArgument> inputs = {}, const TensorView* b2 = nullptr,
           std::span<const TensorView> further = {});
  /// The weights are [N,K].
  GemmCall(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
           const TensorView& out, const Device& device, const GatedOptions& options);

  [[nodiscard]] GemmPlan plan() const;
  [[nodiscard]] Kernel kernel() const { return config_.for_product(gemm_kernel); }
  /// At most once, and before this thread makes another call.
  void run(const Stream& stream);

  /// What its winner is stored under.
  [[nodiscard]] ProblemName name() const;
  [[nodiscard]] std::vector<GemmTuning> candidates() const;

 private:
  void add_matrix(Named matrix, const TensorView& out, std::int64_t rows, std::int64_t columns,
                  std::string_view axes);
  void add_output(const TensorView& out, bool has_epilogue = false);
  void add_input(std::string_view name, const LaunchArgument& input, const TensorView& out);

  [[nodiscard]] const TensorView& tensor(std::size_t i) const;
  [[nodiscard]] std::size_t output_index() const;

  /// The same without a user's epilogue, whose winner serves until the epilogue has its own.
  [[nodiscard]] ProblemName plain_name() const;

  void fold_batches();
  void transpose();
  void describe_inputs();
  void prepare(const std::optional<GemmTuning>& forced, bool portable);
  void choose(const std::optional<GemmTuning>& forced);
  [[nodiscard]] bool is_ragged(const GemmTuning& tuning) const;
  void want_other_lengths(WantedKernels& wanted) const;

  /// Puts aligned copies in place of the matrices that need them.
  void repack(Scratch& scratch, const Stream& stream);
  /// The shape of the splits' sums, [B*S,M,N], with N padded to whole vectors.
  [[nodiscard]] TensorView sums() const;
  void run_splits(const Function& product, const Function& combine, const TensorView& sums,
                  const Stream& stream);

  Checks checks_;
  const Device* device_;
  std::optional<Workspace> workspace_;
  /// As the kernels take them. The storage is the thread's, so that a warm call allocates nothing.
  std::vector<LaunchArgument>* arguments_;
  GemmConfig config_{};
  GemmShape shape_{};
  FurtherOutputs further_;
  bool is_forced_ = false;
  /// For A and each B.
  std::array<bool, 3> repacks_{};
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
