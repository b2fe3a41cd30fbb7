#include "lower/spelling.hpp"

#include <fmt/format.h>

namespace lanewise::detail::lower {
namespace {

/// `b` is where B's descriptor starts among the operands; the flag and accumulators follow it.
std::string product(const Registers& r, const std::string& a, std::size_t b,
                    const std::string& transposes) {
  return fmt::format(
      ".reg .b64 b; mov.b64 b, {0}; "
      "wgmma.mma_async.sync.aligned.m64n{1}k16.f32.{2}.{2} {3}, {4}, b, {5}, 1, 1, {6};",
      r.ins(b, 2), 2 * (r.operand_count() - b - 3), r.attribute(0), r.ins(b + 3), a, r.in(b + 2),
      transposes);
}

}  // namespace

void spell_wgmma(SpellingTable& table) {
  table[Opcode::wgmma_fence] = [](const Registers&) -> Spelled {
    return "wgmma.fence.sync.aligned;";
  };
  table[Opcode::wgmma_shared] = [](const Registers& r) -> Spelled {
    return fmt::format(".reg .b64 a; mov.b64 a, {}; ", r.ins(0, 2)) +
           product(r, "a", 2, r.attribute(2) + ", " + r.attribute(1));
  };
  table[Opcode::wgmma_registers] = [](const Registers& r) -> Spelled {
    return product(r, r.ins(0, 4), 4, r.attribute(1));
  };
  table[Opcode::wgmma_commit] = [](const Registers&) -> Spelled {
    return "wgmma.commit_group.sync.aligned;";
  };
  table[Opcode::wgmma_wait] = [](const Registers& r) -> Spelled {
    return fmt::format("wgmma.wait_group.sync.aligned {};", r.attribute(0));
  };
}

}  // namespace lanewise::detail::lower
