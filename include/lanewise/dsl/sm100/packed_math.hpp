#pragma once

// Arithmetic on two neighbouring f32 values of a tile at once. Targets without those instructions
// take one at a time, and give the same bits; except that the assembler fuses an `add` of a `mul`
// into one rounding.

#include <lanewise/dsl/tile_math.hpp>

#include <cstddef>
#include <functional>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {

/// `singly` is the same operation, which has checked the operands and gives an odd last value.
inline Tile in_pairs(Opcode opcode, const Tile& singly,
                     const std::vector<const TileOperand*>& operands) {
  if (singly.dtype() != f32) trace_error("f32x2 arithmetic takes f32, not ", singly.dtype());
  if (!has_tensor_memory(at().module.target)) return singly;
  std::vector<std::vector<Operand>> columns;
  columns.reserve(operands.size());
  for (const TileOperand* operand : operands) columns.push_back(operand->elements(singly.layout()));
  std::vector<Value> values = singly.values();
  for (std::size_t i = 0; i + 1 < values.size(); i += 2) {
    std::vector<Value> pairs;
    for (const std::vector<Operand>& column : columns) {
      pairs.push_back(column[i].value(f32));
      pairs.push_back(column[i + 1].value(f32));
    }
    const std::vector<Value> results = emit(opcode, pairs, {}, {f32, f32});
    values[i] = results[0];
    values[i + 1] = results[1];
  }
  return {singly.layout(), values};
}

}  // namespace detail

namespace f32x2 {

inline Tile add(const TileOperand& a, const TileOperand& b) {
  return detail::in_pairs(detail::Opcode::add_x2, a + b, {&a, &b});
}

inline Tile mul(const TileOperand& a, const TileOperand& b) {
  return detail::in_pairs(detail::Opcode::mul_x2, a * b, {&a, &b});
}

inline Tile fma(const TileOperand& a, const TileOperand& b, const TileOperand& c) {
  return detail::in_pairs(detail::Opcode::fma_x2, lanewise::fma(a, b, c), {&a, &b, &c});
}

/// 2^x for x up to 127, by a polynomial, within 4e-6 of its size. It is exact at integers, 0 below
/// -126.5, and keeps NaN.
inline Tile exp2(const Tile& x, CallSite site = {}) {
  // Adding this rounds to an integer, and leaves that as a biased exponent in the low bits.
  constexpr float rounder = 0x1.8p23F + 127;
  const Tile bounded = where(TileOperand(x, site) < -127, -127, x);
  const Tile rounded = add(bounded, rounder);
  const Tile fraction = fma(add(rounded, -rounder), -1, bounded);
  Tile series = fma(fraction, 0.00958287535, 0.0559064827);
  for (const double coefficient : {0.240240986, 0.693124187, 1.0})
    series = fma(series, fraction, coefficient);
  // A product, since adding to the exponent's bits would turn NaN into a number.
  return mul(series,
             rounded.map([](const Value& v) { return (v.bitcast(u32) << 23).bitcast(f32); }));
}

}  // namespace f32x2
}  // namespace lanewise::inline LANEWISE_ABI
