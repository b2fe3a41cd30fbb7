#include "short_kernels.hpp"
#include "support/device_test.hpp"
#include "support/reference.hpp"
#include "support/scaled_matrix.hpp"

namespace lanewise::test {
namespace {

class NarrowLevels : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, NarrowLevels, DeviceTest::every_family(), DeviceTest::name);

TEST_P(NarrowLevels, DotTakesEachTypeInEitherOrder) {
  const BlockKernel kernel(
      "dot", [](const GlobalTensor& a, const GlobalTensor& b, const GlobalTensor& out) {
        const int depth = elements_in(a.dtype(), 128);
        BlockVar sums(zeros({128, 64}, out.dtype()));
        for (const Value k : pipelined(range(ceil_div(a.extent(1), depth))))
          sums += dot(load(a.tile({128, depth}, {0, k})), load(b.tile({depth, 64}, {k, 0})));
        store(out.tile({128, 64}, {0, 0}), sums);
      });
  for (const auto& [left, right] : {std::pair{e4m3, e5m2}, {u8, i8}, {tf32, tf32}}) {
    for (const bool by_columns : {false, true}) {
      const ScaledMatrix a(device(), left, {112, 272}, {}, 1, by_columns ? Dims{1, 112} : Dims());
      const ScaledMatrix w(device(), right, {48, 272}, {}, 2, by_columns ? Dims{1, 48} : Dims());
      const GuardedTensor out(device(), is_integer(left) ? i32 : f32, {112, 48});
      kernel.launch(stream(), 1, {a.view, w.view.transposed(), out});
      EXPECT_TRUE(close(out.read(), reference_product(a.real, w.real, 112, 48), f32,
                        is_fp8(left) ? 0x1p14 : 64))
          << to_string(a.view);
    }
  }
}

TEST_P(NarrowLevels, TheShortFp8Gemm) {
  const ScaledMatrix a(device(), e4m3, {136, 400}, {}, 1);
  const ScaledMatrix w(device(), e4m3, {264, 400}, {}, 2);
  const GuardedTensor out(device(), bf16, {136, 264});
  BlockKernel("fp8_gemm", examples::block_fp8_gemm)
      .launch(stream(), 2, {a.view, w.view.transposed(), out});
  EXPECT_TRUE(close(out.read(), reference_product(a.real, w.real, 136, 264), bf16, 1.5));
}

TEST_P(NarrowLevels, FusedFunctionsReadAndWriteEveryNarrowType) {
  const Fused copy("copy", [](const Tensor& x) { return x; });
  for (const DType type : {e4m3, e5m2, e8m0, e2m1, tf32, i4, u4}) {
    const Numbers values =
        sequence(3 * 70, [](std::int64_t i) { return std::ldexp(1, static_cast<int>(i * i % 3)); });
    const GuardedTensor x(device(), type, {3, 70}, {}, values);
    const GuardedTensor out(device(), type, {3, 70}, {1, 4});
    copy({x}, {out}, stream());
    EXPECT_EQ(out.read(), values) << to_string(type);
  }
}

TEST_P(NarrowLevels, ATypeWithNoSignSorts) {
  const BlockKernel kernel("sort", [](const GlobalTensor& x, const GlobalTensor& out) {
    store(out.tile({4}, {0}), load(x.tile({4}, {0})).sort(0).values);
  });
  const GuardedTensor out(device(), e8m0, {4});
  kernel.launch(stream(), 1, {DeviceTensor(device(), e8m0, {4}, {4, 0.5, 2, 1}), out});
  EXPECT_EQ(out.read(), (Numbers{0.5, 1, 2, 4}));
}

TEST_P(NarrowLevels, MatmulTakesFp8WithScalesInItsEpilogue) {
  const Fused scaled("scaled", [](const Tensor& a, const Tensor& w, const Tensor& rows) {
    return matmul(a, w.transposed()) * rows;
  });
  const ScaledMatrix a(device(), e4m3, {20, 160}, Scaled{1, 0}, 1);
  const ScaledMatrix w(device(), e5m2, {24, 160}, {}, 2);
  const GuardedTensor out(device(), bf16, {20, 24});
  scaled({a.view, w.view, *a.scales}, {out}, stream());
  EXPECT_TRUE(close(out.read(), reference_product(a.real, w.real, 20, 24), bf16, 1.5));
}

}  // namespace
}  // namespace lanewise::test
