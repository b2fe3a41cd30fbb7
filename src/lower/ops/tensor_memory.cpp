#include "lower/spelling.hpp"

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::lower {
namespace {

/// Such as "32x32b.x16.b32".
std::string copy_shape(const Registers& r, std::size_t registers) {
  const bool by_rows = r.op().attribute<ir::TmemShape>(0) == ir::TmemShape::rows;
  return fmt::format("{}.x{}.b32", r.attribute(0), by_rows ? registers : registers / 4);
}

}  // namespace

void spell_tensor_memory(SpellingTable& table) {
  table[Opcode::tmem_allocate] = [](const Registers& r) -> Spelled {
    return fmt::format("tcgen05.alloc.cta_group::{}.sync.aligned.shared::cta.b32 [{}], {};",
                       r.attribute(0), r.in(0), r.attribute(1));
  };
  table[Opcode::tmem_relinquish] = [](const Registers& r) -> Spelled {
    return fmt::format("tcgen05.relinquish_alloc_permit.cta_group::{}.sync.aligned;",
                       r.attribute(0));
  };
  table[Opcode::tmem_free] = [](const Registers& r) -> Spelled {
    return fmt::format("tcgen05.dealloc.cta_group::{}.sync.aligned.b32 {}, {};", r.attribute(0),
                       r.in(0), r.attribute(1));
  };
  table[Opcode::tmem_load] = [](const Registers& r) -> Spelled {
    return fmt::format("tcgen05.ld.sync.aligned.{} {}, [{}];", copy_shape(r, r.op().results.size()),
                       r.outs(), r.in(0));
  };
  table[Opcode::tmem_store] = [](const Registers& r) -> Spelled {
    return fmt::format("tcgen05.st.sync.aligned.{} [{}], {};", copy_shape(r, r.operand_count() - 1),
                       r.in(0), r.ins(1));
  };
  table[Opcode::tmem_wait] = [](const Registers& r) -> Spelled {
    return fmt::format("tcgen05.wait::{}.sync.aligned;", r.op().attribute<bool>(0) ? "st" : "ld");
  };
  table[Opcode::tmem_fence] = [](const Registers& r) -> Spelled {
    return fmt::format("tcgen05.fence::{}_thread_sync;",
                       r.op().attribute<bool>(0) ? "after" : "before");
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
