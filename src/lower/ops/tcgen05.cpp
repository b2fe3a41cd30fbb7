#include "lower/spelling.hpp"

#include <lanewise/ir/mma_table.hpp>

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

std::string tcgen05_text(const Registers& r, const std::string& a) {
  const auto type = r.op().attribute<DType>(1);
  const bool is_scaled = r.op().opcode == Opcode::tcgen05_scaled;
  const ir::MmaAtom& atom = is_scaled ? ir::find_scaled_mma(type, r.op().attribute<DType>(2))->atom
                                      : ir::mma_atom(ir::TensorCores::tcgen05, type);
  return fmt::format(
      ".reg .b64 b; mov.b64 b, {}; tcgen05.mma.cta_group::{}.kind::{} [{}], {}, b, {}, {}{};",
      r.ins(1, 2), r.attribute(0), atom.kind, r.in(0), a, r.in(3),
      is_scaled ? fmt::format("[{}], [{}], ", r.in(7), r.in(8)) : "", r.in(4));
}

}  // namespace

void spell_tcgen05(SpellingTable& table) {
  table[Opcode::tcgen05_shared] =
      table[Opcode::tcgen05_scaled] = [](const Registers& r) -> Spelled {
    return fmt::format(".reg .b64 a; mov.b64 a, {}; ", r.ins(5, 2)) + tcgen05_text(r, "a");
  };
  table[Opcode::tcgen05_tmem] = [](const Registers& r) -> Spelled {
    return tcgen05_text(r, "[" + r.in(5) + "]");
  };
  table[Opcode::tcgen05_copy] = [](const Registers& r) -> Spelled {
    return fmt::format(
        ".reg .b64 from; mov.b64 from, {}; tcgen05.cp.cta_group::{}.32x128b.warpx4 [{}], from;",
        r.ins(1), r.attribute(0), r.in(0));
  };
  table[Opcode::tcgen05_commit] = [](const Registers& r) -> Spelled {
    const std::string commit = fmt::format(
        "tcgen05.commit.cta_group::{}.mbarrier::arrive::one.shared::cluster", r.attribute(0));
    if (r.op().attribute(0) == 1) return fmt::format("{}.b64 [{}];", commit, r.in(0));
    return fmt::format(".reg .b16 both; mov.b16 both, 3; {}.multicast::cluster.b64 [{}], both;",
                       commit, r.in(0));
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
