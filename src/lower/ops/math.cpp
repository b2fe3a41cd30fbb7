#include "lower/spelling.hpp"

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

Spelled instruction(const Registers& r, std::string_view name) {
  std::string out = fmt::format("{} {}", name, r.out(0));
  for (std::size_t i = 0; i < r.operand_count(); ++i) out += ", " + r.in(i);
  return out + ";";
}

Spelled if_float(const Registers& r, std::string_view name) {
  return r.in_type(0) == f32 ? instruction(r, name) : std::nullopt;
}

/// ptxas 13.0 does not wrap a 16-bit negation: -(-32768) then compares and extends as +32768. So
/// 16-bit results are cut from 32-bit ones, out of sight of a compiler that would narrow them
/// again.
Spelled wrapping(const Registers& r, std::string_view name) {
  if (bit_width(r.in_type(0)) != 16) return std::nullopt;
  return fmt::format(
      ".reg .b32 a, b; cvt.u32.u16 a, {}; cvt.u32.u16 b, {}; {} a, a, b; cvt.u16.u32 {}, a;",
      r.in(0), r.in(1), name, r.out(0));
}

}  // namespace

void spell_math(SpellingTable& table) {
  // What the compilers can simplify stays in their own languages, and so do library calls.
  for (const Opcode opcode :
       {Opcode::rem, Opcode::bit_and, Opcode::bit_or, Opcode::bit_xor, Opcode::shl, Opcode::shr,
        Opcode::neg, Opcode::fma, Opcode::eq, Opcode::ne, Opcode::lt, Opcode::le, Opcode::select,
        Opcode::bitcast}) {
    table[opcode] = native;
  }
  for (const ir::OpRow& row : ir::op_table) {
    if (row.family == ir::Family::precise_math) table[row.opcode] = native;
  }

  // clang-format off
  table[Opcode::add]        = [](const Registers& r) { return wrapping(r, "add.u32"); };
  table[Opcode::sub]        = [](const Registers& r) { return wrapping(r, "sub.u32"); };
  table[Opcode::mul]        = [](const Registers& r) { return wrapping(r, "mul.lo.u32"); };
  table[Opcode::div]        = [](const Registers& r) { return if_float(r, "div.rn.f32"); };
  table[Opcode::min]        = [](const Registers& r) { return if_float(r, "min.f32"); };
  table[Opcode::max]        = [](const Registers& r) { return if_float(r, "max.f32"); };
  table[Opcode::popcount]   = [](const Registers& r) { return instruction(r, "popc.b32"); };
  table[Opcode::abs]        = [](const Registers& r) { return instruction(r, "abs.f32"); };
  table[Opcode::sqrt]       = [](const Registers& r) { return instruction(r, "sqrt.rn.f32"); };
  table[Opcode::floor]      = [](const Registers& r) { return instruction(r, "cvt.rmi.f32.f32"); };
  table[Opcode::ceil]       = [](const Registers& r) { return instruction(r, "cvt.rpi.f32.f32"); };
  table[Opcode::round]      = [](const Registers& r) { return instruction(r, "cvt.rni.f32.f32"); };
  table[Opcode::fast_exp2]  = [](const Registers& r) { return instruction(r, "ex2.approx.ftz.f32"); };
  table[Opcode::fast_log2]  = [](const Registers& r) { return instruction(r, "lg2.approx.ftz.f32"); };
  table[Opcode::fast_rcp]   = [](const Registers& r) { return instruction(r, "rcp.approx.ftz.f32"); };
  table[Opcode::fast_rsqrt] = [](const Registers& r) { return instruction(r, "rsqrt.approx.ftz.f32"); };
  table[Opcode::fast_tanh]  = [](const Registers& r) { return instruction(r, "tanh.approx.f32"); };
  table[Opcode::fast_sin]   = [](const Registers& r) { return instruction(r, "sin.approx.ftz.f32"); };
  table[Opcode::fast_cos]   = [](const Registers& r) { return instruction(r, "cos.approx.ftz.f32"); };
  // clang-format on

  table[Opcode::and_or] = [](const Registers& r) -> Spelled {
    return fmt::format("lop3.b32 {}, {}, {}, {}, 0xea;", r.out(0), r.in(0), r.in(1), r.in(2));
  };
  table[Opcode::fma_halves] = [](const Registers& r) {
    return instruction(r, fmt::format("fma.rn.{}x2", r.attribute(0)));
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
