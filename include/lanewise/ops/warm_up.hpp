#pragma once

#include <lanewise/version.hpp>

#include <cstddef>
#include <functional>

namespace lanewise::inline LANEWISE_ABI {

struct WarmUpOptions {
  /// Called with 0 done, and then after each kernel: from any thread, but one at a time. What it
  /// throws ends the warm-up.
  std::function<void(std::size_t done, std::size_t total)> progress{};
};

/// Runs `calls`, which makes the library's calls as usual on this thread. Then loads, on every
/// core, each kernel that they could have chosen at other lengths: any number of rows, sequences,
/// queries or keys. Returns how many kernels that is.
LANEWISE_API std::size_t warm_up(const std::function<void()>& calls,
                                 const WarmUpOptions& options = {});

}  // namespace lanewise::inline LANEWISE_ABI
