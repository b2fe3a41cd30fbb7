#include <lanewise/kit/normal_integral.hpp>
#include <lanewise/ops/gemm_epilogue.hpp>

#include <numbers>

namespace lanewise::inline LANEWISE_ABI {

Tile activated(GateActivation activation, const Tile& x) {
  using std::numbers::log2e;
  const auto falling_sigmoid = [](const Tile& power) { return fast::rcp(1 + fast::exp2(power)); };
  if (activation == GateActivation::silu) return x * falling_sigmoid(x * -log2e);
  if (activation == GateActivation::gelu) return x * kit::normal_integral(x);
  // (1 + tanh(u)) / 2 is the sigmoid of 2u.
  constexpr double slope = -2 * log2e * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * falling_sigmoid(x * fma(x * x, 0.044715 * slope, slope));
}

}  // namespace lanewise::inline LANEWISE_ABI
