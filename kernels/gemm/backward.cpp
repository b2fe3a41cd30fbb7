#include "gemm/backward.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

namespace {

using Tiles = std::vector<Tile>;

Tile gated(GateActivation activation, const Tiles& products) {
  return activated(activation, products[0]) * products[1];
}

/// One epilogue for each activation.
template <auto Function>
const GemmEpilogue& epilogue_of(const char* name, GateActivation activation) {
  const auto of = [&](GateActivation each) {
    return GemmEpilogue(name, [each](const Tile& product, const EpilogueInputs& inputs) {
      return Function(each, product, inputs);
    });
  };
  static const std::array all{of(GateActivation::silu), of(GateActivation::gelu),
                              of(GateActivation::gelu_tanh)};
  return all.at(static_cast<std::size_t>(activation));
}

Tiles from_products(GateActivation activation, const Tile& gate, const EpilogueInputs& inputs) {
  return gradients(std::bind_front(gated, activation), {gate, inputs.second()}, inputs[0]);
}

Tiles with_products(GateActivation activation, const Tile& gate, const EpilogueInputs& inputs) {
  return {gated(activation, {gate, inputs.second()}), gate, inputs.second()};
}

template <bool WithGated>
Tiles from_saved(GateActivation activation, const Tile& d_gated, const EpilogueInputs& inputs) {
  Tiles results = gradients(std::bind_front(gated, activation), inputs.tiles, d_gated);
  if (WithGated) results.push_back(gated(activation, inputs.tiles));
  return results;
}

}  // namespace

const GemmEpilogue& gate_gradients(GateActivation activation) {
  return epilogue_of<from_products>("gate_gradients", activation);
}

const GemmEpilogue& gate_and_products(GateActivation activation) {
  return epilogue_of<with_products>("gate_and_products", activation);
}

const GemmEpilogue& saved_gate_gradients(GateActivation activation, bool with_gated) {
  return with_gated ? epilogue_of<from_saved<true>>("saved_gate_gradients_and_gated", activation)
                    : epilogue_of<from_saved<false>>("saved_gate_gradients", activation);
}

const Fused& scaled_sum() {
  static const Fused fused("scaled_sum", [](const Tensor& x, const Tensor& scale, const Tensor& y) {
    return fma(x, scale, y);
  });
  return fused;
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
