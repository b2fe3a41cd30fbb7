#pragma once

// PTX for the floats that convert in pairs, on a target that has no instruction for one.

#include <lanewise/ir/bits.hpp>

#include <fmt/format.h>

#include <string>

namespace lanewise::inline LANEWISE_ABI::detail::lower {

/// From a pair in a 16-bit register to two f16s in a 32-bit one. Each number's bits move to the top
/// of an f16's exponent and mantissa, and a multiplication makes up the difference in bias.
inline std::string widen_by_arithmetic(DType type, const std::string& to, const std::string& pair) {
  using namespace ir::float_layout;
  const FloatFormat& format = type_row(type).format;
  const int bits = bit_width(type);
  const auto twice = [](ir::Bits half) { return half * 0x10001U; };
  const ir::Bits magnitudes = ir::Bits{sign_bit(format) - 1} << (10 - format.mantissa_bits);
  std::string ptx = fmt::format(
      ".reg .b32 top, low, size; cvt.u32.u16 top, {}; shl.b32 low, top, {}; shl.b32 top, top, {}; "
      "prmt.b32 top, low, top, 0x7610; shr.u32 size, top, {}; and.b32 size, size, {:#x}; ",
      pair, 16 - bits, 32 - 2 * bits, 5 - format.exponent_bits, twice(magnitudes));
  if (format.specials == Specials::nan_only) {
    // Only all ones carries into the exponent's top bit.
    ptx += fmt::format(
        "add.u32 low, size, {:#x}; and.b32 low, low, 0x40004000; or.b32 size, size, low; ",
        twice(ir::Bits{1} << (10 - format.mantissa_bits)));
  }
  return ptx + fmt::format(
                   "and.b32 top, top, 0x80008000; or.b32 top, top, size; mov.b32 size, {:#x}; "
                   "mul.rn.f16x2 {}, top, size;",
                   twice(ir::float_bits(f16, power_of_two(15 - bias(format)))), to);
}

/// From an f32 to the low bits of a 32-bit register. Adding a power of two rounds it, and a second
/// one gives it the narrow exponent, subnormals included.
inline std::string narrow_by_arithmetic(DType type, const std::string& to,
                                        const std::string& from) {
  using namespace ir::float_layout;
  const FloatFormat& format = type_row(type).format;
  const int dropped = f32_mantissa_bits - format.mantissa_bits;
  return fmt::format(
      "{{ .reg .b32 size, anchor; .reg .pred p; abs.f32 size, {1}; min.f32 size, size, 0f{2:08X}; "
      "max.f32 anchor, size, 0f{3:08X}; and.b32 anchor, anchor, 0x7f800000; "
      "add.u32 anchor, anchor, {4:#x}; add.rn.f32 size, size, anchor; sub.rn.f32 size, size, "
      "anchor; "
      "mul.rn.f32 size, size, 0f{5:08X}; shr.u32 size, size, {6}; mov.b32 anchor, {1}; "
      "shr.u32 anchor, anchor, {7}; and.b32 anchor, anchor, {8}; or.b32 size, size, anchor; "
      "setp.nan.f32 p, {1}, {1}; selp.b32 {0}, {9}, size, p; }}",
      to, from, ir::float_bits(f32, ir::largest_value(type)),
      ir::float_bits(f32, power_of_two(1 - bias(format))), dropped << f32_mantissa_bits,
      bias(format) << f32_mantissa_bits, dropped, 32 - bit_width(type), sign_bit(format),
      sign_bit(format) - 1);
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
