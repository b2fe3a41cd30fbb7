#pragma once

// Products in which each run of rows has a matrix of its own, as a layer of experts does.
//
// `offsets` is [G+1] i32 on the device: group g has the rows from entry g up to the next. Each is
// taken as at least the one before, and at most the number of rows. Other rows of an output are
// left as they are, and other rows of an input may hold anything.

#include <lanewise/ops/gemm_epilogue.hpp>

#include <optional>

namespace lanewise::inline LANEWISE_ABI {

/// A scale of b can have a leading axis of groups, and the bias can be [G,N]. The scales of a
/// follow its own rows, gathered or not.
struct GroupedOptions : GemmOptions {
  /// [rows] i32: row i is row `gather[i]` of a, or zeros if a has none such.
  std::optional<TensorView> gather{};
};

/// out [rows,N] = a [rows,K] times its group's matrix of b [G,K,N]. Types are as for `gemm`.
LANEWISE_API void grouped_gemm(const TensorView& a, const TensorView& b, const TensorView& offsets,
                               const TensorView& out, const Stream& stream,
                               const GroupedOptions& options = {});

/// With an epilogue, as for `gemm`. Its inputs broadcast to [G,rows,N], and its `batch` is the
/// group.
LANEWISE_API void grouped_gemm(const TensorView& a, const TensorView& b, const TensorView& offsets,
                               const TensorView& out, const GemmEpilogue& epilogue,
                               const std::vector<LaunchArgument>& inputs, const Stream& stream,
                               const GroupedOptions& options = {});

LANEWISE_API GemmPlan plan_grouped_gemm(const TensorView& a, const TensorView& b,
                                        const TensorView& offsets, const TensorView& out,
                                        const Device& device, const GroupedOptions& options = {});

struct GroupedGatedOptions : GatedOptions {
  std::optional<TensorView> gather{};
};

/// As `gemm_swiglu`, with weights [G,N,K].
LANEWISE_API void grouped_gemm_swiglu(const TensorView& x, const TensorView& w_gate,
                                      const TensorView& w_up, const TensorView& offsets,
                                      const TensorView& out, const Stream& stream,
                                      const GroupedGatedOptions& options = {});

LANEWISE_API GemmPlan plan_grouped_gemm_swiglu(const TensorView& x, const TensorView& w_gate,
                                               const TensorView& w_up, const TensorView& offsets,
                                               const TensorView& out, const Device& device,
                                               const GroupedGatedOptions& options = {});

/// Each gradient that is given is written whole, with zeros for what no group uses. It has its
/// tensor's shape, and that type or f32. A row that is gathered several times gets a sum in f32, in
/// no fixed order.
struct GroupedBackwardOptions {
  std::optional<TensorView> gather{};
  float alpha = 1;
  std::optional<TensorView> d_a{};
  std::optional<TensorView> d_b{};
};

/// For f16 and bf16.
LANEWISE_API void grouped_gemm_backward(const TensorView& a, const TensorView& b,
                                        const TensorView& offsets, const TensorView& d_out,
                                        const Stream& stream,
                                        const GroupedBackwardOptions& options = {});

struct GroupedGatedBackwardOptions {
  std::optional<TensorView> gather{};
  GateActivation activation = GateActivation::silu;
  std::optional<TensorView> d_x{};
  std::optional<TensorView> d_w_gate{};
  std::optional<TensorView> d_w_up{};
};

LANEWISE_API void grouped_gemm_swiglu_backward(const TensorView& x, const TensorView& w_gate,
                                               const TensorView& w_up, const TensorView& offsets,
                                               const TensorView& d_out, const Stream& stream,
                                               const GroupedGatedBackwardOptions& options = {});

}  // namespace lanewise::inline LANEWISE_ABI
