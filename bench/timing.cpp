#include "timing.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <stdexcept>
#include <thread>

namespace lanewise::bench {
namespace {

using std::chrono::milliseconds;

constexpr double round_seconds = 0.02;

std::shared_ptr<CUevent_st> record_event(const Stream& stream) {
  cudaEvent_t event = nullptr;
  require_success(cudaEventCreate(&event), "cudaEventCreate");
  require_success(cudaEventRecord(event, cuda_stream(stream)), "cudaEventRecord");
  return {event, cudaEventDestroy};
}

std::vector<double> alternating_medians(const Stream& stream, const std::vector<Call>& calls,
                                        std::size_t sets, std::size_t rounds, double seconds,
                                        milliseconds pause) {
  std::vector<Graph> graphs;
  graphs.reserve(calls.size());
  for (const Call& call : calls) graphs.emplace_back(stream, call, sets, seconds);
  std::vector<std::vector<double>> times(calls.size());
  for (std::size_t round = 0; round < rounds * graphs.size(); ++round) {
    std::this_thread::sleep_for(pause);
    times[round % graphs.size()].push_back(graphs[round % graphs.size()].time());
  }
  std::vector<double> medians;
  for (std::vector<double>& samples : times) {
    std::ranges::sort(samples);
    medians.push_back(samples[rounds / 2]);
  }
  return medians;
}

}  // namespace

void require_success(int status, const std::string& what) {
  if (status != 0) throw std::runtime_error(fmt::format("{} failed with status {}", what, status));
}

std::size_t rotating_sets(double bytes_per_set) {
  int l2_bytes = 0;
  require_success(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, 0),
                  "cudaDeviceGetAttribute");
  return static_cast<std::size_t>(
      std::clamp(std::ceil(3.0 * l2_bytes / bytes_per_set), 2.0, 128.0));
}

Graph::Graph(const Stream& stream, const Call& call, std::size_t sets, double seconds)
    : stream_(stream) {
  call(0);
  capture(call, sets, sets);
  const double rotations = std::round(seconds / (time() * static_cast<double>(sets)));
  if (rotations > 1) capture(call, sets, sets * static_cast<std::size_t>(rotations));
}

void Graph::capture(const Call& call, std::size_t sets, std::size_t calls) {
  require_success(cudaStreamBeginCapture(cuda_stream(stream_), cudaStreamCaptureModeGlobal),
                  "cudaStreamBeginCapture");
  for (std::size_t i = 0; i < calls; ++i) call(i % sets);
  cudaGraph_t captured = nullptr;
  require_success(cudaStreamEndCapture(cuda_stream(stream_), &captured), "cudaStreamEndCapture");
  const std::shared_ptr<CUgraph_st> owner(captured, cudaGraphDestroy);
  cudaGraphExec_t runnable = nullptr;
  require_success(cudaGraphInstantiate(&runnable, captured), "cudaGraphInstantiate");
  graph_.reset(runnable, cudaGraphExecDestroy);
  require_success(cudaGraphUpload(runnable, cuda_stream(stream_)), "cudaGraphUpload");
  calls_ = calls;
}

double Graph::time(int replays) const {
  const auto start = record_event(stream_);
  for (int i = 0; i < replays; ++i)
    require_success(cudaGraphLaunch(graph_.get(), cuda_stream(stream_)), "cudaGraphLaunch");
  const auto end = record_event(stream_);
  stream_.synchronize();
  float elapsed = 0;
  require_success(cudaEventElapsedTime(&elapsed, start.get(), end.get()), "cudaEventElapsedTime");
  return elapsed * 1e-3 / static_cast<double>(calls_) / replays;
}

Call fastest(const Stream& stream, const std::vector<Call>& candidates, std::size_t sets) {
  if (candidates.empty()) throw std::runtime_error("the peer has no algorithm for this case");
  if (candidates.size() == 1) return candidates[0];
  const std::vector<double> times =
      alternating_medians(stream, candidates, sets, 3, 0.004, milliseconds(10));
  return candidates[static_cast<std::size_t>(std::ranges::min_element(times) - times.begin())];
}

std::vector<double> time_in_bursts(const Stream& stream, const std::vector<Call>& calls,
                                   std::size_t sets) {
  return alternating_medians(stream, calls, sets, 7, round_seconds, milliseconds(30));
}

std::vector<double> time_sustained(const Stream& stream, const std::vector<Call>& calls,
                                   std::size_t sets) {
  std::vector<double> times;
  for (const Call& call : calls) {
    const Graph graph(stream, call, sets, round_seconds);
    std::this_thread::sleep_for(milliseconds(500));
    times.push_back(graph.time(100));
  }
  return times;
}

}  // namespace lanewise::bench
