#pragma once

#include "timing.hpp"

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace lanewise::bench {

/// Contenders on the same data, Lanewise first, with its output already checked.
struct Contest {
  std::vector<std::string> names;
  std::vector<Call> calls;
  std::size_t sets;
  /// What one call does, in `unit` times seconds.
  double work;
  std::string unit;
  /// For another contender to use: the inputs and then the output, each for every set.
  std::vector<std::vector<DeviceTensor>> tensors{};
  /// A time to compare with that no contender measures.
  std::optional<double> floor_seconds{};
};

struct Case {
  std::string name;
  std::function<Contest(const Stream&)> prepare;
  bool sustained = false;
};

std::vector<Case> scorecard();
/// Random shapes and special uses, which take as long again.
std::vector<Case> further_cases();
/// Ragged products, mixed batches of attention and odd softmaxes.
std::vector<Case> serving_cases();
/// The short kernels of the tensor and block levels.
std::vector<Case> level_cases();
/// Other ways to write such kernels, each against the plainest or a copy.
std::vector<Case> twin_cases();

}  // namespace lanewise::bench
