#include "sim/step.hpp"

#include <lanewise/ir/evaluate.hpp>

#include <cmath>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

void exact(Step& step) {
  const ir::Op& op = step.op();
  const DType from = step.in_type(0);
  const DType to = step.out_type(0);
  const std::int64_t attribute = op.attributes.empty() ? 0 : op.attribute(0);
  const Lanes& a = step.in(0);
  const Lanes& b = step.in(step.in_count() > 1 ? 1 : 0);
  const Lanes& c = step.in(step.in_count() - 1);
  Lanes& out = step.out(0);
  step.for_each_lane([&](unsigned lane) {
    const auto result = ir::evaluate(op.opcode, from, to, attribute, {a[lane], b[lane], c[lane]});
    if (!result)
      step.fault(lane, b[lane] == 0 ? "integer division by zero" : "integer division overflows");
    out[lane] = *result;
  });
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
  for (const ir::OpRow& row : ir::op_table) {
    if (row.family == ir::Family::math) table[row.opcode] = exact;
    if (row.family == ir::Family::precise_math || row.family == ir::Family::fast_math) {
      table[row.opcode] = approximate;
    }
  }
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
