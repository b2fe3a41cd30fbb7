#pragma once

// For writing an op's Examples.

#include "api/op.hpp"

#include <lanewise/kit/tensor_cores.hpp>

#include <cstdlib>

namespace lanewise::inline LANEWISE_ABI::api {

/// What tunings are listed for where there is no device.
inline constexpr int h100_multiprocessors = 132;

/// A few roundings of bf16.
inline constexpr double bf16_tolerance = 0x1p-6;

/// Row-major.
inline TensorView unplaced(DType dtype, const Dims& shape) { return {nullptr, dtype, shape}; }

// For an op that is written at the upper levels.

/// Its one plain call.
std::vector<OpArguments> plain_call(const Op& op, Target target, DType dtype, const Sizes& sizes);
/// That call, with every size small.
std::vector<SampleGroup> plain_samples(const Op& op, Target target, bool small);
/// For "X_backward": by finite differences of the reference of X, whose parameters it shares.
std::vector<Numbers> gradients_by_differences(const OpArguments& backward, const ReadTensor& read);
/// The same, for a reference that reads these arguments and gives one output.
std::vector<Numbers> gradients_of(const std::function<Numbers(const ReadTensor&)>& forward,
                                  const Numbers& seed, const OpArguments& backward,
                                  const ReadTensor& read);

template <class Tuning>
std::vector<std::string> texts_of(const std::vector<Tuning>& tunings) {
  std::vector<std::string> texts;
  texts.reserve(tunings.size());
  for (const Tuning& tuning : tunings) texts.push_back(to_string(tuning));
  return texts;
}

/// The targets whose tensor-core kernels the self-test runs on this one; sm_80's are the portable.
inline std::vector<Target> families_on(Target target) {
  // A value that is neither 0 nor 1 is for the checks to report, one by one.
  const char* portable = std::getenv("LANEWISE_PORTABLE");
  if (kit::best_tensor_cores(target) == kit::TensorCores::mma_sync ||
      (portable != nullptr && std::string_view(portable) == "1"))
    return {Target::sm_80};
  return {target, Target::sm_80};
}

inline std::string name_in_family(Target family, std::string_view name) {
  return (family == Target::sm_80 ? "portable " : "") + std::string(name);
}

}  // namespace lanewise::inline LANEWISE_ABI::api
