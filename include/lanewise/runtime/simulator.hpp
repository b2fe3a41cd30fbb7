#pragma once

#include <lanewise/version.hpp>

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace lanewise::inline LANEWISE_ABI {

/// A source line whose accesses, over one launch, cost more than they need to.
struct MemoryAdvice {
  std::string file;
  int line = 0;
  std::string operation;
  bool is_shared = false;
  /// One for each warp that executes the access.
  std::int64_t requests = 0;
  /// Wavefronts in shared memory, 32-byte sectors in global.
  std::int64_t transactions = 0;
  std::int64_t ideal_transactions = 0;
};

LANEWISE_API std::string to_string(const MemoryAdvice& advice);

struct SimulatorOptions {
  /// Decides how warps interleave and when asynchronous work completes.
  std::uint64_t seed = 0;
  /// How many blocks run at once. Few, so that small problems exercise persistent loops.
  int multiprocessors = 4;
  /// A cluster whose warps execute more instructions than this is reported as stuck.
  std::int64_t max_steps = 100'000'000;
  /// Races, missing fences and the like. Deadlocks and bad addresses are reported in any case.
  bool checks = true;
  /// Receives each line of device `print`; by default, standard output does.
  std::function<void(std::string_view)> print{};
  /// If set, receives each line with bank conflicts or uncoalesced accesses after every launch.
  std::function<void(const MemoryAdvice&)> advise{};
  /// Takes views of any host memory, and trusts their extents. Otherwise they must be of Buffers.
  bool host_memory = false;
  /// For a device that has less than its target allows; see DeviceLimits.
  int cluster_blocks = 16;
  int shared_bytes = INT32_MAX;
};

}  // namespace lanewise::inline LANEWISE_ABI
