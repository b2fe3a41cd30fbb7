#pragma once

#include "timings.hpp"

namespace lanewise::bench {

/// The `large` ones are bound by power, and a percent matters on them.
std::vector<Problem> draw_problems(std::uint32_t seed, int count, bool large);

/// Gives each problem untimed trials: the library's likeliest choices, and
/// `explored` of the most promising tunings that it does not have.
std::vector<Timings> plan_sweep(const std::vector<Problem>& problems, int explored);

/// Compiles every trial's kernel, and then times and prints each problem in turn.
void run_sweep(std::vector<Timings> plan);

}  // namespace lanewise::bench
