#include "lower/spelling.hpp"

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::lower {

void spell_launch_control(SpellingTable& table) {
  table[Opcode::try_cancel] = [](const Registers& r) -> Spelled {
    return fmt::format(
        "clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes{}.b128 "
        "[{}], [{}];",
        r.op().attribute<bool>(0) ? ".multicast::cluster::all" : "", r.in(0), r.in(1));
  };
  table[Opcode::query_cancel] = [](const Registers& r) -> Spelled {
    return fmt::format(
        ".reg .b64 low, high; .reg .b128 reply; .reg .pred cancelled; mov.b64 low, {0}; "
        "mov.b64 high, {1}; mov.b128 reply, {{low, high}}; "
        "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 cancelled, reply; mov.b32 {2}, "
        "-1; "
        "@cancelled clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 {2}, reply;",
        r.ins(0, 2), r.ins(2), r.out(0));
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
