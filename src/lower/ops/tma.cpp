#include "lower/spelling.hpp"

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::lower {

void spell_tma(SpellingTable& table) {
  table[Opcode::tma_load] = [](const Registers& r) -> Spelled {
    const bool multicast = r.op().attribute<bool>(0);
    // There the cluster's form is a call into the driver.
    const bool is_local = r.target() == Target::sm_120 && !multicast;
    return fmt::format(
        "cp.async.bulk.tensor.{}d.shared::{}.global.tile.mbarrier::complete_tx::bytes{}{} "
        "[{}], [{}, {}], [{}]{};",
        r.operand_count() - 4, is_local ? "cta" : "cluster", multicast ? ".multicast::cluster" : "",
        r.op().attribute<bool>(1) ? ".cta_group::2" : "", r.in(1), r.in(0), r.ins(4), r.in(2),
        multicast ? ", " + r.in(3) : "");
  };
  table[Opcode::tma_store] = [](const Registers& r) -> Spelled {
    return fmt::format(
        "cp.async.bulk.tensor.{}d.global.shared::cta.tile.bulk_group [{}, {}], [{}];",
        r.operand_count() - 2, r.in(0), r.ins(2), r.in(1));
  };
  table[Opcode::tma_reduce] = [](const Registers& r) -> Spelled {
    return fmt::format(
        "cp.reduce.async.bulk.tensor.{}d.global.shared::cta.{}.tile.bulk_group [{}, {}], [{}];",
        r.operand_count() - 2, r.attribute(1), r.in(0), r.ins(2), r.in(1));
  };
  table[Opcode::bulk_load] = [](const Registers& r) -> Spelled {
    return fmt::format(
        "cp.async.bulk.shared::{}.global.mbarrier::complete_tx::bytes [{}], [{}], {}, [{}];",
        r.target() == Target::sm_120 ? "cta" : "cluster", r.in(0), r.in(1), r.in(2), r.in(3));
  };
  table[Opcode::bulk_store] = [](const Registers& r) -> Spelled {
    return fmt::format("cp.async.bulk.global.shared::cta.bulk_group [{}], [{}], {};", r.in(1),
                       r.in(0), r.in(2));
  };
  table[Opcode::tma_prefetch] = [](const Registers& r) -> Spelled {
    return fmt::format("cp.async.bulk.prefetch.tensor.{}d.L2.global.tile [{}, {}];",
                       r.operand_count() - 1, r.in(0), r.ins(1));
  };
  table[Opcode::prefetch_map] = [](const Registers& r) -> Spelled {
    return fmt::format("prefetch.tensormap [{}];", r.in(0));
  };
  table[Opcode::tma_commit] = [](const Registers&) -> Spelled {
    return "cp.async.bulk.commit_group;";
  };
  table[Opcode::tma_wait] = [](const Registers& r) -> Spelled {
    return fmt::format("cp.async.bulk.wait_group{} {};", r.op().attribute<bool>(1) ? ".read" : "",
                       r.attribute(0));
  };
  table[Opcode::fence_proxy_async] = [](const Registers& r) -> Spelled {
    return fmt::format("fence.proxy.async.{};", r.attribute(0));
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
