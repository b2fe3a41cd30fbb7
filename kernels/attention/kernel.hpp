#pragma once

#include "common/checks.hpp"

#include <lanewise/kernel.hpp>
#include <lanewise/ops/attention.hpp>

namespace lanewise::kernels {

struct AttentionConfig {
  DType dtype;
  int head_dimension;
  bool causal;
  AttentionTuning tuning;

  /// Causal tiles are dealt in pairs, a long one with a short one, so all shares take equal time.
  [[nodiscard]] int tiles_per_share() const { return causal ? 2 : 1; }
  bool operator==(const AttentionConfig&) const = default;
};

/// Takes q, k, v and out, all [B,H,S,D] with Sk > 0, and then the scale.
Kernel attention_kernel(const AttentionConfig& config);

void add_attention_variants(Variants& variants);

}  // namespace lanewise::kernels
