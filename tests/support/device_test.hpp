#pragma once

#include "support/errors.hpp"
#include "support/numerics.hpp"

#include <lanewise/runtime.hpp>

#include <gtest/gtest.h>

#include <cstdint>
#include <string>

namespace lanewise::test {

enum class Backend : std::uint8_t { simulator, llvm, nvrtc, sm_100a, sm_120 };

/// One test body for the simulator and for a GPU through each route. Without a GPU, those two are
/// skipped, unless LANEWISE_REQUIRE_GPU is set.
class DeviceTest : public testing::TestWithParam<Backend> {
 public:
  static auto backends() {
    return testing::Values(Backend::simulator, Backend::llvm, Backend::nvrtc);
  }
  /// For the library: also the simulators of its other two families of kernels.
  static auto every_family() {
    return testing::Values(Backend::simulator, Backend::sm_100a, Backend::sm_120, Backend::llvm,
                           Backend::nvrtc);
  }
  static auto gpus() { return testing::Values(Backend::llvm, Backend::nvrtc); }
  static std::string name(const testing::TestParamInfo<Backend>& info);

 protected:
  void SetUp() override;
  [[nodiscard]] const Device& device() const { return device_; }
  [[nodiscard]] Stream stream() const { return device_.stream(); }

  /// The target whose kernels the library chooses: sm_80 under LANEWISE_PORTABLE=1.
  [[nodiscard]] Target family() const;
  /// For a tile that the family's own prefill kernel takes.
  [[nodiscard]] int prefill_queries() const { return has_tensor_memory(family()) ? 256 : 128; }

 private:
  Device device_ = Device::simulator(Target::sm_90a);
};

}  // namespace lanewise::test
