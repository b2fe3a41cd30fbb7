// Lesson 8: the simulator finds a race even when the answer happens to be right.
// ../planted_faults.cpp shows a missing fence, a hang and a bank conflict.

#include "lesson.hpp"

#include <lanewise/dsl.hpp>

#include <string>

using namespace lanewise;

namespace {

Kernel reverse(bool has_barrier) {
  return trace("reverse", {.threads = 128}, [&](Arguments& args) {
    const GlobalTensor x = args.tensor("x", f32, 1);
    const SharedTensor row("row", f32, {128});
    const Value i = thread::index();
    store(row(i), 0);
    block::sync();
    store(row(i), load(x(i)));
    if (has_barrier) block::sync();
    store(x(i), load(row(127 - i)));
  });
}

}  // namespace

int main() {
  const Device device = Device::simulator(Target::sm_90a);
  std::string report;
  try {
    device.load(reverse(false)).launch(device.stream(), 1, {lesson::sample(device, f32, {128})});
  } catch (const Error& error) {
    // It names the memory, both threads and both lines.
    report = error.what();
  }
  std::printf("%s\n", report.c_str());
  lesson::check("the race is reported", report.find("race on") != std::string::npos);

  const DeviceTensor x = lesson::sample(device, f32, {128});
  const lesson::Numbers before = x.read();
  device.load(reverse(true)).launch(device.stream(), 1, {x});
  lesson::check("a barrier mends it", x, [&](auto i) { return before[127 - i]; });
}
