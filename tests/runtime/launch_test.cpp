#include "runtime/driver.hpp"
#include "support/kernel_test.hpp"

#include <thread>

namespace lanewise::test {
namespace {

class Launch : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(On, Launch, DeviceTest::backends(), DeviceTest::name);

Kernel fill_kernel(const int& cluster) {
  return trace("fill", {.threads = 32, .cluster = cluster}, [](Arguments& args) {
    const GlobalTensor x = args.tensor("x", f32, 2, {.vector = 4, .extents = {dynamic, 8}});
    store(x.tile({16, 8}, {block::index(), 0}), Tile::full(TileLayout::coalesced({16, 8}, 32, 4),
                                                           f32, args.scalar("value", i16).to(f32)));
  });
}

TEST_P(Launch, WrongArgumentsAreRefusedAndTheNextCallWorks) {
  const Function fill = device().load(fill_kernel, 2);
  const DeviceTensor x(device(), f32, {8, 8}, Numbers(64, 0));
  const auto refused = [&](std::initializer_list<std::string> pieces, Grid grid,
                           std::initializer_list<LaunchArgument> arguments) {
    return fails(ErrorKind::argument, pieces, [&] { fill.launch(stream(), grid, arguments); });
  };
  std::vector<float> host(64);
  EXPECT_TRUE(refused({"takes 2 arguments (x, value) but got 1"}, 2, {x}));
  EXPECT_TRUE(refused({"'x' must be a tensor"}, 2, {1, 1}));
  EXPECT_TRUE(refused({"'value' must be an integer"}, 2, {x, 1.5}));
  EXPECT_TRUE(refused({"'value' is 40000, which does not fit i16"}, 2, {x, 40000}));
  EXPECT_TRUE(refused({"'x' (i32[8, 8]", "must be of type f32"}, 2,
                      {TensorView(x.data(), i32, {8, 8}), 1}));
  EXPECT_TRUE(refused({"must have 2 axes"}, 2, {TensorView(x.data(), f32, {64}), 1}));
  EXPECT_TRUE(refused({"must have extent 8 along axis 1"}, 2, {x.slice(1, 0, 4), 1}));
  EXPECT_TRUE(refused({"must have stride 1 along axis 1"}, 2, {x.transposed(), 1}));
  EXPECT_TRUE(
      refused({"multiples of 4 elements"}, 2, {TensorView(x.data(), f32, {2, 8}, {9, 1}), 1}));
  EXPECT_TRUE(refused({"is not in the memory of"}, 2, {TensorView(host.data(), f32, {8, 8}), 1}));
  EXPECT_TRUE(
      refused({"reaches outside its allocation"}, 2, {TensorView(x.data(), f32, {1 << 24, 8}), 1}));
  EXPECT_TRUE(refused({"multiple of the cluster's 2"}, 3, {x, 1}));
  EXPECT_TRUE(refused({"must be within"}, {2, 65536}, {x, 1}));
  fill.launch(stream(), 0, {x, 1});
  EXPECT_EQ(x.read(), Numbers(64, 0));
  fill.launch(stream(), 2, {x, -3});
  EXPECT_EQ(x.read(), Numbers(64, -3));
}

TEST_P(Launch, WrongDeviceTargetOrResidency) {
  const Device other = Device::simulator(Target::sm_120);
  EXPECT_TRUE(fails(ErrorKind::argument, {"traced for sm_90a", "device.target()"},
                    [&] { (void)other.load(fill_kernel(1)); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"another device"},
                    [&] { device().load(fill_kernel, 1).launch(other.stream(), 1); }));
  const Function together = device().load(trace("together", {}, [](Arguments&) { grid::sync(); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"cannot synchronise"},
                    [&] { together.launch(stream(), together.resident_blocks() + 1); }));
}

TEST_P(Launch, TmaNeedsAlignedRows) {
  const DeviceTensor x(device(), f16, {8, 60});
  EXPECT_TRUE(fails(ErrorKind::argument, {"strides [60, 1]", "multiples of 16 bytes"}, [&] {
    run({}, 1, {x}, [](const Tensors& t) { tma::store(t[0], SharedTensor("tile", f16, {8, 64})); });
  }));
}

TEST_P(Launch, NewThreadsUseTheirOwnStreams) {
  std::vector<std::jthread> threads(4);
  for (std::size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&, i] {
      const Stream own = device().create_stream();
      const DeviceTensor x(device(), f32, {4, 8});
      device().load(fill_kernel, 4).launch(own, 4, {x, i});
      own.synchronize();
      EXPECT_EQ(x.read(), Numbers(32, static_cast<double>(i)));
    });
  }
}

TEST_P(Launch, BuffersCheckTheirBounds) {
  const Buffer buffer(device(), 8);
  std::vector<std::byte> bytes(8);
  EXPECT_TRUE(fails(ErrorKind::argument, {"8 bytes at offset 1"}, [&] { buffer.read(bytes, 1); }));
  EXPECT_TRUE(fails(ErrorKind::device, {"1125899906842624 bytes"},
                    [&] { Buffer(device(), std::size_t{1} << 50); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"negative"}, [&] { DeviceTensor(device(), f32, {-1}); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"too large"},
                    [&] { DeviceTensor(device(), f32, {1LL << 40, 1LL << 40}); }));
}

TEST(Gpu, AMissingOneSaysWhatToDo) {
  const bool has_gpu = Device::gpu_count() > 0;
  EXPECT_TRUE(fails(ErrorKind::device, {has_gpu ? "there is no GPU 99" : "Device::simulator"},
                    [] { Device::gpu(99); }));
}

TEST(Gpu, AnUnsupportedOneSaysWhichAre) {
  EXPECT_EQ(detail::target_for_gpu("L4", 8, 9), Target::sm_80);
  EXPECT_TRUE(fails(ErrorKind::device, {"T4 has compute capability 7.5", "supports 8.x, 9.0"},
                    [] { detail::target_for_gpu("T4", 7, 5); }));
}

}  // namespace
}  // namespace lanewise::test
