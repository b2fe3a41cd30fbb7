#pragma once

#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <cstdint>
#include <optional>

namespace lanewise {

enum class GemmSchedule : std::uint8_t {
  cooperative,  ///< Two warpgroups split each tile's rows.
  ping_pong,    ///< They take alternate tiles, so one's epilogue overlaps the other's products.
};

struct GemmTuning {
  int tile_m;  ///< 64 or 128 rows for each warpgroup.
  int tile_n;  ///< A multiple of 64, counting both weights of a gated product.
  GemmSchedule schedule;
  int cluster;  ///< 1, or 2 blocks that share each tile of B.
  bool operator==(const GemmTuning&) const = default;
};

struct GemmOptions {
  /// Overrides the library's choice.
  std::optional<GemmTuning> tuning{};
};

/// out [M,N] = a [M,K] times b [K,N], in f16 or bf16 with f32 accumulation. For weights stored
/// [N,K], pass `w.transposed()`.
void gemm(const TensorView& a, const TensorView& b, const TensorView& out, const Stream& stream,
          const GemmOptions& options = {});

/// out [M,N] = silu(x w_gate') * (x w_up'), for x [M,K] and weights [N,K], in one kernel.
void gemm_swiglu(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                 const TensorView& out, const Stream& stream, const GemmOptions& options = {});

}  // namespace lanewise
