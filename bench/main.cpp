// The scorecard. It takes Google Benchmark's flags, such as --benchmark_filter=gemm and
// --benchmark_out=FILE for JSON, and LANEWISE_BENCH_ROUTE=nvrtc times the other route.
// With --further it runs the random shapes and special uses instead, with --serving the shapes that
// a server sends, with --levels the short kernels, with --twins other ways to write those, and
// with --accuracy it compares attention's error with cuDNN's.

#include "accuracy.hpp"
#include "cases.hpp"
#include "peers.hpp"
#include "report.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>
#include <exception>

namespace lanewise::bench {
namespace {

Device open_gpu() {
  const char* chosen = std::getenv("LANEWISE_BENCH_ROUTE");
  const bool nvrtc =
      (chosen != nullptr && chosen == to_string(Route::nvrtc)) || !has_route(Route::llvm);
  const Route route = nvrtc ? Route::nvrtc : Route::llvm;
  const Device device = Device::gpu(0, {.route = route});
  benchmark::AddCustomContext("gpu", device.name());
  benchmark::AddCustomContext("route", to_string(route));
  benchmark::AddCustomContext("cublas", cublas_version());
  benchmark::AddCustomContext("cudnn", cudnn_version());
  fmt::print("{}, through {}; cuBLASLt {}, cuDNN {}\n\n", device.name(), to_string(route),
             cublas_version(), cudnn_version());
  return device;
}

void measure(benchmark::State& state, const Case& one, const Stream& stream) {
  const Contest contest = one.prepare(stream);
  while (state.KeepRunning()) {
    std::vector<double> seconds =
        (one.sustained ? time_sustained : time_in_bursts)(stream, contest.calls, contest.sets);
    std::vector<std::string> names = contest.names;
    if (contest.floor_seconds) {
      names.emplace_back("floor");
      seconds.push_back(*contest.floor_seconds);
    }
    state.SetIterationTime(seconds[0]);
    for (std::size_t i = 0; i < seconds.size(); ++i) {
      state.counters[names[i]] = contest.work / seconds[i];
      if (i > 0) state.counters[std::string(ratio_prefix) + names[i]] = seconds[i] / seconds[0];
    }
  }
  state.SetLabel(contest.unit);
}

bool run_cases(const std::vector<Case>& cases) {
  const Stream stream = open_gpu().create_stream();
  bool all_ran = true;
  for (const Case& one : cases) {
    const auto run = [&, one](benchmark::State& state) {
      try {
        measure(state, one, stream);
      } catch (const std::exception& error) {
        fmt::print("{:<42}FAILED: {}\n", one.name, error.what());
        state.SkipWithError(error.what());
        all_ran = false;
      }
    };
    benchmark::RegisterBenchmark(one.name.c_str(), run)
        ->Iterations(1)
        ->UseManualTime()
        ->Unit(benchmark::kMicrosecond);
  }
  RatioTable table;
  return benchmark::RunSpecifiedBenchmarks(&table) > 0 && all_ran;
}

}  // namespace
}  // namespace lanewise::bench

int main(int argc, char** argv) {
  try {
    benchmark::Initialize(&argc, argv);
    using namespace lanewise::bench;
    const std::string_view mode = argc == 2 ? argv[1] : "";
    if (mode == "--accuracy") return compare_accuracy(open_gpu().create_stream()) ? 0 : 1;
    if (mode == "--further") return run_cases(further_cases()) ? 0 : 1;
    if (mode == "--serving") return run_cases(serving_cases()) ? 0 : 1;
    if (mode == "--twins") return run_cases(twin_cases()) ? 0 : 1;
    if (mode == "--levels") return run_cases(level_cases()) ? 0 : 1;
    return !benchmark::ReportUnrecognizedArguments(argc, argv) && run_cases(scorecard()) ? 0 : 1;
  } catch (const std::exception& error) {
    std::fputs(("lanewise_bench: " + std::string(error.what()) + '\n').c_str(), stderr);
    return 1;
  }
}
