#pragma once

// For the checks of hardware ops. Their data are small integers, so every answer is exact.

#include "check.hpp"

#include <lanewise/dsl.hpp>

namespace lanewise::selftest {

using Tensors = std::vector<GlobalTensor>;

/// Integers from -20 to 22, in no simple order.
DeviceTensor integers(const Trial& trial, DType dtype, const Dims& shape, std::int64_t period = 43);

Numbers sequence(std::int64_t count, const std::function<double(std::int64_t)>& element);

struct OpCase {
  std::string name;
  /// The target is the device's.
  KernelOptions options;
  std::int64_t clusters;
  /// The kernel gets these, and then the output. Their lines are aligned to 16 bytes.
  std::vector<TensorView> inputs;
  DeviceTensor out;
  Numbers expected;
  std::function<void(const Tensors&)> body;
};

/// On the simulator, the kernel is also assembled.
void run_case(Trial& trial, const OpCase& one);

/// Panels of `panel` elements along `axis`, swizzled as their width allows.
SharedLayout in_panels(DType dtype, const Shape& shape, std::int64_t panel, int axis);

std::vector<Check> blackwell_op_checks();

}  // namespace lanewise::selftest
