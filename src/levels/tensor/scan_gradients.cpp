// A scan has y[i] = combine(y[i-1], x[i]). What step i hands back to y[i-1] is A (g[i] + what step
// i + 1 hands back), where A is the combiner's Jacobian for its first operand. That is a linear
// recurrence, so a scan of matrices and vectors in the other direction solves it.

#include "levels/tensor/shapes.hpp"
#include "levels/tensor/terms.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

/// Each tuple is a vector v of n and then a matrix M by columns, and stands for x -> M x + v.
TupleCombine composition(std::size_t n) {
  return [n](const ValueTuple& first, const ValueTuple& next) {
    ValueTuple both;
    for (std::size_t i = 0; i < first.size(); ++i) {
      Value sum = i < n ? next[i] : constant(f32, 0);
      for (std::size_t k = 0; k < n; ++k)
        sum = fma(next[n + k * n + i % n], first[i / n * n + k], sum);
      both.push_back(sum);
    }
    return both;
  };
}

class ScanGradients {
 public:
  ScanGradients(const detail::TensorNode& scan, int axis, const Terms& operands,
                const Terms& results)
      : site_(scan.site),
        axis_(axis),
        step_(scan.is_reversed ? -1 : 1),
        like_(results[0]),
        positions_(positions_term(like_, axis, site_)) {
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (is_float(results[i].type)) floats_.push_back(i);
      both_.push_back(shifted(results[i], -step_));
    }
    both_.insert(both_.end(), operands.begin(), operands.end());
    step_function_ = [combine = scan.combine, floats = floats_](const std::vector<Operand>& x) {
      std::array<ValueTuple, 2> sides;
      for (std::size_t i = 0; i < x.size(); ++i) sides.at(2 * i / x.size()).push_back(x[i].value());
      const ValueTuple all = detail::keeping_types(combine)(sides[0], sides[1]);
      ValueTuple chosen;
      for (const std::size_t i : floats) chosen.push_back(all[i]);
      return chosen;
    };
  }

  [[nodiscard]] std::vector<std::optional<Term>> of(
      const std::vector<std::optional<Term>>& given) const {
    Terms seeds;
    for (const std::size_t i : floats_)
      seeds.push_back(given[i] ? spread_like(*given[i], like_, site_) : number(0));
    std::vector<std::optional<Term>> found(given.size());
    const auto passes_whole = [&](std::size_t side) {
      return node_of(share(side, seeds).tensor) == node_of(seeds[0].tensor);
    };
    if (given.size() == 1 && passes_whole(0) && passes_whole(1)) {
      found[0] = {seeds[0].tensor.cumsum(axis_, other_way(), site_), like_.pattern};
      return found;
    }
    const Terms totals = with_later_steps(seeds);
    const Tensor is_first =
        shifted({TensorOperand(1, site_) + positions_.tensor, positions_.pattern}, -step_).tensor ==
        0;
    for (std::size_t k = 0; k < floats_.size(); ++k) {
      const Term later = share(given.size() + floats_[k], totals);
      found[floats_[k]] = {where(is_first, totals[k].tensor, later.tensor), like_.pattern};
    }
    return found;
  }

 private:
  [[nodiscard]] Term number(double value) const { return number_term(value, site_); }
  [[nodiscard]] ScanDirection other_way() const {
    return step_ > 0 ? ScanDirection::backward : ScanDirection::forward;
  }

  /// Element i + by, or 0 past an end.
  [[nodiscard]] Term shifted(const Term& term, int by) const {
    return {term.tensor.take(TensorOperand(by, site_) + positions_.tensor, axis_, site_),
            term.pattern, term.type};
  }

  [[nodiscard]] Term share(std::size_t operand, const Terms& seeds) const {
    return pulled_back(step_function_, both_, operand, seeds, site_).value_or(number(0));
  }

  /// Each result's whole gradient.
  [[nodiscard]] Terms with_later_steps(const Terms& seeds) const {
    std::vector<Tensor> steps;
    steps.reserve(floats_.size() * (floats_.size() + 1));
    for (const std::size_t i : floats_) steps.push_back(share(i, seeds).tensor);
    for (std::size_t column = 0; column < floats_.size(); ++column) {
      Terms unit(floats_.size(), number(0));
      unit[column] = number(1);
      for (const std::size_t i : floats_) steps.push_back(share(i, unit).tensor);
    }
    // The others broadcast with it.
    steps[0] = spread_like(share(floats_[0], seeds), like_, site_).tensor;
    steps = scan(steps, axis_, composition(floats_.size()), other_way(), site_);
    Terms totals;
    for (std::size_t k = 0; k < seeds.size(); ++k)
      totals.push_back(added(seeds[k], shifted({steps[k], like_.pattern}, step_), site_).value());
    return totals;
  }

  CallSite site_;
  int axis_;
  int step_;
  Term like_;
  Term positions_;
  /// The members that have gradients.
  std::vector<std::size_t> floats_;
  /// The combiner's operands at each step.
  Terms both_;
  std::function<ValueTuple(const std::vector<Operand>&)> step_function_;
};

}  // namespace

std::vector<std::optional<Term>> scan_gradients(
    const detail::TensorNode& scan, int axis, const Terms& operands, const Terms& results,
    const std::vector<std::optional<Term>>& result_gradients) {
  return ScanGradients(scan, axis, operands, results).of(result_gradients);
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
