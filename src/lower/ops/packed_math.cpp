#include "lower/spelling.hpp"

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

Spelled packed(const Registers& r, std::string_view name) {
  std::string moves;
  std::string operands;
  for (std::size_t i = 0; i < r.operand_count() / 2; ++i) {
    moves += fmt::format("mov.b64 pair{}, {}; ", i, r.ins(2 * i, 2));
    operands += fmt::format(", pair{}", i);
  }
  return fmt::format(".reg .b64 pair<4>; {}{}.rn.f32x2 pair3{}; mov.b64 {}, pair3;", moves, name,
                     operands, r.outs());
}

}  // namespace

void spell_packed_math(SpellingTable& table) {
  table[Opcode::add_x2] = [](const Registers& r) { return packed(r, "add"); };
  table[Opcode::mul_x2] = [](const Registers& r) { return packed(r, "mul"); };
  table[Opcode::fma_x2] = [](const Registers& r) { return packed(r, "fma"); };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
