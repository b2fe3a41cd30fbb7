#pragma once

// What a language without C++'s templates needs in order to trace tensor-level functions.

#include <lanewise/levels/tensor.hpp>
#include <lanewise/ops/attention.hpp>

namespace lanewise::inline LANEWISE_ABI::detail {

struct LANEWISE_API ForeignFunctions {
  using Body = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

  /// By its name in `Elementwise`, or `true_divide`. Operands of different types are promoted, as
  /// in PyTorch.
  static Tensor apply(std::string_view function, const std::vector<TensorOperand>& operands);

  static Fused fused(std::string name, std::size_t inputs, const Body& body, CallSite site);
  /// The shape and type of each, with no memory. The inputs need none either.
  static std::vector<TensorView> results(const Fused& function,
                                         const std::vector<LaunchArgument>& inputs);

  /// The function's inputs are the score, batch, head, query, own key and key, and then the
  /// modifier's tensors, which it reads by one `take` for each axis.
  static ScoreModifier modifier(const Fused& function);
};

}  // namespace lanewise::inline LANEWISE_ABI::detail
