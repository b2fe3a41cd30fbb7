#pragma once

#include "attention/config.hpp"
#include "attention/tuning.hpp"
#include "support/staging.hpp"
#include "support/wanted_kernels.hpp"

#include <array>
#include <functional>
#include <optional>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

/// A call to attention: checked, put in the kernels' terms, and planned.
class AttentionCall {
 public:
  AttentionCall(const TensorView& q, const TensorView& k, const TensorView& v,
                const TensorView& out, const Device& device, const AttentionOptions& options);

  [[nodiscard]] AttentionPlan plan() const;
  [[nodiscard]] Kernel kernel() const { return attention_kernel(config_); }
  void run(const Stream& stream) const;

  [[nodiscard]] ProblemName name() const;
  [[nodiscard]] std::vector<AttentionTuning> candidates() const;

 private:
  void check_tensors(const TensorView& q, const TensorView& k, const TensorView& v,
                     const TensorView& out) const;
  void check_tables() const;
  void describe_options();
  void describe_modifiers();
  void choose();
  void want_other_lengths(WantedKernels& wanted) const;
  [[nodiscard]] CombineConfig combine_config() const;

  /// Every tensor that is only read.
  template <class Visit>
  void for_each_input(const Visit& visit) const;
  [[nodiscard]] bool is_empty() const;
  [[nodiscard]] std::int64_t prefill_tiles() const;
  void combine_parts(const TensorView& partial, const TensorView& totals, const TensorView& result,
                     const Stream& stream) const;
  [[nodiscard]] TensorView parts(std::int64_t width) const;
  void append_options(std::vector<LaunchArgument>& arguments) const;

  const Device* device_;
  const AttentionOptions* options_;
  /// All [B,H,S,D], where B is 1 if they are packed.
  TensorView q_;
  TensorView k_;
  TensorView v_;
  TensorView out_;
  std::optional<TensorView> lse_;
  float scale_ = 1;
  AttentionShape shape_{};
  AttentionConfig config_{};
  AttentionTuning tuning_{};
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
