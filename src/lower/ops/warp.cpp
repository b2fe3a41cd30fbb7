#include "lower/spelling.hpp"

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::lower {

void spell_warp(SpellingTable& table) {
  table[Opcode::shuffle] = [](const Registers& r) -> Spelled {
    const int limit = r.op().attribute<ir::ShuffleMode>(0) == ir::ShuffleMode::up ? 0 : 31;
    return fmt::format("shfl.sync.{}.b32 {}, {}, {}, {}, 0xffffffff;", r.attribute(0), r.out(0),
                       r.in(0), r.in(1), limit);
  };
  table[Opcode::ballot] = [](const Registers& r) -> Spelled {
    return fmt::format("vote.sync.ballot.b32 {}, {}, 0xffffffff;", r.out(0), r.in(0));
  };
  table[Opcode::elect] = [](const Registers& r) -> Spelled {
    return fmt::format("elect.sync _|{}, 0xffffffff;", r.out(0));
  };
  table[Opcode::warp_sync] = [](const Registers&) -> Spelled {
    return "bar.warp.sync 0xffffffff;";
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
