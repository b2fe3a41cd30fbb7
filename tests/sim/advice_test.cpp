#include "support/kernel_test.hpp"

#include <lanewise/ops.hpp>

namespace lanewise::test {
namespace {

class Advice : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(On, Advice, DeviceTest::backends(), DeviceTest::name);

// On a GPU, profile this test to compare the counts with Nsight Compute's: each launch has one
// access of each kind.
TEST_P(Advice, CountsConflictsAndSectorsByLine) {
  struct Case {
    int vector;
    int stride;
    std::int64_t wavefronts;
    std::int64_t sectors;
  };
  for (const Case& one : {Case{1, 1, 1, 4},
                          {1, 2, 2, 8},
                          {1, 32, 32, 32},
                          {1, 33, 1, 32},
                          {2, 8, 8, 32},
                          {4, 4, 4, 16},
                          {4, 16, 16, 32}}) {
    std::vector<MemoryAdvice> advice;
    const Device advising = Device::simulator(
        Target::sm_90a, {.advise = [&](const MemoryAdvice& a) { advice.push_back(a); }});
    const Device& chosen = device().is_simulator() ? advising : device();
    const DeviceTensor x(chosen, f32, {32, one.stride}, counting(std::int64_t{32} * one.stride));
    const DeviceTensor y(chosen, f32, {32, one.vector});
    run_on(chosen, {.threads = 32}, 1, {x, y}, [&](const Tensors& t) {
      const TileLayout rows = TileLayout::coalesced(Shape{32, one.vector}, 32, one.vector);
      const SharedTensor s("s", {f32, {{32, one.vector}, {one.stride, 1}}});
      store(s, load(t[0], rows));
      warp::sync();
      store(t[1], load(s, rows));
    });
    EXPECT_EQ(y.read().back(), 31 * one.stride + one.vector - 1);
    if (!device().is_simulator()) continue;

    const auto counted = [&](bool is_shared, const std::string& operation, std::int64_t ideal) {
      for (const MemoryAdvice& a : advice) {
        if (a.is_shared == is_shared && a.operation == operation) return a.transactions;
      }
      return ideal;
    };
    EXPECT_EQ(counted(true, "store", one.vector), one.wavefronts);
    EXPECT_EQ(counted(true, "load", one.vector), one.wavefronts);
    EXPECT_EQ(counted(false, "load", std::int64_t{4} * one.vector), one.sectors);
    for (const MemoryAdvice& a : advice)
      EXPECT_TRUE(contains(to_string(a), {"advice_test.cpp:", "would do"}));
  }
}

TEST(LibraryAdvice, GemmHasNoBankConflicts) {
  std::string advice;
  const Device device = Device::simulator(
      Target::sm_90a, {.advise = [&](const MemoryAdvice& a) { advice += to_string(a); }});
  const DeviceTensor a(device, bf16, {128, 128}, Numbers(16384, 1));
  gemm(a, a, DeviceTensor(device, bf16, {128, 128}), device.stream());
  EXPECT_EQ(advice, "");
}

}  // namespace
}  // namespace lanewise::test
