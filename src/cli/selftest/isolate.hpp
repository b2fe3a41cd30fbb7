#pragma once

#include <chrono>
#include <functional>
#include <string>

namespace lanewise::selftest {

struct Ending {
  bool succeeded;
  /// Standard output and standard error, and a last line if it threw, crashed or fell silent.
  std::string output;
};

/// Runs `body` in a child process, so that a failed kernel spoils no other's context. It is killed
/// once it has printed nothing for `patience`. This process must not have opened the driver.
Ending isolate(const std::function<bool()>& body, std::chrono::milliseconds patience);

}  // namespace lanewise::selftest
