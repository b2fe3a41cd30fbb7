#pragma once

#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <optional>

namespace lanewise {

struct AttentionTuning {
  int tile_queries;  ///< 128 or 192.
  int tile_keys;     ///< A multiple of 16 up to 256.
  bool operator==(const AttentionTuning&) const = default;
};

struct AttentionOptions {
  /// Query i sees the keys up to i + Sk - Sq. A query that sees none gives zeros.
  bool causal = false;
  /// From 2^-30 to 2^60; by default 1 / sqrt(D).
  std::optional<float> scale{};
  /// Overrides the library's choice.
  std::optional<AttentionTuning> tuning{};
};

/// out = softmax(scale q k') v, in f16 or bf16, for q and out [B,H,Sq,D] and k and v [B,H,Sk,D] in
/// any order in memory. D is 64, 128 or 256.
void attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& out,
               const Stream& stream, const AttentionOptions& options = {});

}  // namespace lanewise
