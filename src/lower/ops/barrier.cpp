#include "lower/spelling.hpp"

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::lower {

void spell_barrier(SpellingTable& table) {
  table[Opcode::barrier_sync] = [](const Registers& r) -> Spelled {
    return fmt::format("bar.sync {}, {};", r.in(0), r.attribute(0));
  };
  table[Opcode::barrier_arrive] = [](const Registers& r) -> Spelled {
    return fmt::format("bar.arrive {}, {};", r.in(0), r.attribute(0));
  };
  table[Opcode::cluster_arrive] = [](const Registers& r) -> Spelled {
    return fmt::format("barrier.cluster.arrive.{};",
                       r.op().attribute<bool>(0) ? "relaxed" : "release");
  };
  table[Opcode::cluster_wait] = [](const Registers&) -> Spelled {
    return "barrier.cluster.wait.acquire;";
  };
  table[Opcode::wait_for_previous] = [](const Registers&) -> Spelled {
    return "griddepcontrol.wait;";
  };
  table[Opcode::allow_next] = [](const Registers&) -> Spelled {
    return "griddepcontrol.launch_dependents;";
  };
  table[Opcode::set_registers] = [](const Registers& r) -> Spelled {
    return fmt::format("setmaxnreg.{}.sync.aligned.u32 {};",
                       r.op().attribute<bool>(1) ? "inc" : "dec", r.attribute(0));
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
