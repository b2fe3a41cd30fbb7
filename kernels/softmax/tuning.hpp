#pragma once

// Choosing how a row is spread over threads.

#include "common/stored_tuning.hpp"

#include <lanewise/ops/softmax.hpp>

#include <cstdint>
#include <vector>

namespace lanewise::kernels {

inline std::int64_t capacity(const SoftmaxTuning& tuning) {
  return std::int64_t{tuning.threads} * tuning.values * tuning.cluster;
}

/// What both passes over a row that no cluster holds use.
inline constexpr SoftmaxTuning two_pass_tuning{.threads = 256, .values = 32, .cluster = 1};

/// Every tuning that `choose_tuning` can give, by increasing capacity.
std::vector<SoftmaxTuning> default_tunings(Target target, DType dtype);
/// Without `vectors`, the row cannot be copied to shared memory.
SoftmaxTuning choose_tuning(Target target, DType dtype, std::int64_t width, bool vectors);
/// Those worth timing, the library's own choice first.
std::vector<SoftmaxTuning> candidate_tunings(Target target, DType dtype, std::int64_t width,
                                             bool vectors);

bool is_allowed(const SoftmaxTuning& tuning, Target target, DType dtype);
void check_tuning(const Checks& checks, const SoftmaxTuning& tuning, Target target, DType dtype);
SoftmaxTuning read_softmax_tuning(WinnerReader reader);

}  // namespace lanewise::kernels
