#pragma once

// What `lanewise selftest` runs.

#include <lanewise/runtime.hpp>

#include <functional>
#include <string>
#include <vector>

namespace lanewise::selftest {

using Numbers = std::vector<double>;

/// Runs cases on one GPU or simulator, and tells standard output how each goes.
class Trial {
 public:
  /// Each case runs on all of `devices`, which share their memory, in order.
  Trial(std::vector<Device> devices, const CompileOptions& options)
      : devices_(std::move(devices)), options_(options) {}

  [[nodiscard]] const Device& device() const { return devices_.back(); }
  [[nodiscard]] const CompileOptions& options() const { return options_; }
  [[nodiscard]] bool passed() const { return passed_; }

  /// Seeded normal numbers, as the type holds them.
  [[nodiscard]] DeviceTensor random(DType dtype, const Dims& shape);

  /// `fill` must leave `expected` in `out`, within `tolerance` of each element's size plus the
  /// typical one. `out` starts as NaN, or as zeros if it holds integers.
  void expect(const std::string& name, const DeviceTensor& out, const Numbers& expected,
              double tolerance, const std::function<void(const Device&)>& fill);

 private:
  std::vector<Device> devices_;
  CompileOptions options_;
  std::uint64_t seed_ = 0;
  bool passed_ = true;
};

/// The line with which a trial announces a case; the case's name follows.
inline constexpr std::string_view case_mark = "case: ";

struct Check {
  std::string name;
  std::function<void(Trial&)> run;
};

/// Each family of hardware ops that the target has, in a small kernel.
std::vector<Check> op_checks(Target target);
/// Each tuning of each library call, on `small` problems for a simulator.
std::vector<Check> kernel_checks(Target target, bool small);

}  // namespace lanewise::selftest
