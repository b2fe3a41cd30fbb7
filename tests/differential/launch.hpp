#pragma once

#include "differential/program.hpp"

#include <lanewise/runtime/device.hpp>

namespace lanewise::test::differential {

/// Writes the program in the public API, runs it, and gives what each Memory then holds.
std::vector<std::vector<double>> launched(const Program& program, const Device& device);

}  // namespace lanewise::test::differential
