#include "lower/spelling.hpp"

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::lower {

void spell_index(SpellingTable& table) {
  table[Opcode::parameter] = native;
  table[Opcode::shared_base] = native;
  table[Opcode::span_mark] = native;
  table[Opcode::mark] = [](const Registers&) -> Spelled { return ""; };
  table[Opcode::pin] = [](const Registers&) -> Spelled { return std::string(); };
  table[Opcode::undefined] = [](const Registers& r) -> Spelled {
    return fmt::format("mov.u32 {}, 0;", r.out(0));
  };
  table[Opcode::clock] = [](const Registers& r) -> Spelled {
    return fmt::format("mov.u32 {}, %globaltimer_lo;", r.out(0));
  };
  table[Opcode::special] = [](const Registers& r) -> Spelled {
    return fmt::format("mov.u32 {}, %{};", r.out(0), r.attribute(0));
  };
  // Where the driver leaves a cooperative launch's workspace, as cooperative groups expect it.
  table[Opcode::grid_workspace] = [](const Registers& r) -> Spelled {
    return fmt::format(
        ".reg .b32 high, low; mov.u32 high, %envreg1; mov.u32 low, %envreg2; "
        "mov.b64 {}, {{low, high}};",
        r.out(0));
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
