#include "call.hpp"

#include <lanewise/dlpack.hpp>

#include <array>
#include <map>
#include <mutex>

namespace lanewise::c_api {
namespace {

// Of a fixed size, so that keeping a message cannot fail in its turn.
thread_local std::array<char, 4096> last_error{};

lanewise_status kept(lanewise_status status, std::string_view message) noexcept {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return status;
}

lanewise_status status_of(ErrorKind kind) noexcept {
  switch (kind) {
    case ErrorKind::argument:
    case ErrorKind::layout:
    case ErrorKind::trace:
      return LANEWISE_ERROR_ARGUMENT;
    case ErrorKind::compile:
      return LANEWISE_ERROR_COMPILE;
    case ErrorKind::device:
      return LANEWISE_ERROR_DEVICE;
    case ErrorKind::fault:
      return LANEWISE_ERROR_FAULT;
    case ErrorKind::internal:
      break;
  }
  return LANEWISE_ERROR_INTERNAL;
}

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

void clear_last_error() noexcept { last_error[0] = '\0'; }

lanewise_status status_of_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return kept(status_of(error.kind()), error.what());
  } catch (const std::exception& error) {
    return kept(LANEWISE_ERROR_INTERNAL, error.what());
  } catch (...) {
    return kept(LANEWISE_ERROR_INTERNAL, "an exception of an unknown type");
  }
}

TensorView Call::tensor(const char* name, const DLTensor* given) {
  if (given == nullptr) checks_.refuse("'{}' is null", name);
  const auto [type, ordinal] = given->device;
  if (context_.simulate != nullptr && type != kDLCPU && type != kDLCUDAHost)
    checks_.refuse("'{}' is not on the CPU, which is the simulator's device", name);
  if (context_.simulate == nullptr && type != kDLCUDA && type != kDLCUDAManaged) {
    checks_.refuse("'{}' is on {}, not on a CUDA device; move it there, or choose to simulate",
                   name,
                   type == kDLCPU || type == kDLCUDAHost ? "the CPU" : "another kind of device");
  }
  if (first_name_ == nullptr) {
    first_name_ = name;
    ordinal_ = ordinal;
  } else if (context_.simulate == nullptr && ordinal != ordinal_) {
    checks_.refuse("'{}' is on device {} but '{}' is on device {}", name, ordinal, first_name_,
                   ordinal_);
  }
  try {
    return from_dlpack(*given);
  } catch (const Error& error) {
    checks_.refuse("'{}': {}", name, error.what());
  }
}

Device Call::device() const {
  return context_.simulate != nullptr ? simulator_of(parse_target(context_.simulate))
                                      : Device::gpu(ordinal_);
}

}  // namespace lanewise::c_api

const char* lanewise_last_error() { return lanewise::c_api::last_error.data(); }
const char* lanewise_version() { return LANEWISE_VERSION; }
