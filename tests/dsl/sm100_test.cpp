#include "support/kernel_test.hpp"

#include <cmath>

namespace lanewise::test {
namespace {

testing::AssertionResult refused(const std::string& message, const KernelOptions& options,
                                 const std::function<void()>& body) {
  return fails(ErrorKind::trace, {"sm100_test.cpp:", message},
               [&] { trace("test", options, [&](Arguments&) { body(); }); });
}

constexpr KernelOptions blackwell{.target = Target::sm_100a};

TEST(Blackwell, OtherTargetsRefuseItsOps) {
  for (const Target target : {Target::sm_90a, Target::sm_120}) {
    EXPECT_TRUE(refused("it needs sm_100a or sm_103a", {.target = target},
                        [] { const TensorMemory memory; }));
  }
  EXPECT_TRUE(refused("it needs sm_90a", blackwell, [] { warpgroup::wait(0); }));
  EXPECT_TRUE(refused("'setmaxnreg' does not exist on sm_120", {.target = Target::sm_120},
                      [] { block::specialize({{.warps = 4, .registers = 64, .body = [] {}}}); }));
}

TEST(Blackwell, TensorMemoryIsMadeOnceAndEarly) {
  EXPECT_TRUE(refused("1 to 512 columns, not 513", blackwell,
                      [] { const TensorMemory memory({.columns = 513}); }));
  EXPECT_TRUE(
      refused("a cluster of 2", blackwell, [] { const TensorMemory memory({.pair = true}); }));
  EXPECT_TRUE(refused("one TensorMemory", blackwell, [] {
    const TensorMemory first;
    const TensorMemory second;
  }));
  EXPECT_TRUE(refused("before grid::allow_next", blackwell, [] {
    grid::allow_next();
    const TensorMemory memory;
  }));
  EXPECT_TRUE(refused("needs a TensorMemory", blackwell,
                      [] { const Pipeline stages("stages", {.read_by = Reader::tcgen05}); }));
}

TEST(Blackwell, ShapesThatTheHardwareLacks) {
  const auto with_memory = [](const std::string& message,
                              const std::function<void(const TmemTensor&)>& use) {
    return refused(message, blackwell, [&] { use(TensorMemory().tensor()); });
  };
  EXPECT_TRUE(with_memory("do not fit", [](auto& all) { (void)all.columns(500, 16); }));
  EXPECT_TRUE(with_memory("come 2 to a word", [](auto& all) { (void)all.as(f16).columns(1, 16); }));
  EXPECT_TRUE(with_memory("take own_rows()", [](auto& all) {
    tmem::load(all.columns(0, 8), warpgroup::mma_layout({128, 8}));
  }));
  EXPECT_TRUE(with_memory("sums of 128 rows", [](auto& all) {
    const SharedTensor a("a", SharedLayout::swizzled(f16, {64, 64}));
    tcgen05::mma(all.window({64, 64}, {0, 0}), a, a);
  }));
}

TEST(Blackwell, ThePolynomialExponentialIsTheSameOnEveryTarget) {
  Numbers x = sequence(1024, [](std::int64_t i) {
    return static_cast<float>(static_cast<double>(i) * 0.2471 - 126);
  });
  std::ranges::copy(Numbers{-HUGE_VAL, -127, -1e30F, NAN, 0, -7}, x.begin());
  std::vector<Numbers> results;
  for (const Target target : {Target::sm_100a, Target::sm_80}) {
    const Device device = Device::simulator(target);
    const DeviceTensor values(device, f32, {1024}, x);
    run_on(device, {.target = target}, 1, {values}, [](const Tensors& t) {
      store(t[0], f32x2::exp2(load(t[0], TileLayout::coalesced({1024}, 128, 4))));
    });
    const Numbers& y = results.emplace_back(values.read());
    EXPECT_EQ(Numbers(y.begin(), y.begin() + 3), Numbers(3, 0));
    EXPECT_TRUE(std::isnan(y[3]));
    EXPECT_EQ(Numbers(y.begin() + 4, y.begin() + 6), Numbers({1, 0x1p-7}));
    for (std::size_t i = 6; i < x.size(); ++i) ASSERT_NEAR(y[i] / std::exp2(x[i]), 1, 4e-6) << x[i];
  }
  EXPECT_TRUE(close(results[0], results[1], f32, 0));
}

}  // namespace
}  // namespace lanewise::test
