#include "support/cuda_graph.hpp"
#include "support/device_test.hpp"

#include <lanewise/dsl.hpp>
#include <lanewise/ops.hpp>

namespace lanewise::test {
namespace {

class Capture : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, Capture, DeviceTest::gpus(), DeviceTest::name);

// The kernels load, and scratch for the 120-byte pitch is allocated, inside the capture.
TEST_P(Capture, AFirstCallCanBeCapturedInAGraph) {
  const Stream own = device().create_stream();
  const DeviceTensor a(device(), f16, {64, 60}, Numbers(3840, 1));
  const DeviceTensor b(device(), f16, {60, 128}, Numbers(7680, 1));
  const DeviceTensor out(device(), f16, {64, 128}, Numbers(8192, 0));

  const CudaGraph graph(
      own, [&] { gemm(a, b, out, own, {.tuning = {{64, 192, GemmSchedule::ping_pong, 1}}}); });
  EXPECT_EQ(out.read(), Numbers(8192, 0));
  graph.replay();
  EXPECT_EQ(out.read(), Numbers(8192, 60));
}

/// Adds `amount` to x, `times` times over.
Kernel adding_kernel(int amount, int times = 1) {
  return trace("adding", {.threads = 1}, [&](Arguments& args) {
    const GlobalTensor x = args.tensor("x", i32, 1);
    Var seen(0);
    for ([[maybe_unused]] const Value pass : range(times)) seen = atomic::add(x(seen & 0), amount);
  });
}

// Each load is also when code that nothing holds is unloaded.
TEST_P(Capture, AGraphKeepsItsKernelsCode) {
  const Stream own = device().create_stream();
  const DeviceTensor x(device(), i32, {1}, {0});
  device().load(adding_kernel(1000)).launch(own, 1, {x});
  std::optional<Function> dropped_later = device().load(adding_kernel(100));
  device().load(adding_kernel(10000)).launch(own, 1, {x});
  const CudaGraph graph(own, [&] {
    device().load(adding_kernel(1)).launch(own, 1, {x});
    device().load(adding_kernel(10)).launch(own, 1, {x});
    dropped_later->launch(own, 1, {x});
  });
  dropped_later.reset();
  for (int other = 2; other < 6; ++other) {
    (void)device().load(adding_kernel(other));
    graph.replay();
  }
  EXPECT_EQ(x.read(), Numbers{11444});
}

TEST_P(Capture, QueuedLaunchesOutliveTheirFunctions) {
  const Stream own = device().create_stream();
  const DeviceTensor x(device(), i32, {1}, {0});
  for (int pass = 0; pass < 2; ++pass) {
    // The second time they come from the cache, far sooner than they run.
    for (int amount = 1; amount <= 4; ++amount) {
      const Function function = device().load(adding_kernel(amount, 100000));
      for (int i = 0; i < 2; ++i) function.launch(own, 1, {x});
    }
  }
  EXPECT_EQ(x.read(), Numbers{4000000});
}

TEST_P(Capture, PoolWorkspaceIsKeptAcrossASynchronisation) {
  const Stream own = device().create_stream();
  const PrimaryContext current;
  CUmemoryPool pool = nullptr;
  {
    const Buffer workspace(own, 64 << 20);
    EXPECT_CUDA(cuPointerGetAttribute, static_cast<void*>(&pool),
                CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, std::bit_cast<CUdeviceptr>(workspace.data()));
  }
  (void)Buffer(own, 1 << 30);
  device().synchronize();
  cuuint64_t kept = 0;
  EXPECT_CUDA(cuMemPoolGetAttribute, pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &kept);
  EXPECT_GE(kept, 64 << 20);
  EXPECT_LE(kept, 256 << 20);
}

}  // namespace
}  // namespace lanewise::test
