#pragma once

#include <lanewise/kernel.hpp>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace lanewise::test {

struct Subject {
  Kernel kernel;
  /// Simulates it, or a mutant of it, on a problem that takes each of its blocks several times
  /// round every loop.
  std::function<void(const Kernel&, std::uint64_t seed)> run;

  /// The simulator's, if there is one.
  [[nodiscard]] std::optional<std::string> report(const Kernel& tried, std::uint64_t seed) const;
};

/// The library's kernels that synchronise, less those that differ only in ways that cannot affect
/// it.
std::vector<Subject> distinct_subjects();

}  // namespace lanewise::test
