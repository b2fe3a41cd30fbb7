#include "support/device_test.hpp"

#include <cstdlib>

namespace lanewise::test {

std::string DeviceTest::name(const testing::TestParamInfo<Backend>& info) {
  if (info.param == Backend::simulator) return "simulator";
  return info.param == Backend::llvm ? "gpu_llvm" : "gpu_nvrtc";
}

void DeviceTest::SetUp() {
  if (GetParam() == Backend::simulator) return;
  const Route route = GetParam() == Backend::llvm ? Route::llvm : Route::nvrtc;
  if (!has_route(route)) GTEST_SKIP() << "built without LLVM";
  if (Device::gpu_count() == 0 || Device::gpu().target() != Target::sm_90a) {
    ASSERT_EQ(std::getenv("LANEWISE_REQUIRE_GPU"), nullptr) << "no Hopper GPU";
    GTEST_SKIP() << "no Hopper GPU";
  }
  device_ = Device::gpu(0, {.route = route});
}

}  // namespace lanewise::test
