#include "report.hpp"

#include "check.hpp"
#include "isolate.hpp"

#include <lanewise/error.hpp>

#include <fmt/format.h>
#include <sys/utsname.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

namespace lanewise::selftest {
namespace {

CompileOptions compile_options(const Request& request) {
  const bool nvrtc = request.route.empty() ? !has_route(Route::llvm) : request.route == "nvrtc";
  return {.route = nvrtc ? Route::nvrtc : Route::llvm};
}

/// On a GPU, a case first runs with a limit on its waits, so that a hang names its barrier; and
/// only then as it is shipped.
std::vector<Device> open_devices(const Request& request) {
  if (request.device == "simulator") return {Device::simulator(parse_target(request.target))};
  CompileOptions guarded = compile_options(request);
  guarded.wait_limit_ms = 2000;
  return {Device::gpu(request.ordinal, guarded),
          Device::gpu(request.ordinal, compile_options(request))};
}

/// The first line is the target.
bool describe_device(const Request& request) {
  const Device device = open_devices(request).back();
  fmt::print("{}\n{}, {}, {} multiprocessors", to_string(device.target()), device.name(),
             to_string(device.target()), device.multiprocessors());
  return true;
}

void print_header(const Request& request, const std::string& device) {
  utsname host{};
  uname(&host);
  fmt::print("Lanewise {} self-test\n", LANEWISE_VERSION);
  fmt::print("device:   {}\n", device);
  std::string driver;
  if (request.device == "gpu" && std::getline(std::ifstream("/proc/driver/nvidia/version"), driver))
    fmt::print("driver:   {}\n", driver);
  fmt::print("compiler: {}\n", compiler_version(compile_options(request)));
  fmt::print("host:     {} {} {}\n", host.sysname, host.release, host.machine);
  for (const char* name : {"LANEWISE_PORTABLE", "LANEWISE_TUNING_FILE", "CUDA_VISIBLE_DEVICES"}) {
    if (const char* value = std::getenv(name)) fmt::print("set:      {}={}\n", name, value);
  }
  fmt::print("\n");
}

void print_result(const std::string& name, const Ending& ending) {
  int cases = 0;
  std::string current;
  std::string details;
  std::istringstream lines(ending.output);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(case_mark)) {
      ++cases;
      current = line.substr(case_mark.size()) + ": ";
      continue;
    }
    details += "        " + (line.starts_with(current) ? "" : current) + line + '\n';
    current.clear();
  }
  fmt::print("{:<6}{}, {} {}\n{}", ending.succeeded ? "ok" : "FAIL", name, cases,
             cases == 1 ? "case" : "cases", details);
}

}  // namespace

bool run(const Request& request) {
  const std::chrono::seconds patience(request.timeout_seconds);
  const Ending probe = isolate([&] { return describe_device(request); }, patience);
  const std::size_t line_end = probe.output.find('\n');
  if (!probe.succeeded)
    throw Error(ErrorKind::device, probe.output.substr(0, probe.output.rfind('\n')));
  const Target target = parse_target(probe.output.substr(0, line_end));

  std::vector<Check> checks = op_checks(target);
  std::ranges::copy(kernel_checks(target, request.device == "simulator"),
                    std::back_inserter(checks));
  std::erase_if(checks, [&](const Check& check) {
    return check.name.find(request.filter) == std::string::npos;
  });
  if (checks.empty()) {
    throw Error(ErrorKind::argument, fmt::format("no check for {} has '{}' in its name",
                                                 to_string(target), request.filter));
  }

  print_header(request, probe.output.substr(line_end + 1));
  std::size_t passed = 0;
  for (const Check& check : checks) {
    const auto attempt = [&] {
      Trial trial(open_devices(request), compile_options(request));
      check.run(trial);
      return trial.passed();
    };
    const Ending ending = isolate(attempt, patience);
    print_result(check.name, ending);
    passed += ending.succeeded ? 1 : 0;
  }
  fmt::print("\n{} of {} checks passed\n", passed, checks.size());
  return passed == checks.size();
}

}  // namespace lanewise::selftest
