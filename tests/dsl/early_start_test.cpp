#include "support/kernel_test.hpp"

namespace lanewise::test {
namespace {

Kernel increment_kernel(const bool& waits_first) {
  return trace("increment", {.threads = 32}, [&](Arguments& args) {
    const Pointer count = args.tensor("counts", i32, 1)(grid::thread_index());
    grid::allow_next();
    if (waits_first) grid::wait_for_previous();
    const Value before = load(count);
    if (!waits_first) grid::wait_for_previous();
    store(count, before + 1);
  });
}

class EarlyStart : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(On, EarlyStart, DeviceTest::backends(), DeviceTest::name);

TEST_P(EarlyStart, EachKernelSeesThePreviousOnesStores) {
  const DeviceTensor counts(device(), i32, {64}, Numbers(64, 0));
  for (int launch = 0; launch < 500; ++launch)
    device().load(increment_kernel, true).launch(stream(), 2, {counts});
  EXPECT_EQ(counts.read(), Numbers(64, 500));
}

TEST(EarlyStartChecks, AnAccessBeforeTheWaitIsReported) {
  const Device device = Device::simulator(Target::sm_90a);
  const DeviceTensor counts(device, i32, {32}, Numbers(32, 0));
  EXPECT_TRUE(fails(ErrorKind::fault, {"'counts'", "can race with the previous kernel"}, [&] {
    device.load(increment_kernel, false).launch(device.stream(), 1, {counts});
  }));
}

}  // namespace
}  // namespace lanewise::test
