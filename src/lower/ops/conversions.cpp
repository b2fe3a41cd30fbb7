#include "lower/ops/float_pairs.hpp"
#include "lower/spelling.hpp"

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

/// ptxas 13.0 can take the result of a direct conversion for sign-extended when it is not.
Spelled float_to_narrow(const Registers& r) {
  const DType to = r.out_type(0);
  const int most = (1 << (bit_width(to) - (is_signed_integer(to) ? 1 : 0))) - 1;
  return fmt::format(
      ".reg .b32 a; cvt.rzi.s32.f32 a, {}; max.s32 a, a, {}; min.s32 a, a, {}; cvt.u16.u32 {}, a;",
      r.in(0), is_signed_integer(to) ? -most - 1 : 0, most, r.out(0));
}

bool has_instruction(Target target, DType type) {
  return is_nibble(type) ? has_tensor_memory(target) : target != Target::sm_80;
}

std::string widen_pair(Target target, DType type, const std::string& to, const std::string& pair) {
  if (!has_instruction(target, type)) return widen_by_arithmetic(type, to, pair);
  if (!is_nibble(type)) return fmt::format("cvt.rn.f16x2.{}x2 {}, {};", to_string(type), to, pair);
  return fmt::format(".reg .b8 byte; cvt.u8.u16 byte, {}; cvt.rn.f16x2.{}x2 {}, byte;", pair,
                     to_string(type), to);
}

/// PTX names the high one first.
std::string narrow_pair(Target target, DType type, const std::string& to, const std::string& low,
                        const std::string& high) {
  const std::string name = to_string(type);
  if (is_half(type)) return fmt::format("cvt.rn.{}x2.f32 {}, {}, {};", name, to, high, low);
  if (!has_instruction(target, type)) {
    return fmt::format(
        ".reg .b32 low, high; {} {} shl.b32 high, high, {}; or.b32 low, low, high; cvt.u16.u32 {}, "
        "low;",
        narrow_by_arithmetic(type, "low", low), narrow_by_arithmetic(type, "high", high),
        bit_width(type), to);
  }
  if (!is_nibble(type))
    return fmt::format("cvt.rn.satfinite.{}x2.f32 {}, {}, {};", name, to, high, low);
  return fmt::format(".reg .b8 byte; cvt.rn.satfinite.{}x2.f32 byte, {}, {}; cvt.u16.u8 {}, byte;",
                     name, high, low, to);
}

Spelled convert_narrow_float(const Registers& r) {
  const bool widens = r.out_type(0) == f32;
  const DType type = widens ? r.in_type(0) : r.out_type(0);
  if (!converts_in_pairs(type)) {
    return fmt::format(
        fmt::runtime(widens ? type_row(type).ptx_to_f32 : type_row(type).ptx_from_f32), r.out(0),
        r.in(0));
  }
  if (!widens) {
    return ".reg .b32 zero; mov.b32 zero, 0; " +
           narrow_pair(r.target(), type, r.out(0), r.in(0), "zero");
  }
  return fmt::format(
      ".reg .b32 both; .reg .b16 own, other; {} mov.b32 {{own, other}}, both; cvt.f32.f16 {}, own;",
      widen_pair(r.target(), type, "both", r.in(0)), r.out(0));
}

Spelled convert(const Registers& r) {
  const DType from = r.in_type(0);
  const DType to = r.out_type(0);
  const auto cvt = [&](const std::string& types) {
    return fmt::format("cvt.{} {}, {};", types, r.out(0), r.in(0));
  };
  if (!is_float(from) && !is_float(to)) {
    if (bit_width(to) != 16 || bit_width(from) <= 16) return std::nullopt;
    return cvt(text("u16.u", bit_width(from)));
  }
  if (is_narrow_float(from) || is_narrow_float(to)) return convert_narrow_float(r);
  if (is_integer(to) && bit_width(to) < 32) return float_to_narrow(r);
  return cvt(text(is_float(to) ? "rn." : "rzi.", ptx_type(to), '.', ptx_type(from)));
}

/// The register of a signed byte may come sign-extended.
Spelled pack(const Registers& r) {
  const int bits = bit_width(r.in_type(0));
  if (bits == 16) return fmt::format("mov.b32 {}, {};", r.out(0), r.ins(0));
  return fmt::format(
      ".reg .b16 low, high; and.b16 low, {}, {}; shl.b16 high, {}, {}; or.b16 {}, low, high;",
      r.in(0), (1 << bits) - 1, r.in(1), bits, r.out(0));
}

Spelled unpack(const Registers& r) {
  const int bits = bit_width(r.out_type(0));
  const bool is_high = r.op().attribute<bool>(0);
  if (bits < 16)
    return fmt::format("{}.b16 {}, {}, {};", is_high ? "shr" : "and", r.out(0), r.in(0),
                       is_high ? bits : (1 << bits) - 1);
  return fmt::format(".reg .b16 other; mov.b32 {{{}}}, {};",
                     is_high ? "other, " + r.out(0) : r.out(0) + ", other", r.in(0));
}

}  // namespace

void spell_conversions(SpellingTable& table) {
  table[Opcode::convert] = convert;
  table[Opcode::pack] = pack;
  table[Opcode::unpack] = unpack;
  table[Opcode::convert_pack] = [](const Registers& r) -> Spelled {
    return narrow_pair(r.target(), r.op().attribute<DType>(0), r.out(0), r.in(0), r.in(1));
  };
  table[Opcode::widen_pair] = [](const Registers& r) -> Spelled {
    return widen_pair(r.target(), r.op().attribute<DType>(0), r.out(0), r.in(0));
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
