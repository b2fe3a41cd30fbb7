#pragma once

// What a sweep measured, and its text: a line for each problem, and under it one for each tuning.

#include "gemm/cost.hpp"

#include <cstdint>
#include <istream>
#include <string>
#include <vector>

namespace lanewise::bench {

inline constexpr int fitted_multiprocessors = 132;

/// A product of dense bf16 matrices.
struct Problem {
  std::int64_t batches = 1;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  bool gated = false;
  /// K is the first axis.
  bool transposes_a = false;
  bool transposes_w = false;
  bool adds_bias = false;
  bool adds_c = false;

  /// As a call would see it.
  [[nodiscard]] kernels::gemm::GemmShape shape() const;
  bool operator==(const Problem&) const = default;
};

struct Trial {
  GemmTuning tuning;
  double microseconds = 0;
};

struct Timings {
  Problem problem;
  std::vector<Trial> trials;
};

std::string to_text(const Timings& timings);
/// Adds to `all`, joining the trials of a problem that is already there.
void read_timings(std::istream& text, std::vector<Timings>& all);

}  // namespace lanewise::bench
