#include "runtime/gpu_timing.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <memory>
#include <thread>

namespace lanewise::inline LANEWISE_ABI::detail {
namespace {

/// The driver's functions that nothing else needs.
struct Graphs {
  const SharedLibrary& library;

  decltype(cuStreamBeginCapture_v2)* begin_capture =
      library.find<decltype(cuStreamBeginCapture_v2)>("cuStreamBeginCapture_v2");
  decltype(cuStreamEndCapture)* end_capture =
      library.find<decltype(cuStreamEndCapture)>("cuStreamEndCapture");
  decltype(cuGraphInstantiateWithFlags)* instantiate =
      library.find<decltype(cuGraphInstantiateWithFlags)>("cuGraphInstantiateWithFlags");
  decltype(cuGraphLaunch)* launch = library.find<decltype(cuGraphLaunch)>("cuGraphLaunch");
  decltype(cuGraphDestroy)* destroy = library.find<decltype(cuGraphDestroy)>("cuGraphDestroy");
  decltype(cuGraphExecDestroy)* destroy_runnable =
      library.find<decltype(cuGraphExecDestroy)>("cuGraphExecDestroy");
  decltype(cuEventCreate)* create_event = library.find<decltype(cuEventCreate)>("cuEventCreate");
  decltype(cuEventRecord)* record = library.find<decltype(cuEventRecord)>("cuEventRecord");
  decltype(cuEventElapsedTime_v2)* elapsed =
      library.find<decltype(cuEventElapsedTime_v2)>("cuEventElapsedTime_v2");
  decltype(cuEventDestroy_v2)* destroy_event =
      library.find<decltype(cuEventDestroy_v2)>("cuEventDestroy_v2");
};

constexpr std::string_view doing = "timing a candidate";

std::shared_ptr<CUgraphExec_st> captured(const Driver& driver, const Graphs& graphs,
                                         CUstream stream, const std::function<void()>& queue) {
  driver.check(graphs.begin_capture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL), doing);
  std::exception_ptr thrown;
  try {
    queue();
  } catch (...) {
    thrown = std::current_exception();
  }
  CUgraph graph = nullptr;
  const CUresult ended = graphs.end_capture(stream, &graph);
  const std::unique_ptr<CUgraph_st, decltype(graphs.destroy)> owner(graph, graphs.destroy);
  if (thrown) std::rethrow_exception(thrown);
  driver.check(ended, doing);
  CUgraphExec runnable = nullptr;
  driver.check(graphs.instantiate(&runnable, graph, 0), doing);
  return {runnable, graphs.destroy_runnable};
}

}  // namespace

double time_as_graph(const Driver& driver, CUstream stream, const std::function<void()>& queue) {
  const Graphs graphs{driver.library};
  const auto runnable = captured(driver, graphs, stream, queue);
  const auto recorded = [&] {
    CUevent event = nullptr;
    driver.check(graphs.create_event(&event, CU_EVENT_DEFAULT), doing);
    const std::shared_ptr<CUevent_st> owner(event, graphs.destroy_event);
    driver.check(graphs.record(event, stream), doing);
    return owner;
  };
  std::array<float, 5> milliseconds{};
  for (float& sample : milliseconds) {
    const auto start = recorded();
    driver.check(graphs.launch(runnable.get(), stream), doing);
    const auto end = recorded();
    driver.check(driver.synchronize_stream(stream), doing);
    driver.check(graphs.elapsed(&sample, start.get(), end.get()), doing);
    // Without a rest, the power limit would slow the later candidates.
    std::this_thread::sleep_for(std::chrono::duration<float, std::milli>(sample));
  }
  std::ranges::sort(milliseconds);
  return milliseconds[milliseconds.size() / 2] * 1e-3;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
