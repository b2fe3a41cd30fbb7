#include "lower/spelling.hpp"

#include <lanewise/ir/mma_table.hpp>

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

std::string matrices(const Registers& r, std::size_t count) {
  return fmt::format("sync.aligned.m8n8.x{}{}.shared.b16", count,
                     r.op().attribute<bool>(0) ? ".trans" : "");
}

}  // namespace

void spell_mma(SpellingTable& table) {
  table[Opcode::load_matrix] = [](const Registers& r) -> Spelled {
    return fmt::format("ldmatrix.{} {}, [{}];", matrices(r, r.op().results.size()), r.outs(),
                       r.in(0));
  };
  table[Opcode::store_matrix] = [](const Registers& r) -> Spelled {
    return fmt::format("stmatrix.{} [{}], {};", matrices(r, r.operand_count() - 1), r.in(0),
                       r.ins(1));
  };
  table[Opcode::mma_sync] = [](const Registers& r) -> Spelled {
    const ir::MmaAtom& atom = ir::mma_atom(ir::TensorCores::mma_sync, r.op().attribute<DType>(0));
    return fmt::format("mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{3}.{1} {4}, {5}, {6}, {7};",
                       atom.k, ptx_type(atom.accumulator), ptx_type(atom.operand),
                       ptx_type(r.op().attribute<DType>(1)), r.outs(), r.ins(0, 4), r.ins(4, 2),
                       r.ins(6));
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
