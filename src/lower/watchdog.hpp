#pragma once

// A debugging pass that puts a time limit on every barrier wait.

#include <lanewise/ir/module.hpp>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::lower {

/// What a wait that ran out of time leaves in host memory, before the kernel traps.
struct WaitRecord {
  std::uint32_t timed_out;
  std::uint32_t barrier;  ///< An mbarrier's offset in shared memory, or a named barrier's number.
  std::uint32_t block;
  std::uint32_t thread;
};

struct WaitSite {
  ir::Opcode opcode;
  ir::Location location;
};

/// The module gains a last parameter: the address of one WaitRecord for each returned site.
std::vector<WaitSite> add_watchdog(ir::Module& module, int limit_ms);

/// The waits that ran out of time, a line each; empty if none did.
std::string describe_timeouts(const ir::Module& module, std::span<const WaitSite> sites,
                              std::span<const WaitRecord> records);

}  // namespace lanewise::inline LANEWISE_ABI::detail::lower
