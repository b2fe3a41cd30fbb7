#pragma once

#include <lanewise/ops/workspace.hpp>
#include <lanewise/runtime/autotune.hpp>
#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

namespace lanewise::inline LANEWISE_ABI {

enum class GemmSchedule : std::uint8_t {
  // sm_90a has the first three.
  cooperative,  ///< Two warpgroups split each tile's rows.
  ping_pong,    ///< They take alternate tiles, so one's epilogue overlaps the other's products.
  split_k,      ///< The blocks of a cluster split K, and add their parts in a fixed order.
  /// On sm_100a and sm_103a. A block's tile has 128 rows, and a cluster of 2 multiplies as a pair.
  /// Each block of it holds a multiple of 16 rows of B.
  tensor_memory,
  /// On every target: mma.sync, with a cluster of 1. A tile is 16, 32, 64 or 128 by 64, 128 or 256.
  portable,
};

struct GemmTuning {
  int tile_m;  ///< 64 or 128 rows for each warpgroup; with `split_k`, 64 or 128 in all.
  int tile_n;  ///< Up to 256, counting both weights of a gated product; a multiple of 16 for each.
  GemmSchedule schedule;
  int cluster;  ///< 1 or 2 blocks; with `split_k`, up to 8.
  /// Two blocks take neighbouring tiles along M (0) and share B, or along N (1) and share A.
  int cluster_axis = 0;
  /// On sm_90a: the tensor cores take B as their first operand, so `tile_m` and `tile_n` trade
  /// their limits, and a tile can have any multiple of 8 rows, or of 16 if blocks share A.
  bool swapped = false;
  /// With `split_k` or `cooperative`: this many clusters share each tile, and a second kernel adds
  /// their sums from the workspace. Not for two weights.
  int splits = 1;

  bool operator==(const GemmTuning&) const = default;
};

LANEWISE_API std::string to_string(const GemmTuning& tuning);

/// What a call would do.
struct GemmPlan {
  GemmTuning tuning;
  /// Whether TMA cannot read the first matrix, or a weight, so that it is copied to the workspace.
  bool repacks_a;
  bool repacks_b;
  /// The output suits TMA, though small split tiles go out faster from threads. Otherwise each
  /// thread stores its own elements, which takes any strides but is slower.
  bool stores_by_tma;
  std::size_t workspace_bytes;
};

struct GemmOptions {
  float alpha = 1;
  float beta = 0;
  /// Both are f16, bf16 or f32, and broadcast to the output's shape as in NumPy. `c` is needed, and
  /// read, only if beta is not 0. It may be the output.
  std::optional<TensorView> c{};
  std::optional<TensorView> bias{};
  /// Overrides the library's choice.
  std::optional<GemmTuning> tuning{};
  std::optional<Workspace> workspace{};
  /// Has the library choose among its portable kernels, as LANEWISE_PORTABLE=1 does for every call.
  bool portable = false;
  /// A row's bits do not depend on its place, the other rows, M or the batch.
  bool batch_invariant = false;

  /// For FP8, FP4 or 8-bit integers: what the elements of a and of b stand for multiples of. The
  /// shapes choose the meaning: one number; [M,1] and [1,N]; or a scale for each 128 along K, and
  /// for each one or 128 rows or columns. Those are floats. MX formats have an e8m0 for each 32
  /// along K, and NVFP4 an e4m3 for each 16, which is not negative. Counts round up.
  std::optional<TensorView> scale_a{};
  std::optional<TensorView> scale_b{};
  /// One more factor, which broadcasts to the output: NVFP4's two tensor scales, multiplied.
  std::optional<TensorView> global_scale{};
  /// Has the output quantised, and receives its scales: [M,N/128] in f32, [M,N/32] in e8m0 or
  /// [M,N/16] in e4m3.
  std::optional<TensorView> out_scales{};
  /// Lets Hopper keep FP8 sums in its tensor cores, which drop their low bits.
  bool fast_accumulation = false;
  /// Lets f32 operands be rounded to tf32. Without this they are refused.
  bool allow_tf32 = false;
  /// A promise that no kernel which may still be running writes b, as in inference. Hopper then
  /// starts to load it while the kernels before this one end.
  bool constant_weights = false;
};

/// out [M,N] = alpha a b + beta c + bias, for a [M,K] and b [K,N]. For weights stored [N,K], pass
/// `w.transposed()`. Each may have a leading batch axis; a matrix without one serves every batch.
///
/// For f16, bf16 or f32 operands, `out` has their type or f32. For FP8, FP4 or 8-bit integers it is
/// any float, or i32 for the exact product of integers. All but f16 and bf16 are copied to the
/// workspace unless they are contiguous along K.
LANEWISE_API void gemm(const TensorView& a, const TensorView& b, const TensorView& out,
                       const Stream& stream, const GemmOptions& options = {});

LANEWISE_API GemmPlan plan_gemm(const TensorView& a, const TensorView& b, const TensorView& out,
                                const Device& device, const GemmOptions& options = {});

/// Finds that call's fastest tuning, which later calls like it then use. Writes to no tensor.
LANEWISE_API TuningResult tune_gemm(const TensorView& a, const TensorView& b, const TensorView& out,
                                    const Device& device, const GemmOptions& options = {},
                                    const AutotuneOptions& tuner = {});

enum class GateActivation : std::uint8_t {
  silu,       ///< SwiGLU.
  gelu,       ///< GeGLU.
  gelu_tanh,  ///< GeGLU with the tanh approximation.
};

struct GatedOptions {
  GateActivation activation = GateActivation::silu;
  /// Overrides the library's choice.
  std::optional<GemmTuning> tuning{};
  std::optional<Workspace> workspace{};
  /// Has the library choose among its portable kernels, as LANEWISE_PORTABLE=1 does for every call.
  bool portable = false;
  /// A row's bits do not depend on its place, the other rows, M or the batch.
  bool batch_invariant = false;

  /// As for `gemm`. The weights' scales lie as the weights do: [N,1], say, or [N/128,K/128].
  std::optional<TensorView> scale_x{};
  std::optional<TensorView> scale_gate{};
  std::optional<TensorView> scale_up{};
  std::optional<TensorView> global_scale{};
  std::optional<TensorView> out_scales{};
  bool fast_accumulation = false;
  bool allow_tf32 = false;
  bool constant_weights = false;
};

/// out [M,N] = activation(x w_gate') * (x w_up'), for x [M,K] and weights [N,K], in one kernel.
/// Types and batches are as for `gemm`.
LANEWISE_API void gemm_swiglu(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                              const TensorView& out, const Stream& stream,
                              const GatedOptions& options = {});

LANEWISE_API GemmPlan plan_gemm_swiglu(const TensorView& x, const TensorView& w_gate,
                                       const TensorView& w_up, const TensorView& out,
                                       const Device& device, const GatedOptions& options = {});

LANEWISE_API TuningResult tune_gemm_swiglu(const TensorView& x, const TensorView& w_gate,
                                           const TensorView& w_up, const TensorView& out,
                                           const Device& device, const GatedOptions& options = {},
                                           const AutotuneOptions& tuner = {});

/// Views of the two weights in one [2N,K] matrix. Nothing is copied.
struct LANEWISE_API GateAndUp {
  /// The gate's rows, then the other's.
  static GateAndUp halves(const TensorView& weights);
  /// The gate's rows are the even ones.
  static GateAndUp interleaved(const TensorView& weights);

  TensorView gate;
  TensorView up;
};

}  // namespace lanewise::inline LANEWISE_ABI
