// What the library chooses for an H100. Refitting a model may change these; a slip must not.

#include <lanewise/ops.hpp>

#include <gtest/gtest.h>

namespace lanewise::test {
namespace {

class ChoiceOnH100 : public testing::Test {
 protected:
  [[nodiscard]] DeviceTensor tensor(const Dims& shape) const { return {device, bf16, shape}; }

  [[nodiscard]] std::string gemm_choice(std::int64_t m, std::int64_t n, std::int64_t k) const {
    return to_string(
        plan_gemm(tensor({m, k}), tensor({n, k}).transposed(), tensor({m, n}), device).tuning);
  }

  [[nodiscard]] std::string attention_choice(const Dims& queries, const Dims& keys) const {
    return to_string(
        plan_attention(tensor(queries), tensor(keys), tensor(keys), tensor(queries), device)
            .tuning);
  }

  Device device = Device::precompiler(Target::sm_90a, {});
};

TEST_F(ChoiceOnH100, Gemm) {
  EXPECT_EQ(gemm_choice(4096, 4096, 4096), "cooperative tile=256x128 cluster=2 axis=1 swapped");
  EXPECT_EQ(gemm_choice(8192, 8192, 8192), "cooperative tile=256x128 cluster=2 axis=1 swapped");
  EXPECT_EQ(gemm_choice(1024, 1024, 1024), "ping_pong tile=64x128 cluster=2 axis=0");
  EXPECT_EQ(gemm_choice(4000, 5000, 3000), "cooperative tile=256x128 cluster=2 axis=1 swapped");
  EXPECT_EQ(gemm_choice(16, 4096, 4096), "split_k tile=16x64 cluster=2 axis=0 swapped");
  EXPECT_EQ(gemm_choice(128, 128, 65536), "split_k tile=64x64 cluster=4 axis=0 splits=7");
  EXPECT_EQ(gemm_choice(16384, 4096, 128), "ping_pong tile=96x128 cluster=2 axis=1 swapped");
  EXPECT_EQ(gemm_choice(256, 14336, 4096), "ping_pong tile=128x128 cluster=2 axis=0");
}

TEST_F(ChoiceOnH100, ConstantWeightsAlongALongK) {
  const GemmPlan plan = plan_gemm(tensor({1, 14336}), tensor({4096, 14336}).transposed(),
                                  tensor({1, 4096}), device, {.constant_weights = true});
  EXPECT_EQ(to_string(plan.tuning), "split_k tile=16x64 cluster=4 axis=0 swapped");
}

TEST_F(ChoiceOnH100, Attention) {
  EXPECT_EQ(attention_choice({4, 16, 4096, 128}, {4, 16, 4096, 128}), "tile=192x80 splits=1");
  EXPECT_EQ(attention_choice({4, 32, 4096, 64}, {4, 32, 4096, 64}), "tile=192x128 splits=1");
  EXPECT_EQ(attention_choice({4, 8, 4096, 256}, {4, 8, 4096, 256}), "tile=128x64 splits=1");
  EXPECT_EQ(attention_choice({700, 12, 50, 128}, {700, 12, 50, 128}), "tile=128x96 splits=1");
  EXPECT_EQ(attention_choice({64, 32, 1, 128}, {64, 8, 4096, 128}), "tile=64x64 splits=1");
  EXPECT_EQ(attention_choice({1, 32, 1, 128}, {1, 8, 65536, 128}), "tile=64x64 splits=16");
}

}  // namespace
}  // namespace lanewise::test
