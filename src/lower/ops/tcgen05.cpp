#include "lower/spelling.hpp"

#include <lanewise/ir/mma_table.hpp>

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

std::string tcgen05_text(const Registers& r, const std::string& a) {
  return fmt::format(
      ".reg .b64 b; mov.b64 b, {}; tcgen05.mma.cta_group::{}.{} [{}], {}, b, {}, {};", r.ins(1, 2),
      r.attribute(0), ir::mma_atom(ir::TensorCores::tcgen05, r.op().attribute<DType>(1)).ptx,
      r.in(0), a, r.in(3), r.in(4));
}

}  // namespace

void spell_tcgen05(SpellingTable& table) {
  table[Opcode::tcgen05_shared] = [](const Registers& r) -> Spelled {
    return fmt::format(".reg .b64 a; mov.b64 a, {}; ", r.ins(5)) + tcgen05_text(r, "a");
  };
  table[Opcode::tcgen05_tmem] = [](const Registers& r) -> Spelled {
    return tcgen05_text(r, "[" + r.in(5) + "]");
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
