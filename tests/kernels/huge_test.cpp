#include "support/device_test.hpp"

#include <lanewise/ops.hpp>

#include <cmath>

namespace lanewise::test {
namespace {

/// Outputs past 2^31 and 2^32 elements. Inputs repeat one row, through a stride of 0.
class Huge : public DeviceTest {
 protected:
  [[nodiscard]] Numbers row_of(const DeviceTensor& matrix, std::int64_t row) const {
    const DeviceTensor copy(device(), matrix.dtype(), {matrix.extent(-1)});
    std::vector<std::byte> bytes(copy.buffer().size());
    matrix.buffer().read(bytes, static_cast<std::size_t>(row) * bytes.size());
    copy.buffer().write(bytes);
    return copy.read();
  }
};

INSTANTIATE_TEST_SUITE_P(On, Huge, DeviceTest::gpus(), DeviceTest::name);

TEST_P(Huge, SoftmaxReachesTheLastRow) {
  const DeviceTensor zeros(device(), bf16, {50259}, Numbers(50259, 0));
  const DeviceTensor y(device(), bf16, {85632, 50259});
  softmax({zeros.data(), bf16, y.shape(), {0, 1}}, y, stream());
  for (const std::int64_t row : {0, 42729, 85631})
    EXPECT_TRUE(close(row_of(y, row), Numbers(50259, 1.0 / 50259), bf16));
}

TEST_P(Huge, SoftmaxTakesOver2To31Rows) {
  const DeviceTensor zeros(device(), bf16, {2}, {0, 0});
  const DeviceTensor y(device(), bf16, {65537, 32768, 2});
  softmax({zeros.data(), bf16, y.shape(), {0, 0, 1}}, y, stream());
  EXPECT_EQ(row_of(y, y.size() / 2 - 1), Numbers(2, 0.5));
}

TEST_P(Huge, SwigluReachesTheLastRow) {
  const DeviceTensor quarter(device(), bf16, {16}, Numbers(16, 0.25));
  const TensorView weights(quarter.data(), bf16, {28672, 16}, {0, 1});
  const DeviceTensor out(device(), bf16, {76000, 28672});
  gemm_swiglu({quarter.data(), bf16, {76000, 16}, {0, 1}}, weights, weights, out, stream());
  for (const std::int64_t row : {0, 75999})
    EXPECT_TRUE(close(row_of(out, row), Numbers(28672, 1 / (1 + std::exp(-1))), bf16));
}

TEST_P(Huge, AttentionTakes65536Heads) {
  const DeviceTensor x(device(), f16, {16}, counting(16));
  for (const Dims& shape : {Dims{65536, 1, 10, 16}, Dims{1, 65536, 10, 16}}) {
    const TensorView repeated(x.data(), f16, shape, {0, 0, 0, 1});
    const DeviceTensor out(device(), f16, shape);
    attention(repeated, repeated, repeated, out, stream());
    EXPECT_TRUE(close(row_of(out, 655359), counting(16), f16, 2));
  }
}

}  // namespace
}  // namespace lanewise::test
