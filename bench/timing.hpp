#pragma once

// Times contenders side by side, each as a CUDA graph over buffers that rotate past the L2 cache.

#include <lanewise/runtime.hpp>

#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace lanewise::bench {

/// Queues one call on buffer set number `set`.
using Call = std::function<void(std::size_t set)>;

inline cudaStream_t cuda_stream(const Stream& stream) {
  return static_cast<cudaStream_t>(stream.handle());
}

/// Throws unless `status`, from any NVIDIA library, is zero.
void require_success(int status, const std::string& what);

/// How many sets of buffers of this size it takes to fill the L2 cache three times. At most
/// 128, so sets under a megabyte stay partly cached, for every contender alike.
std::size_t rotating_sets(double bytes_per_set);

class Graph {
 public:
  /// Captures enough calls, in whole rotations, to run for about `seconds`.
  Graph(const Stream& stream, const Call& call, std::size_t sets, double seconds);

  /// Seconds for each call, over `replays` replays.
  [[nodiscard]] double time(int replays = 1) const;

 private:
  void capture(const Call& call, std::size_t sets, std::size_t calls);

  Stream stream_;
  std::shared_ptr<CUgraphExec_st> graph_;
  std::size_t calls_ = 0;
};

/// The fastest of a peer's candidate algorithms.
Call fastest(const Stream& stream, const std::vector<Call>& candidates, std::size_t sets);

/// Seconds for each contender's call: the median of 7 alternating rounds of 20 ms, 30 ms apart.
std::vector<double> time_in_bursts(const Stream& stream, const std::vector<Call>& calls,
                                   std::size_t sets);

/// The same over 2 s without a pause, where the GPU's power limit binds.
std::vector<double> time_sustained(const Stream& stream, const std::vector<Call>& calls,
                                   std::size_t sets);

}  // namespace lanewise::bench
