#include "support/kernel_test.hpp"
#include "support/reference.hpp"

#include <lanewise/ops.hpp>

#include <cstdlib>
#include <iostream>

namespace lanewise::test {
namespace {

class WaitLimit : public DeviceTest {
 protected:
  [[nodiscard]] static Device watched(int limit_ms) {
    return Device::gpu(0, {.route = GetParam() == Backend::llvm ? Route::llvm : Route::nvrtc,
                           .wait_limit_ms = limit_ms});
  }
};

INSTANTIATE_TEST_SUITE_P(On, WaitLimit, DeviceTest::gpus(), DeviceTest::name);

void hang_three_ways(const Tensors& /*tensors*/) {
  const MBarrier full("full", 1, 3);
  const NamedBarrier meeting("meeting", 64);
  cluster::sync();
  when(warp::index() == 0, [&] { full[2].wait(0); });
  when(warp::index() == 1, [&] { meeting.sync(); });
  cluster::sync();
}

// The trap ruins the GPU's context, so it gets a process of its own.
TEST_P(WaitLimit, AnEndlessWaitNamesItsBarrierAndLine) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto report = [] {
    try {
      run_on(watched(200), {.cluster = 2}, 2, {}, hang_three_ways);
    } catch (const Error& error) {
      std::cerr << error.what();
      std::_Exit(error.kind() == ErrorKind::fault ? 3 : 4);
    }
  };
  EXPECT_EXIT(report(), testing::ExitedWithCode(3),
              "wait_limit_test.cpp:[0-9]+: waits on mbarrier 'full'\\[2\\].*"
              "wait_limit_test.cpp:[0-9]+: waits on barrier 'meeting'.*"
              "wait_limit_test.cpp:[0-9]+: waits on the cluster barrier");
}

TEST_P(WaitLimit, CorrectKernelsStillWork) {
  const Device gpu = watched(20000);
  const Numbers values = normal(std::int64_t{512} * 128, bf16, 1);
  const DeviceTensor x(gpu, bf16, {512, 128}, values);
  const DeviceTensor product(gpu, bf16, {512, 512});
  gemm(x, x.transposed(), product, gpu.stream(),
       {.tuning = {{128, 192, GemmSchedule::ping_pong, 2}}});
  EXPECT_TRUE(close(product.read(), reference_product(values, values, 512, 512), bf16, 1.01));

  const DeviceTensor out(gpu, bf16, {1, 1, 512, 128});
  const TensorView head(x.data(), bf16, out.shape());
  attention(head, head, head, out, gpu.stream(), {.scale = 0.01F});
  EXPECT_TRUE(close(
      out.read(), reference_attention(values, values, values, {1, 1, 512, 512, 128}, false, 0.01F),
      bf16, 4));
}

TEST(DebugOptions, CompileThroughEachRoute) {
  const Kernel kernel = trace_for({}, {.cluster = 2}, hang_three_ways);
  for (const Route route : {Route::llvm, Route::nvrtc}) {
    if (!has_route(route)) continue;
    EXPECT_TRUE(contains(to_ptx(kernel, {.route = route, .wait_limit_ms = 5}),
                         {"%globaltimer", "5000000"}));
    EXPECT_GT(compile(kernel, {.route = route, .wait_limit_ms = 5}).shared_bytes,
              kernel.shared_bytes());
    EXPECT_TRUE(contains(compile(kernel, {.route = route, .line_info = true}).cubin,
                         {".debug_line", "wait_limit_test.cpp"}));
    EXPECT_FALSE(contains(compile(kernel, {.route = route}).cubin, {"wait_limit_test.cpp"}));
  }
  for (const auto& variant : {catalog::attention(Target::sm_90a, bf16, 128),
                              catalog::gemm(Target::sm_90a, f16, 4096, 4096, 4096)}) {
    EXPECT_GT(compile(variant, {.line_info = true, .wait_limit_ms = 5}).registers, 0);
  }
}

}  // namespace
}  // namespace lanewise::test
