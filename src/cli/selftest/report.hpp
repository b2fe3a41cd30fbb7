#pragma once

#include <string>

namespace lanewise::selftest {

struct Request {
  /// "gpu" or "simulator".
  std::string device = "gpu";
  int ordinal = 0;
  /// For the simulator.
  std::string target = "sm_90a";
  std::string route;
  /// Runs only the checks whose names hold this.
  std::string filter;
  /// For each case.
  int timeout_seconds = 120;
};

/// Runs the checks and prints the report. Returns whether all passed.
bool run(const Request& request);

}  // namespace lanewise::selftest
