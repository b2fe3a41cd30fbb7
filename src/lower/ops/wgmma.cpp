#include "lower/spelling.hpp"

#include <lanewise/ir/mma_table.hpp>

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

/// `b` is where B's descriptor starts among the operands; the flag and accumulators follow it.
std::string wgmma_text(const Registers& r, const std::string& a, std::size_t b,
                       const std::string& transposes) {
  const ir::MmaAtom& atom = ir::mma_atom(ir::TensorCores::wgmma, r.op().attribute<DType>(0));
  return fmt::format(
      ".reg .b64 b; mov.b64 b, {}; wgmma.mma_async.sync.aligned.m64n{}k{}.{}.{}.{} {}, {}, b, "
      "{}{}{};",
      r.ins(b, 2), 2 * (r.operand_count() - b - 3), atom.k, ptx_type(atom.accumulator),
      ptx_type(atom.operand), ptx_type(r.op().attribute<DType>(1)), r.ins(b + 3), a, r.in(b + 2),
      is_float(atom.operand) ? ", 1, 1" : "", atom.transposes ? ", " + transposes : "");
}

}  // namespace

void spell_wgmma(SpellingTable& table) {
  table[Opcode::wgmma_fence] = [](const Registers&) -> Spelled {
    return "wgmma.fence.sync.aligned;";
  };
  table[Opcode::wgmma_shared] = [](const Registers& r) -> Spelled {
    return fmt::format(".reg .b64 a; mov.b64 a, {}; ", r.ins(0, 2)) +
           wgmma_text(r, "a", 2, r.attribute(3) + ", " + r.attribute(2));
  };
  table[Opcode::wgmma_registers] = [](const Registers& r) -> Spelled {
    return wgmma_text(r, r.ins(0, 4), 4, r.attribute(2));
  };
  table[Opcode::wgmma_commit] = [](const Registers&) -> Spelled {
    return "wgmma.commit_group.sync.aligned;";
  };
  table[Opcode::wgmma_wait] = [](const Registers& r) -> Spelled {
    return fmt::format("wgmma.wait_group.sync.aligned {};", r.attribute(0));
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
