#pragma once

// The pieces that a backward graph is made of. All run within a trace, which is thrown away.

#include "levels/tensor/graph.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

/// A Tensor, with what is the same in every call that shares its graph.
struct Term {
  Tensor tensor;
  /// Its shape, with 2 for every extent but 1.
  Shape pattern;
  DType type = f32;

  [[nodiscard]] bool varies_along(int axis) const;
};
using Terms = std::vector<Term>;

Shape pattern_of(Shape shape);
Term number_term(double number, CallSite site);
/// Of a term that has this axis, which is negative.
Term positions_term(const Term& term, int axis, CallSite site);

/// The function of each element, as a node with only the operands that it turns out to use: any
/// other would make a walk wait for it. None if the result is always zero.
std::optional<Term> mapped(const ScalarFunction& function, const Terms& operands, CallSite site);

/// Operand `which`'s gradient in each element, from those of the function's results.
std::optional<Term> pulled_back(
    const std::function<ValueTuple(const std::vector<Operand>&)>& function, Terms operands,
    std::size_t which, const Terms& result_gradients, CallSite site);

/// None stands for zero.
std::optional<Term> added(const std::optional<Term>& a, const std::optional<Term>& b,
                          CallSite site);

/// The gradient of each operand of a scan, from those of its results, all in the results' shape or
/// one that broadcasts to it. Each is zero where it is missing.
std::vector<std::optional<Term>> scan_gradients(
    const detail::TensorNode& scan, int axis, const Terms& operands, const Terms& results,
    const std::vector<std::optional<Term>>& result_gradients);

/// The term repeated to the shape of `like`, to which it broadcasts but for leading axes of 1.
Term spread_like(Term term, const Term& like, CallSite site, bool needs_its_rank = true);

}  // namespace lanewise::inline LANEWISE_ABI::levels
