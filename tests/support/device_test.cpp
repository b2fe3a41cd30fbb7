#include "support/device_test.hpp"

#include <cstdlib>

namespace lanewise::test {

std::string DeviceTest::name(const testing::TestParamInfo<Backend>& info) {
  if (info.param == Backend::simulator) return "simulator";
  if (info.param == Backend::sm_100a) return "simulator_sm_100a";
  if (info.param == Backend::sm_120) return "simulator_sm_120";
  return info.param == Backend::llvm ? "gpu_llvm" : "gpu_nvrtc";
}

Target DeviceTest::family() const {
  const char* portable = std::getenv("LANEWISE_PORTABLE");
  return portable != nullptr && std::string(portable) == "1" ? Target::sm_80 : device_.target();
}

void DeviceTest::SetUp() {
  if (GetParam() == Backend::sm_100a) device_ = Device::simulator(Target::sm_100a);
  if (GetParam() == Backend::sm_120) device_ = Device::simulator(Target::sm_120);
  if (GetParam() != Backend::llvm && GetParam() != Backend::nvrtc) return;
  const Route route = GetParam() == Backend::llvm ? Route::llvm : Route::nvrtc;
  if (!has_route(route)) GTEST_SKIP() << "built without LLVM";
  if (Device::gpu_count() == 0 || Device::gpu().target() != Target::sm_90a) {
    ASSERT_EQ(std::getenv("LANEWISE_REQUIRE_GPU"), nullptr) << "no Hopper GPU";
    GTEST_SKIP() << "no Hopper GPU";
  }
  device_ = Device::gpu(0, {.route = route});
}

}  // namespace lanewise::test
