#pragma once

#include <lanewise/levels/tensor.hpp>
#include <lanewise/ops/gemm_epilogue.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// For the gate's product and the other, with the output's gradient as input: their gradients.
const GemmEpilogue& gate_gradients(GateActivation activation);
/// For the same two products: the gated one, and both of them.
const GemmEpilogue& gate_and_products(GateActivation activation);
/// For the gated product's gradient, with the two products as inputs: theirs, and if asked the
/// gated one.
const GemmEpilogue& saved_gate_gradients(GateActivation activation, bool with_gated);
/// x * scale + y.
const Fused& scaled_sum();

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
