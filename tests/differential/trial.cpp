#include "differential/trial.hpp"

#include "differential/interpreter.hpp"
#include "differential/launch.hpp"

#include <lanewise/runtime/ahead_of_time.hpp>

#include <fmt/format.h>

namespace lanewise::test::differential {

Verdict tried(const Program& program, const Device& device, bool assembles) try {
  const std::vector<std::vector<Number>> expected = interpreted(program);
  if (program.views.empty()) return {Verdict::Kind::undefined};
  std::vector<std::vector<double>> actual;
  for (const DeviceTensor& memory : launched(program, device)) actual.push_back(memory.read());
  if (assembles) {
    const auto assemble = [](const Kernel& kernel, Grid, auto) { compile(kernel); };
    launched(program, Device::precompiler(device.target(), {.folder = "", .on_launch = assemble}));
  }
  Verdict verdict{Verdict::Kind::right};
  for (std::size_t memory = 0; memory < expected.size(); ++memory) {
    for (std::size_t i = 0; i < expected[memory].size(); ++i) {
      // Reading it back rounded a 64-bit integer in the same way.
      const Number wanted{static_cast<double>(expected[memory][i].value),
                          expected[memory][i].error};
      if (!wanted.admits(actual[memory][i])) {
        return {Verdict::Kind::failed,
                fmt::format("element {} of memory{} is {}, not {} within {}", i, memory,
                            actual[memory][i], static_cast<double>(wanted.value), wanted.error)};
      }
      verdict.changed +=
          wanted.is_exact() && wanted.admits(program.memories[memory].values[i]) ? 0 : 1;
      verdict.unbounded += wanted.error == HUGE_VAL ? 1 : 0;
    }
  }
  return verdict;
} catch (const Undefined&) {
  return {Verdict::Kind::undefined};
} catch (const Error& error) {
  const bool is_refusal = error.kind() == ErrorKind::trace || error.kind() == ErrorKind::argument;
  return {is_refusal ? Verdict::Kind::refused : Verdict::Kind::failed, error.what()};
}

}  // namespace lanewise::test::differential
