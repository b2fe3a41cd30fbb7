#pragma once

// NVIDIA's libraries, each given its workspace and the fastest of its own candidates.

#include "timing.hpp"

#include <optional>
#include <string>
#include <vector>

namespace lanewise::bench {

/// One tensor for each rotating set.
using Rotating = std::vector<DeviceTensor>;

/// Which matrices are stored with K as their first axis.
struct Transposes {
  bool a = false;
  bool w = false;
};

/// out [M,N] = a [M,K] times w [N,K] transposed, in bf16. All may have a batch axis first.
Call cublas_gemm(const Stream& stream, const Rotating& a, const Rotating& w, const Rotating& out,
                 Transposes transposes = {});

Call cudnn_softmax(const Stream& stream, const Rotating& x, const Rotating& y);

struct AttentionVariant {
  bool causal = false;
  std::optional<std::int64_t> window_left{};
  /// Of the sequences that are packed along S, for queries and keys alike.
  std::vector<std::int64_t> lengths{};
  /// bf16 [1,H,Sq,Sk], the same for every set.
  std::optional<DeviceTensor> bias{};
};

/// Tensors are bf16 [B,S,H,D].
Call cudnn_attention(const Stream& stream, const Rotating& q, const Rotating& k, const Rotating& v,
                     const Rotating& out, const AttentionVariant& variant);

std::string cublas_version();
std::string cudnn_version();

}  // namespace lanewise::bench
