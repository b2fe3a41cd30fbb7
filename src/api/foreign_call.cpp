#include "api/foreign_call.hpp"

#include "support/checks.hpp"

#include <lanewise/dlpack.hpp>

#include <map>
#include <mutex>

namespace lanewise::inline LANEWISE_ABI::api {
namespace {

/// One for each target, so that its kernels are traced once.
Device simulator_of(Target target) {
  static std::mutex mutex;
  static std::map<Target, Device> simulators;
  const std::scoped_lock lock(mutex);
  if (!simulators.contains(target))
    simulators.emplace(target, Device::simulator(target, {.host_memory = true}));
  return simulators.at(target);
}

}  // namespace

void ForeignCall::set_tensor(std::size_t parameter, const DLTensor* given) {
  const Parameter& row = arguments.op().parameters[parameter];
  if (given != nullptr) {
    arguments[parameter] = view(row.name, *given);
  } else if (row.is_required) {
    support::Checks(arguments.op().name).refuse("'{}' is null", row.name);
  }
}

TensorView ForeignTensors::view(std::string_view name, const DLTensor& given) {
  const support::Checks checks(caller_);
  const auto [type, ordinal] = given.device;
  const bool is_on_host = type == kDLCPU || type == kDLCUDAHost;
  if (simulate_ != nullptr && !is_on_host)
    checks.refuse("'{}' is not on the CPU, which is the simulator's device", name);
  if (simulate_ == nullptr && type != kDLCUDA && type != kDLCUDAManaged) {
    checks.refuse("'{}' is on {}, not on a CUDA device; move it there, or choose to simulate", name,
                  is_on_host ? "the CPU" : "another kind of device");
  }
  if (first_name_.empty()) {
    first_name_ = name;
    ordinal_ = ordinal;
  } else if (simulate_ == nullptr && ordinal != ordinal_) {
    checks.refuse("'{}' is on device {} but '{}' is on device {}", name, ordinal, first_name_,
                  ordinal_);
  }
  try {
    return from_dlpack(given);
  } catch (const Error& error) {
    checks.refuse("'{}': {}", name, error.what());
  }
}

Device ForeignTensors::device() const {
  return simulate_ != nullptr ? simulator_of(parse_target(simulate_)) : Device::gpu(ordinal_);
}

}  // namespace lanewise::inline LANEWISE_ABI::api
