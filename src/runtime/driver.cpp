#include "runtime/driver.hpp"

#include "runtime/wait_watch.hpp"

#include <optional>
#include <string>

namespace lanewise::inline LANEWISE_ABI::detail {
namespace {

constexpr std::string_view without_gpu =
    "; to run without a GPU, use Device::simulator(Target::sm_90a)";

struct Attempt {
  std::optional<Driver> driver;
  std::string problem;
};

std::string describe(const Driver& driver, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  driver.error_name(result, &name);
  driver.error_string(result, &meaning);
  if (name == nullptr || meaning == nullptr) return text("CUDA error ", static_cast<int>(result));
  return text(meaning, " (", name, ')');
}

Driver start_driver() {
  const SharedLibrary library("libcuda.so.1");
  if (!library.is_open()) {
    fail(ErrorKind::device,
         "no NVIDIA driver was found (libcuda.so.1); install version 580 or later");
  }
  Driver driver{.library = library};
  if (const CUresult result = driver.init(0); result != CUDA_SUCCESS) {
    fail(ErrorKind::device, "the NVIDIA driver did not start: ", describe(driver, result),
         "; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  int version = 0;
  driver.check(driver.version(&version), "reporting the driver's version");
  if (version < 13000) {
    fail(ErrorKind::device, "the NVIDIA driver is for CUDA ", version / 1000, '.',
         version % 1000 / 10, " but CUDA 13 is needed; install driver version 580 or later");
  }
  return driver;
}

const Attempt& attempt() {
  // Never destroyed, since buffers with static lifetime are freed through it.
  static const Attempt* const result = [] {
    try {
      return new Attempt{.driver = start_driver(), .problem = {}};
    } catch (const Error& error) {
      return new Attempt{.driver = std::nullopt, .problem = error.what()};
    }
  }();
  return *result;
}

}  // namespace

const Driver* Driver::try_open() {
  const std::optional<Driver>& driver = attempt().driver;
  return driver ? &*driver : nullptr;
}

const Driver& Driver::open() {
  const Driver* driver = try_open();
  if (driver == nullptr) fail(ErrorKind::device, attempt().problem, without_gpu);
  return *driver;
}

void Driver::check(CUresult result, std::string_view doing) const {
  if (result == CUDA_SUCCESS) return;
  if (const std::string stuck = WaitWatch::timeouts(); !stuck.empty())
    fail(ErrorKind::fault, stuck);
  const bool kernel_failed = result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_ASSERT ||
                             result == CUDA_ERROR_MISALIGNED_ADDRESS ||
                             result == CUDA_ERROR_ILLEGAL_INSTRUCTION ||
                             result == CUDA_ERROR_LAUNCH_FAILED;
  fail(ErrorKind::device, "the GPU failed while ", doing, ": ", describe(*this, result),
       kernel_failed
           ? "; an earlier kernel faulted, and running it on Device::simulator will name the line"
           : "");
}

Target target_for_gpu(const std::string& name, int major, int minor) {
  if (major == 8) return Target::sm_80;
  if (major == 9 && minor == 0) return Target::sm_90a;
  if (major == 10 && minor == 0) return Target::sm_100a;
  if (major == 10 && minor == 3) return Target::sm_103a;
  if (major == 12) return Target::sm_120;
  fail(ErrorKind::device, name, " has compute capability ", major, '.', minor,
       ", but Lanewise supports 8.x, 9.0, 10.0, 10.3 and 12.x; choose another GPU, or use "
       "Device::simulator");
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
