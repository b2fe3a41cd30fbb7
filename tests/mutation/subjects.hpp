#pragma once

#include <lanewise/kernel.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lanewise::test {

/// The library's kernels that synchronise, less those that differ only in ways that cannot affect
/// it.
std::vector<Kernel> distinct_kernels();

/// Simulates a library kernel, or a mutant of one, on a problem that takes each of its blocks
/// several times round every loop. Returns the report, if there is one.
std::optional<std::string> simulate(const Kernel& kernel, std::uint64_t seed);

}  // namespace lanewise::test
