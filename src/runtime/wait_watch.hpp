#pragma once

#include "lower/watchdog.hpp"
#include "runtime/driver.hpp"

#include <lanewise/kernel.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail {

/// A kernel with a time limit on its waits, and the host memory that it reports into. The memory
/// is the host's own, so it can still be read once a trap has ruined the GPU's context.
class WaitWatch {
 public:
  /// Needs a current context. Lives until the process ends, since a report may come at any time.
  static const WaitWatch& start(const Kernel& kernel, int limit_ms);
  /// What any watched kernel has reported; empty if nothing.
  static std::string timeouts();

  [[nodiscard]] std::uint64_t records_address() const { return device_address_; }

 private:
  WaitWatch(const Kernel& kernel, int limit_ms);

  Kernel kernel_;
  std::vector<lower::WaitSite> sites_;
  lower::WaitRecord* records_ = nullptr;
  CUdeviceptr device_address_ = 0;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail
