#pragma once

// Reverse-mode differentiation of traced code. It needs no tape on the device: the derivative is
// more code, traced after the function's own.

#include <lanewise/dsl/math.hpp>
#include <lanewise/dsl/tile.hpp>

#include <functional>
#include <map>
#include <numbers>
#include <optional>
#include <set>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {

/// An equal value that the builder neither folds nor shares with another.
inline Value distinct(const Value& x) { return Var(x).get(); }

/// What nothing depends on has no gradient, not a NaN. Products go without, for speed.
inline Value along(const Value& slope, const Value& gradient) {
  return where(gradient == 0, 0, gradient * slope);
}

/// Operand `i`'s share of the result's gradient `g`, if the op has a rule.
inline std::optional<Value> pulled_back(const ir::Op& op, std::size_t i, const Value& g) {
  using std::numbers::ln2;
  const auto x = [&](std::size_t j) { return Access::wrap(op.operands[j]); };
  const Value y = Access::wrap(op.results[0]);
  // clang-format off
  switch (op.opcode) {
    case Opcode::add:        return g;
    case Opcode::sub:        return i == 0 ? g : -g;
    case Opcode::neg:        return -g;
    case Opcode::mul:        return g * x(1 - i);
    case Opcode::fma:        return i == 2 ? g : g * x(1 - i);
    case Opcode::div:        return along(i == 0 ? fast::rcp(x(1)) : -y * fast::rcp(x(1)), g);
    case Opcode::min:
    case Opcode::max:        return where(x(i) == y, where(x(0) == x(1), g * 0.5, g), 0);
    case Opcode::abs:        return where(x(0) < 0, -g, where(x(0) > 0, g, 0));
    case Opcode::select:     return i == 1 ? where(x(0), g, 0) : where(x(0), 0, g);
    case Opcode::convert:    return is_float(x(0).dtype()) ? std::optional(g) : std::nullopt;
    case Opcode::sqrt:       return along(0.5 * fast::rcp(y), g);
    case Opcode::fast_rsqrt: return along(-0.5 * y * y * y, g);
    case Opcode::fast_rcp:   return along(-y * y, g);
    case Opcode::exp:        return along(y, g);
    case Opcode::exp2:
    case Opcode::fast_exp2:  return along(y * ln2, g);
    case Opcode::log:        return along(fast::rcp(x(0)), g);
    case Opcode::log2:
    case Opcode::fast_log2:  return along(fast::rcp(x(0) * ln2), g);
    case Opcode::sin:        return along(cos(x(0)), g);
    case Opcode::fast_sin:   return along(fast::cos(x(0)), g);
    case Opcode::cos:        return along(-sin(x(0)), g);
    case Opcode::fast_cos:   return along(-fast::sin(x(0)), g);
    case Opcode::tanh:
    case Opcode::fast_tanh:  return along(fma(-y, y, 1), g);
    case Opcode::erf:        return along(exp(-x(0) * x(0)) * (2 * std::numbers::inv_sqrtpi), g);
    case Opcode::pow:        return along(i == 0 ? where(x(1) == 0, 0, x(1) * pow(x(0), x(1) - 1))
                                                 : where((x(0) == 0) & (x(1) >= 0), 0, y * log(x(0))), g);
    default:                 return std::nullopt;
  }
  // clang-format on
}

/// Watches a function being traced, and then traces its derivative.
class Differentiation {
 public:
  Differentiation() : outer_(std::exchange(at().slopes, &slopes_)) {}
  Differentiation(const Differentiation&) = delete;
  Differentiation& operator=(const Differentiation&) = delete;
  ~Differentiation() { active_tracer->slopes = outer_; }

  ValueTuple watch(const ValueTuple& inputs) {
    for (const Value& input : inputs) {
      if (!is_float(input.dtype())) trace_error("only a float has a gradient, not ", input.dtype());
      watched_.push_back(distinct(input));
      varying_.insert(Access::id(watched_.back()));
    }
    first_op_ = std::ssize(at().current_ops());
    return watched_;
  }

  ValueTuple pull_back(const ValueTuple& results, const ValueTuple& result_gradients) {
    if (results.size() != result_gradients.size())
      trace_error("there are ", results.size(), " results but ", result_gradients.size(),
                  " gradients for them");
    const ir::Region ops(at().current_ops().begin() + first_op_, at().current_ops().end());
    // A loop can carry a value back to an earlier op.
    for (std::size_t known = 0; std::exchange(known, varying_.size()) < varying_.size();)
      ir::for_each_op(ops, [&](const ir::Op& op) { follow(op); });
    for (std::size_t i = 0; i < results.size(); ++i)
      add(Access::id(results[i]), result_gradients[i].to(f32));
    for (std::size_t i = ops.size(); i-- > 0;) {
      for (const ir::ValueId result : ops[i].results) {
        if (const auto found = gradients_.find(result); found != gradients_.end())
          pass_on(ops[i], found->second);
      }
    }
    ValueTuple found;
    for (const Value& input : watched_)
      found.push_back(gradients_.emplace(Access::id(input), constant(f32, 0)).first->second);
    return found;
  }

 private:
  /// Finds the values that change smoothly with the inputs, or might.
  void follow(const ir::Op& op) {
    if (const auto own = op.results.empty() ? slopes_.end() : slopes_.find(op.results[0]);
        own != slopes_.end()) {
      for (const auto& [operand, slope] : own->second) {
        if (varying_.contains(operand)) varying_.insert(op.results[0]);
      }
      return;
    }
    const ir::OpRow& row = ir::row(op.opcode);
    const bool uses =
        std::ranges::any_of(op.operands, [&](auto x) { return varying_.contains(x); });
    if (uses && op.opcode == Opcode::write) varying_.insert(op.operands[0]);
    is_stored_ = is_stored_ || (uses && op.opcode == Opcode::store);
    for (const ir::ValueId result : op.results) {
      const DType type = at().module.type(result);
      const bool is_step = type == boolean || op.opcode == Opcode::floor ||
                           op.opcode == Opcode::ceil || op.opcode == Opcode::round ||
                           (op.opcode == Opcode::convert && !is_float(type) &&
                            is_float(at().module.type(op.operands[0])));
      if ((uses && !is_step) || (is_stored_ && row.family == ir::Family::memory))
        varying_.insert(result);
    }
  }

  void add(ir::ValueId value, const Value& gradient) {
    if (!varying_.contains(value) || !is_float(at().module.type(value))) return;
    const auto [total, is_first] = gradients_.emplace(value, gradient);
    if (!is_first) total->second += gradient;
  }

  void pass_on(const ir::Op& op, const Value& gradient) {
    at().location = op.location;
    if (const auto own = slopes_.find(op.results[0]); own != slopes_.end()) {
      for (const auto& [operand, slope] : own->second)
        add(operand, along(Access::wrap(slope), gradient));
      return;
    }
    // An address is refused too, since what is read through it may have been stored.
    bool has_rule = !is_stored_ || ir::row(op.opcode).family != ir::Family::memory;
    for (std::size_t i = 0; has_rule && i < op.operands.size(); ++i) {
      if (!varying_.contains(op.operands[i])) continue;
      const std::optional<Value> share = pulled_back(op, i, gradient);
      has_rule = share.has_value();
      if (has_rule) add(op.operands[i], *share);
    }
    if (has_rule) return;
    trace_error(op.opcode == Opcode::read ? "what passes through a Var"
                                          : text("'", ir::row(op.opcode).name, "'"),
                " cannot be differentiated; give its derivative, with with_derivative() or as "
                "map's second function");
  }

  Slopes slopes_;
  Slopes* outer_;
  ValueTuple watched_;
  std::ptrdiff_t first_op_ = 0;
  std::set<ir::ValueId> varying_;
  bool is_stored_ = false;
  std::map<ir::ValueId, Value> gradients_;
};

}  // namespace detail

/// Traces the function, and gives each input's gradient in f32, from those of the results. It
/// passes through arithmetic, `where` and conversions between floats; steps such as `floor` and
/// comparisons give none. A Var, a bitcast, a shuffle or memory on the way is refused.
inline ValueTuple gradients(const std::function<ValueTuple(const ValueTuple&)>& function,
                            const ValueTuple& inputs, const ValueTuple& result_gradients,
                            CallSite site = {}) {
  detail::at(site);
  detail::Differentiation differentiation;
  return differentiation.pull_back(function(differentiation.watch(inputs)), result_gradients);
}

/// The same for a function of tiles, such as an epilogue or a score modifier. The gradient has the
/// result's layout.
inline std::vector<Tile> gradients(const std::function<Tile(const std::vector<Tile>&)>& function,
                                   const std::vector<Tile>& inputs, const Tile& result_gradient,
                                   CallSite site = {}) {
  ValueTuple flat;
  for (const Tile& input : inputs)
    flat.insert(flat.end(), input.values().begin(), input.values().end());
  const auto as_tiles = [&](const ValueTuple& values) {
    std::vector<Tile> tiles;
    auto next = values.begin();
    for (const Tile& input : inputs) {
      const auto first = std::exchange(next, next + input.layout().value_count());
      tiles.emplace_back(input.layout(), ValueTuple(first, next));
    }
    return tiles;
  };
  const auto of_values = [&](const ValueTuple& values) {
    return function(as_tiles(values)).broadcast(result_gradient.layout()).values();
  };
  return as_tiles(gradients(of_values, flat, result_gradient.values(), site));
}

/// `result`, whose derivatives with respect to `operands` are what `slopes` gives, however it was
/// computed. With no operands it counts as a constant. `slopes` runs only under `gradients`.
inline Value with_derivative(const Value& result, const ValueTuple& operands = {},
                             const std::function<ValueTuple()>& slopes = {}, CallSite site = {}) {
  detail::Slopes* table = detail::at(site).slopes;
  if (table == nullptr) return result;
  const ValueTuple given = slopes ? slopes() : ValueTuple();
  if (given.size() != operands.size())
    detail::trace_error("there are ", operands.size(), " operands but ", given.size(), " slopes");
  const Value marked = detail::distinct(result);
  auto& own = (*table)[detail::Access::id(marked)];
  for (std::size_t i = 0; i < given.size(); ++i)
    own.emplace_back(detail::Access::id(operands[i]), detail::Access::id(given[i].to(f32)));
  return marked;
}

}  // namespace lanewise::inline LANEWISE_ABI
