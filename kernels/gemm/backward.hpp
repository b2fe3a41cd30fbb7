#pragma once

#include <lanewise/levels/tensor.hpp>
#include <lanewise/ops/gemm_epilogue.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// For the gate's product and the other, with the output's gradient as input: their gradients.
const GemmEpilogue& gate_gradients(GateActivation activation);
/// x * scale + y.
const Fused& scaled_sum();

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
