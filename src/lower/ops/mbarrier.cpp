#include "lower/spelling.hpp"

#include <fmt/format.h>

namespace lanewise::inline LANEWISE_ABI::detail::lower {

void spell_mbarrier(SpellingTable& table) {
  table[Opcode::mbarrier_init] = [](const Registers& r) -> Spelled {
    return fmt::format("mbarrier.init.shared::cta.b64 [{}], {};", r.in(0), r.attribute(0));
  };
  table[Opcode::mbarrier_arrive] = [](const Registers& r) -> Spelled {
    const bool expects = r.operand_count() > 1;
    return fmt::format("mbarrier.arrive{}.release.{}.{}.b64 _, [{}]{};",
                       expects ? ".expect_tx" : "", r.attribute(1), r.attribute(0), r.in(0),
                       expects ? ", " + r.in(1) : "");
  };
  // The label is local to the braces that the declaration brings.
  table[Opcode::mbarrier_wait] = [](const Registers& r) -> Spelled {
    return fmt::format(
        ".reg .pred done; retry: {}.parity.acquire.{}.shared::cta.b64 done, [{}], {}; "
        "@!done bra retry;",
        mbarrier_poll(r.target()), r.attribute(0), r.in(0), r.in(1));
  };
  table[Opcode::copy_arrive] = [](const Registers& r) -> Spelled {
    return fmt::format("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [{}];", r.in(0));
  };
  table[Opcode::store_async] = [](const Registers& r) -> Spelled {
    const std::size_t words = r.operand_count() - 2;
    return fmt::format(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes{}.b32 [{}], {}, [{}];",
        vector_suffix(words), r.in(0), words == 1 ? r.in(2) : r.ins(2), r.in(1));
  };
  table[Opcode::fence_mbarrier_init] = [](const Registers&) -> Spelled {
    return "fence.mbarrier_init.release.cluster;";
  };
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
