#include "gemm/backward.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

const GemmEpilogue& gate_gradients(GateActivation activation) {
  const auto of = [](GateActivation each) {
    return GemmEpilogue("gate_gradients", [each](const Tile& gate, const EpilogueInputs& inputs) {
      const auto gated = [=](const std::vector<Tile>& x) { return activated(each, x[0]) * x[1]; };
      return gradients(gated, {gate, inputs.second()}, inputs[0]);
    });
  };
  static const std::array all{of(GateActivation::silu), of(GateActivation::gelu), of(GateActivation::gelu_tanh)};
  return all.at(static_cast<std::size_t>(activation));
}

const Fused& scaled_sum() {
  static const Fused fused("scaled_sum", [](const Tensor& x, const Tensor& scale, const Tensor& y) { return fma(x, scale, y); });
  return fused;
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
