#include "support/device_test.hpp"

#include <lanewise/lanewise.hpp>

#include <atomic>
#include <random>

namespace lanewise::test {
namespace {

/// One layer's calls. Its lambdas count each time that a kernel is traced.
class Layer {
 public:
  explicit Layer(Target target) : device_(Device::precompiler(target, {})) {}

  void run(std::int64_t tokens, std::int64_t sequences, std::int64_t pages) const {
    const DeviceTensor x = tensor({tokens, 4096});
    gemm(x, tensor({1024, 4096}).transposed(), tensor({tokens, 1024}), residual_,
         {tensor({tokens, 1024})}, device_.stream());
    const DeviceTensor cache = tensor({1000, 8, 16, 128});
    const DeviceTensor offsets(device_, i32, {sequences + 1});
    const DeviceTensor table(device_, i32, {sequences, pages});
    attention(
        tensor({tokens, 32, 128}), cache, cache, tensor({tokens, 32, 128}), device_.stream(),
        {.causal = true, .query_offsets = offsets, .page_table = table, .modifiers = {halved_}});
  }

  [[nodiscard]] int traced() const { return traced_; }

 private:
  [[nodiscard]] DeviceTensor tensor(const Dims& shape) const { return {device_, bf16, shape}; }

  Device device_;
  mutable std::atomic<int> traced_ = 0;
  GemmEpilogue residual_{"residual", [this](const Tile& product, const EpilogueInputs& in) {
                           ++traced_;
                           return product + in[0];
                         }};
  ScoreModifier halved_{"halved", [this](const Tile& scores, const ScoreContext& /*at*/) {
                          ++traced_;
                          return scores * 0.5;
                        }};
};

TEST(WarmUp, NoLengthTracesAnythingAfterwards) {
  for (const Target target : {Target::sm_90a, Target::sm_100a, Target::sm_120}) {
    const Layer layer(target);
    // One token, whose strides say least.
    EXPECT_GT(warm_up([&] { layer.run(1, 1, 1); }), 8U);
    const int traced = layer.traced();
    std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
    const auto up_to = [&](double most) {
      return std::lround(std::pow(most, std::uniform_real_distribution()(random)));
    };
    for (int step = 0; step < 1000; ++step) layer.run(up_to(16384), up_to(256), up_to(8192));
    EXPECT_EQ(layer.traced(), traced) << to_string(target);
  }
}

class WarmedUp : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, WarmedUp, DeviceTest::backends(), DeviceTest::name);

TEST_P(WarmedUp, TheCallsRunAndProgressCountsEachKernelOnce) {
  const DeviceTensor ones(device(), bf16, {16, 16}, Numbers(256, 1));
  const GuardedTensor out(device(), bf16, {16, 16});
  const auto call = [&] { gemm(ones, ones, out, stream(), {.portable = true}); };
  const auto twice = [&] {
    call();
    call();
  };
  Numbers reports;
  const std::size_t total =
      warm_up(twice, {.progress = [&](std::size_t done, std::size_t /*total*/) {
                reports.push_back(static_cast<double>(done));
              }});
  EXPECT_EQ(out.read(), Numbers(256, 16));
  EXPECT_EQ(total, catalog::gemm_tunings(Target::sm_80).size());
  EXPECT_EQ(reports, counting(std::ssize(catalog::gemm_tunings(Target::sm_80)) + 1));
}

TEST(WarmUp, ACallThatIsRefusedEndsIt) {
  const Device device = Device::simulator(Target::sm_120);
  const DeviceTensor x(device, bf16, {16, 8});
  EXPECT_TRUE(fails(ErrorKind::argument, {"'out' overlaps 'a'"},
                    [&] { warm_up([&] { gemm(x, x, x, device.stream()); }); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"needs a function"}, [] { warm_up({}); }));
  EXPECT_EQ(warm_up([] {}), 0U);
}

}  // namespace
}  // namespace lanewise::test
