#include "runtime/driver.hpp"
#include "support/device_test.hpp"

#include <lanewise/ops.hpp>

namespace lanewise::test {
namespace {

class Capture : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, Capture, DeviceTest::gpus(), DeviceTest::name);

// The kernels load, and scratch for the 120-byte pitch is allocated, inside the capture.
TEST_P(Capture, AFirstCallCanBeCapturedInAGraph) {
  const detail::SharedLibrary& cuda = detail::Driver::open().library;
  const Stream own = device().create_stream();
  auto* const handle = static_cast<CUstream>(own.handle());
  const DeviceTensor a(device(), f16, {64, 60}, Numbers(3840, 1));
  const DeviceTensor b(device(), f16, {60, 128}, Numbers(7680, 1));
  const DeviceTensor out(device(), f16, {64, 128}, Numbers(8192, 0));

  CUgraph graph = nullptr;
  CUgraphExec runnable = nullptr;
  ASSERT_EQ(cuda.find<decltype(cuStreamBeginCapture_v2)>("cuStreamBeginCapture_v2")(
                handle, CU_STREAM_CAPTURE_MODE_GLOBAL),
            CUDA_SUCCESS);
  gemm(a, b, out, own, {.tuning = {{64, 192, GemmSchedule::ping_pong, 1}}});
  ASSERT_EQ(cuda.find<decltype(cuStreamEndCapture)>("cuStreamEndCapture")(handle, &graph),
            CUDA_SUCCESS);
  EXPECT_EQ(out.read(), Numbers(8192, 0));

  const detail::Driver& driver = detail::Driver::open();
  CUcontext context = nullptr;
  ASSERT_EQ(driver.retain_context(&context, 0), CUDA_SUCCESS);
  ASSERT_EQ(driver.push_context(context), CUDA_SUCCESS);
  EXPECT_EQ(cuda.find<decltype(cuGraphInstantiateWithFlags)>("cuGraphInstantiateWithFlags")(
                &runnable, graph, 0),
            CUDA_SUCCESS);
  EXPECT_EQ(cuda.find<decltype(cuGraphLaunch)>("cuGraphLaunch")(runnable, handle), CUDA_SUCCESS);
  EXPECT_EQ(driver.pop_context(&context), CUDA_SUCCESS);
  EXPECT_EQ(out.read(), Numbers(8192, 60));
}

}  // namespace
}  // namespace lanewise::test
