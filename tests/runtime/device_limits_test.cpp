#include "short_kernels.hpp"
#include "support/attention_batch.hpp"
#include "support/cuda_graph.hpp"
#include "support/device_test.hpp"
#include "support/reference.hpp"

#include <lanewise/lanewise.hpp>

namespace lanewise::test {
namespace {

/// Calls that would take large clusters or much shared memory if they could.
void expect_every_op_to_fit(const Stream& stream, std::int64_t width) {
  const Device& device = stream.device();
  const Numbers row = normal(width, bf16, 1);
  const DeviceTensor x(device, bf16, {1, width}, row);
  const Numbers expected = reference_softmax(row, row.size());
  const GuardedTensor y(device, bf16, {1, width});
  softmax(x, y, stream);
  EXPECT_TRUE(close(y.read(), expected, bf16, 1.01));
  const GuardedTensor z(device, bf16, {1, width});
  Fused("softmax", examples::tensor_softmax)({x}, {z}, stream);
  EXPECT_TRUE(close(z.read(), expected, bf16, 1.01));

  const DeviceTensor ones(device, bf16, {16, 4096}, Numbers(65536, 1));
  const GuardedTensor product(device, bf16, {16, 16});
  gemm(ones, ones.transposed(), product, stream);
  EXPECT_EQ(product.read(), Numbers(256, 4096));
  BlockKernel("gemm", examples::block_gemm)
      .launch(stream, 1, {ones.slice(1, 0, 64), ones.slice(1, 0, 64).transposed(), product});
  EXPECT_EQ(product.read(), Numbers(256, 64));
  EXPECT_TRUE(AttentionBatch({{70}, {70}, 1, 1, 128}).matches(device, {}));
}

TEST(DeviceLimits, DispatchKeepsToASimulatedDeviceThatHasLess) {
  for (const auto& [target, limits] :
       {std::pair<Target, DeviceLimits>{Target::sm_90a, {32, 2, 227 << 10}},
        {Target::sm_90a, {16, 8, 99 << 10}},
        {Target::sm_100a, {8, 1, 227 << 10}},
        {Target::sm_80, {8, 1, 99 << 10}}}) {
    const Device device = Device::simulator(target, {.multiprocessors = limits.multiprocessors,
                                                     .cluster_blocks = limits.cluster_blocks,
                                                     .shared_bytes = limits.shared_bytes});
    EXPECT_EQ(device.limits(), limits);
    expect_every_op_to_fit(device.stream(), 40000);
    for (std::int64_t width = 8; width < 1 << 22; width += width / 4) {
      const TensorView rows(nullptr, bf16, {4, width});
      const RowTuning tuning = plan_softmax(rows, rows, device).tuning;
      EXPECT_LE(tuning.cluster, limits.cluster_blocks);
      EXPECT_LE(tuning.shared ? 2 * tuning.threads * tuning.values : 0, limits.shared_bytes);
    }
  }
}

TEST(DeviceLimits, AKernelThatExceedsThemIsRefusedWhenItIsLoaded) {
  const Device device =
      Device::simulator(Target::sm_90a, {.cluster_blocks = 2, .shared_bytes = 1000});
  EXPECT_TRUE(fails(ErrorKind::device, {"cannot fit a cluster of 4"},
                    [&] { (void)device.load(trace("wide", {.cluster = 4}, [](Arguments&) {})); }));
  EXPECT_TRUE(fails(ErrorKind::device, {"4096 bytes", "can have 1000"}, [&] {
    (void)device.load(trace("large", {}, [](Arguments&) { SharedTensor("s", f32, {1024}); }));
  }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"positive", "cluster_blocks"},
                    [] { Device::simulator(Target::sm_90a, {.cluster_blocks = 0}); }));
}

class GreenContext : public DeviceTest {
 protected:
  static CUgreenCtx green_context(unsigned multiprocessors, unsigned flags) {
    CUdevResource all{};
    CUdevResource part{};
    unsigned parts = 1;
    CUdevResourceDesc description = nullptr;
    CUgreenCtx green = nullptr;
    EXPECT_CUDA(cuDeviceGetDevResource, 0, &all, CU_DEV_RESOURCE_TYPE_SM);
    EXPECT_CUDA(cuDevSmResourceSplitByCount, &part, &parts, &all, nullptr, flags, multiprocessors);
    EXPECT_CUDA(cuDevResourceGenerateDesc, &description, &part, 1);
    EXPECT_CUDA(cuGreenCtxCreate, &green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    return green;
  }
};
INSTANTIATE_TEST_SUITE_P(On, GreenContext, DeviceTest::gpus(), DeviceTest::name);

TEST_P(GreenContext, CallsKeepToItsMultiprocessors) {
  const Stream made_before = stream();
  const Function loaded_before = device().load(trace("where", {}, [](Arguments& args) {
    const Value id = inline_ptx("mov.u32 %0, %smid;", {i32}, {})[0];
    atomic::exchange(args.tensor("used", i32, 1)(id), 1);
  }));
  const auto count_used = [&](const Stream& on) {
    const DeviceTensor used(on.device(), i32, {256}, Numbers(256, 0));
    loaded_before.launch(on, 20000, {used});
    return std::ranges::count(used.read(), 1);
  };
  for (const auto& [count, flags] : {std::pair<int, unsigned>{32, 0},
                                     {8, 0},
                                     {6, CU_DEV_SM_RESOURCE_SPLIT_IGNORE_SM_COSCHEDULING}}) {
    CUgreenCtx green = green_context(static_cast<unsigned>(count), flags);
    CUstream handle = nullptr;
    EXPECT_CUDA(cuGreenCtxStreamCreate, &handle, green, CU_STREAM_NON_BLOCKING, 0);
    EXPECT_EQ(count_used(device().wrap_stream(handle)), count);
    expect_every_op_to_fit(device().wrap_stream(handle), 600000);

    CUcontext context = nullptr;
    EXPECT_CUDA(cuCtxFromGreenCtx, &context, green);
    EXPECT_CUDA(cuCtxPushCurrent_v2, context);
    EXPECT_EQ(Device::gpu().multiprocessors(), count);
    EXPECT_EQ(count_used(made_before), count);
    EXPECT_EQ(count_used(device().create_stream()), count);
    expect_every_op_to_fit(made_before, 600000);
    EXPECT_CUDA(cuCtxPopCurrent_v2, &context);

    EXPECT_CUDA(cuStreamDestroy_v2, handle);
    EXPECT_CUDA(cuGreenCtxDestroy, green);
    EXPECT_EQ(count_used(made_before), device().multiprocessors());
  }
}

}  // namespace
}  // namespace lanewise::test
