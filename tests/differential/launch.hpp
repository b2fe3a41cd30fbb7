#pragma once

#include "differential/program.hpp"

#include <lanewise/runtime/buffer.hpp>

namespace lanewise::test::differential {

/// Writes the program in the public API, launches it, and gives each Memory.
std::vector<DeviceTensor> launched(const Program& program, const Device& device);

}  // namespace lanewise::test::differential
