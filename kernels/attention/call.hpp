#pragma once

#include "attention/config.hpp"
#include "attention/tuning.hpp"
#include "support/staging.hpp"
#include "support/wanted_kernels.hpp"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

/// The kernels add two positions, and count tiles, in 32 bits.
inline constexpr std::int64_t most_positions = (std::int64_t{1} << 30) - 1024;

inline std::int64_t window_side(const std::optional<std::int64_t>& side) {
  return std::min(side.value_or(most_positions), most_positions);
}

/// As [B,H,S,D], where B is 1 if it is packed.
TensorView as_heads(Named tensor, bool packed, std::string_view dense_axes);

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
  friend class BackwardCall;

  /// What the kernels pass to each other. Those that a call does not need are empty.
  struct Buffers {
    TensorView parts;
    TensorView totals;
    TensorView schedule;
    TensorView counts;

    std::array<TensorView*, 4> all() { return {&parts, &totals, &schedule, &counts}; }
  };

  void check_tensors(const TensorView& q, const TensorView& k, const TensorView& v,
                     const TensorView& out) const;
  void check_tables() const;
  void describe_options();
  void describe_dropout();
  void describe_cache();
  void describe_modifiers();
  void describe_score_tensors();
  /// As [B,H,Sq,Sk].
  [[nodiscard]] TensorView spread_over_scores(Named tensor) const;
  void choose();
  void want_other_lengths(WantedKernels& wanted) const;
  [[nodiscard]] CombineConfig combine_config(bool balances) const;

  /// Every tensor that is only read.
  template <class Visit>
  void for_each_input(const Visit& visit) const;
  [[nodiscard]] bool is_empty() const;
  [[nodiscard]] std::int64_t prefill_tiles() const;
  [[nodiscard]] std::int64_t row_blocks(std::int64_t room) const;
  [[nodiscard]] std::int64_t balanced_blocks() const;
  [[nodiscard]] std::int64_t most_parts() const;
  [[nodiscard]] Buffers buffers() const;
  void make_schedule(const Buffers& buffers, std::vector<LaunchArgument>& arguments,
                     const Stream& stream) const;
  void combine_parts(const Buffers& buffers, std::optional<int> splits, const TensorView& result,
                     const Stream& stream) const;
  void run_by_rows(const Function& function, std::vector<LaunchArgument>& arguments,
                   const TensorView& result, Scratch& scratch, const Stream& stream) const;
  void append_window(std::vector<LaunchArgument>& arguments) const;
  void append_dropout(std::vector<LaunchArgument>& arguments) const;
  void append_options(std::vector<LaunchArgument>& arguments) const;

  const Device* device_;
  const AttentionOptions* options_;
  /// All [B,H,S,D], where B is 1 if they are packed.
  TensorView q_;
  TensorView k_;
  TensorView v_;
  TensorView out_;
  std::optional<TensorView> lse_;
  std::optional<TensorView> bias_;
  std::optional<TensorView> mask_;
  float scale_ = 1;
  AttentionShape shape_{};
  AttentionConfig config_{};
  AttentionTuning tuning_{};
};

template <class Visit>
void AttentionCall::for_each_input(const Visit& visit) const {
  visit({"q", q_});
  visit({"k", k_});
  visit({"v", v_});
  if (options_->query_offsets) visit({"query_offsets", *options_->query_offsets});
  if (options_->key_offsets) visit({"key_offsets", *options_->key_offsets});
  if (options_->kv_lengths) visit({"kv_lengths", *options_->kv_lengths});
  if (options_->page_table) visit({"page_table", *options_->page_table});
  if (options_->sinks) visit({"sinks", *options_->sinks});
  if (options_->bias) visit({"bias", *options_->bias});
  if (options_->mask) visit({"mask", *options_->mask});
  if (options_->dropout_seed) visit({"dropout_seed", *options_->dropout_seed});
  if (options_->k_scale) visit({"k_scale", *options_->k_scale});
  if (options_->v_scale) visit({"v_scale", *options_->v_scale});
  for (const ScoreModifier& modifier : options_->modifiers) {
    for (const LaunchArgument& input : modifier.inputs()) {
      if (const auto* view = std::get_if<TensorView>(&input.content()))
        visit({modifier.name(), *view});
    }
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
