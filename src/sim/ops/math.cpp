#include "sim/step.hpp"

#include <lanewise/ir/evaluate.hpp>

#include <cmath>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

[[gnu::noinline]] void refuse_division(const Step& step, unsigned lane) {
  step.fault(lane,
             step.in(1)[lane] == 0 ? "integer division by zero" : "integer division overflows");
}

/// Most steps are these. With the op and its usual types as constants, little of `evaluate` is
/// left.
template <Opcode Op>
[[gnu::flatten]] void exact(Step& step) {
  const DType to = step.out_type(0);
  const std::int64_t attribute = step.op().attributes.empty() ? 0 : step.op().attributes[0].value;
  const Lanes& a = step.in(0);
  const Lanes& b = step.in(step.in_count() > 1 ? 1 : 0);
  const Lanes& c = step.in(step.in_count() - 1);
  Lanes& out = step.out(0);
  const auto each_lane = [&](DType from) {
    step.for_each_lane([&](unsigned lane) {
      const auto result = ir::evaluate(Op, from, to, attribute, {a[lane], b[lane], c[lane]});
      if (!result) refuse_division(step, lane);
      out[lane] = result.value_or(0);
    });
  };
  const DType from = step.in_type(0);
  from == f32 ? each_lane(f32) : from == i32 ? each_lane(i32) : each_lane(from);
}

template <std::size_t... Row>
void simulate_exactly(HandlerTable& table, std::index_sequence<Row...> /*rows*/) {
  const auto add = [&]<std::size_t I>() {
    if constexpr (ir::op_table[I].family == ir::Family::math)
      table[ir::op_table[I].opcode] = exact<ir::op_table[I].opcode>;
  };
  (add.template operator()<Row>(), ...);
}

/// The correctly rounded result, where the GPU gives an approximation.
double ideal(Opcode opcode, double x, double y) {
  // clang-format off
  switch (opcode) {
    case Opcode::exp:                          return std::exp(x);
    case Opcode::exp2: case Opcode::fast_exp2: return std::exp2(x);
    case Opcode::log:                          return std::log(x);
    case Opcode::log2: case Opcode::fast_log2: return std::log2(x);
    case Opcode::sin:  case Opcode::fast_sin:  return std::sin(x);
    case Opcode::cos:  case Opcode::fast_cos:  return std::cos(x);
    case Opcode::tanh: case Opcode::fast_tanh: return std::tanh(x);
    case Opcode::erf:                          return std::erf(x);
    case Opcode::pow:                          return std::pow(x, y);
    case Opcode::fast_rcp:                     return 1 / x;
    case Opcode::fast_rsqrt:                   return 1 / std::sqrt(x);
    default: fail(ErrorKind::internal, "no model of '", ir::row(opcode).name, "'");
  }
  // clang-format on
}

void approximate(Step& step) {
  const Opcode opcode = step.op().opcode;
  const bool flushes =
      ir::row(opcode).family == ir::Family::fast_math && opcode != Opcode::fast_tanh;
  const auto flushed = [&](float x) {
    return flushes && std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x;
  };
  step.for_each_lane([&](unsigned lane) {
    const float x = flushed(ir::as_float(f32, step.in(0)[lane]));
    const float y = ir::as_float(f32, step.in(step.in_count() - 1)[lane]);
    step.out(0)[lane] = ir::float_bits(f32, flushed(static_cast<float>(ideal(opcode, x, y))));
  });
}

}  // namespace

void simulate_math(HandlerTable& table) {
  simulate_exactly(table, std::make_index_sequence<ir::op_table.size()>());
  for (const ir::OpRow& row : ir::op_table) {
    if (row.family == ir::Family::precise_math || row.family == ir::Family::fast_math) {
      table[row.opcode] = approximate;
    }
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
