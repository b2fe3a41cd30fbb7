#pragma once

// A decoding step's small ops, joined: each kernel leaves memory idle for a microsecond or two.

#include <lanewise/ops/gemm.hpp>
#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <optional>

namespace lanewise::inline LANEWISE_ABI {

struct QkvOptions {
  /// One float for each column of the output.
  std::optional<TensorView> bias{};
  /// Both as for `gemm`.
  std::optional<GemmTuning> tuning{};
  bool constant_weights = false;
};

/// out [M,Nq+Nk+Nv] = the products of x [M,K] with three [N,K] weights, side by side, in f16 or
/// bf16. On Hopper, up to 64 rows take one kernel if 64 divides each N. Otherwise it may be three
/// calls of `gemm`.
LANEWISE_API void gemm_qkv(const TensorView& x, const TensorView& w_q, const TensorView& w_k,
                           const TensorView& w_v, const TensorView& out, const Stream& stream,
                           const QkvOptions& options = {});

struct KvAppendOptions {
  /// They broadcast to [B,1,S,P], and turn the keys as `rotary` does, pairing i with i + P.
  std::optional<TensorView> cos{};
  std::optional<TensorView> sin{};
  /// [B,Hq,S,D]. `turned_q` receives it turned in the same way, and may be `q`.
  std::optional<TensorView> q{};
  std::optional<TensorView> turned_q{};
  /// An i64 with no axes, for a cache with one counter. It receives the first of `kv_lengths`.
  std::optional<TensorView> length{};
};

/// Writes k and v [B,H,S,D] to caches [B,H,capacity,D] of their type, as the last S of each
/// sequence's `kv_lengths` (i32 [B]), which attention then takes. A length of 0 writes nothing, and
/// one over the capacity fails a device assertion.
LANEWISE_API void kv_append(const TensorView& k, const TensorView& v, const TensorView& kv_lengths,
                            const TensorView& k_cache, const TensorView& v_cache,
                            const Stream& stream, const KvAppendOptions& options = {});

}  // namespace lanewise::inline LANEWISE_ABI
