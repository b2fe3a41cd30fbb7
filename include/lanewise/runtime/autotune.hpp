#pragma once

#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tensor_view.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// One of the caller's tensors. Candidates get scratch copies, so it is never written.
struct TuningTensor {
  enum class Use : std::uint8_t {
    input,
    output,   ///< Starts as NaN, or as all ones if it holds integers.
    updated,  ///< Both read and written.
  };

  TensorView view;
  Use use = Use::input;
};

struct TuningCandidate {
  std::string name;
  /// Queues one run, on tensors like the caller's and in their order. It must not synchronise.
  std::function<void(const std::vector<TensorView>& tensors, const Stream& stream)> run;
};

struct TuningTrial {
  std::string name;
  /// For one run; none if the candidate was dropped. A simulator gives its own running time.
  std::optional<double> seconds{};
  /// Why it was dropped.
  std::string problem{};
};

struct AutotuneOptions {
  /// How far a float output may be from the first candidate's, in each element relative to its own
  /// size plus the typical one. By default 4 roundings of a 16-bit type, or 1e-4 for f32.
  std::optional<double> tolerance{};
  /// Told of each trial as it ends. By default, standard error gets a line.
  std::function<void(const TuningTrial& trial, std::size_t done, std::size_t total)> progress{};
};

struct TuningResult {
  std::string winner;
  std::vector<TuningTrial> trials;
};

/// Times the candidates, and records the fastest under `problem` in `device.tunings()`. The first
/// is the reference: any that disagrees with it, or throws, is dropped. Waits for the device.
LANEWISE_API TuningResult autotune(const Device& device, const std::string& problem,
                                   const std::vector<TuningTensor>& tensors,
                                   const std::vector<TuningCandidate>& candidates,
                                   const AutotuneOptions& options = {});

}  // namespace lanewise::inline LANEWISE_ABI
