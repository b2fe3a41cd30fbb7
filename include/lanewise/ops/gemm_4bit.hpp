#pragma once

// Products of f16 or bf16 with weights of 4 bits, which are packed once beforehand.

#include <lanewise/ops/gemm_epilogue.hpp>

#include <cstdint>
#include <optional>

namespace lanewise::inline LANEWISE_ABI {

struct PackOptions {
  /// For integers: [N,K/group_size], in the weights' range. By default 8, or for signed weights 0.
  std::optional<TensorView> zeros{};
  /// The columns that share a scale: 32, 64 or a multiple of 128. MXFP4 always has 32.
  std::int64_t group_size = 128;
  /// Of the stored layout. Every later release reads this one, and it stays the default.
  std::int64_t version = 1;
};

/// The type and shape of what `pack_4bit` writes, with no memory.
LANEWISE_API TensorView packed_like(const TensorView& weights, const TensorView& scales,
                                    const PackOptions& options = {});

/// For weights [N,K], with N a multiple of 16, and scales [N,K/group_size], rounded up. Integer
/// weights stand for (weight - zero) * scale, and are clamped to 0..15, or if signed to -8..7. With
/// e8m0 scales the weights are e2m1, or unsigned integers that hold those bits. `packed` is
/// row-major.
LANEWISE_API void pack_4bit(const TensorView& weights, const TensorView& scales,
                            const TensorView& packed, const Stream& stream,
                            const PackOptions& options = {});

/// out [M,N] = alpha x w' + beta c + bias, for x [M,K] and packed weights w. Each weight is rounded
/// to the type of x, and so is its scale first.
LANEWISE_API void gemm_4bit(const TensorView& x, const TensorView& packed, const TensorView& out,
                            const Stream& stream, const GemmOptions& options = {});

/// With an epilogue, as for `gemm`.
LANEWISE_API void gemm_4bit(const TensorView& x, const TensorView& packed, const TensorView& out,
                            const GemmEpilogue& epilogue, const std::vector<LaunchArgument>& inputs,
                            const Stream& stream, const GemmOptions& options = {});

LANEWISE_API GemmPlan plan_gemm_4bit(const TensorView& x, const TensorView& packed,
                                     const TensorView& out, const Device& device,
                                     const GemmOptions& options = {});

}  // namespace lanewise::inline LANEWISE_ABI
