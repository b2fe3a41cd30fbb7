#include "support/device_test.hpp"
#include "support/gemm_tunings.hpp"
#include "support/reference.hpp"

#include <lanewise/lanewise.hpp>

namespace lanewise::test {
namespace {

class UserEpilogue : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, UserEpilogue, DeviceTest::every_family(), DeviceTest::name);

TEST_P(UserEpilogue, OnlyADualGemmHasASecondProduct) {
  const GemmEpilogue reglu("reglu", [](const Tile& gate, const EpilogueInputs& in) {
    return max(gate, 0) * in.second();
  });
  const DeviceTensor a(device(), bf16, {1, 2}, {1, 2});
  const DeviceTensor gate(device(), bf16, {2, 2}, {1, -1, 1, -1});
  const DeviceTensor up(device(), bf16, {2, 2}, {3, 3, 1, 1});
  const GuardedTensor out(device(), f32, {1, 2});
  dual_gemm(a, gate, up, out, reglu, {}, stream());
  EXPECT_EQ(out.read(), (Numbers{15, 0}));
  EXPECT_TRUE(
      fails(ErrorKind::argument, {"dual_gemm"}, [&] { gemm(a, gate, out, reglu, {}, stream()); }));
}

TEST_P(UserEpilogue, TakesVectorsMatricesIntegersAndNumbers) {
  constexpr std::int64_t m = 264;
  constexpr std::int64_t n = 280;
  const GemmEpilogue layer("layer \"1\"", [](const Tile& product, const EpilogueInputs& in) {
    return where(in[3] == 0, -1, max(product * in[0] + in[1], 0) + in[2] * in[4]);
  });
  const GuardedTensor a(device(), bf16, {m, 40}, {}, normal(m * 40, bf16, 1));
  const GuardedTensor w(device(), bf16, {n, 40}, {}, normal(n * 40, bf16, 2));
  const GuardedTensor scales(device(), f32, {m, 1}, {}, normal(m, f32, 3));
  const GuardedTensor bias(device(), f16, {n}, {}, normal(n, f16, 4));
  const Numbers kept = sequence(n, [](std::int64_t i) { return i % 5; });
  const GuardedTensor mask(device(), u8, {n}, {}, kept);
  const Numbers residual = normal(m * n, bf16, 5);

  Numbers expected = reference_product(a.read(), w.read(), m, n);
  const Numbers row_scales = scales.read();
  const Numbers biases = bias.read();
  for (std::size_t i = 0; i < expected.size(); ++i) {
    expected[i] =
        kept[i % n] == 0
            ? -1
            : std::max(2 * expected[i] * row_scales[i / n] + biases[i % n], 0.0) + residual[i] / 4;
  }
  for (const GemmTuning& tuning : tunings_of_each_kind(family())) {
    const GuardedTensor out(device(), bf16, {m, n}, {}, residual);
    gemm(a, w.transposed(), out, layer, {scales, bias, out, mask, 0.25}, stream(),
         {.alpha = 2, .tuning = tuning});
    EXPECT_TRUE(close(out.read(), expected, bf16, 1.01)) << to_string(tuning);
  }
}

TEST_P(UserEpilogue, KnowsEachElementsPlace) {
  const GemmEpilogue place("place", [](const Tile& product, const EpilogueInputs& in) {
    return product + ((in.batch * 136 + in.row) * 75 + in.column).to(f32);
  });
  const DeviceTensor zeros(device(), f16, {2, 136, 8}, Numbers(2176, 0));
  const TensorView b = TensorView(zeros.data(), f16, {75, 8}).transposed();
  for (const GemmTuning& tuning : tunings_of_each_kind(family())) {
    for (const Dims& strides : {Dims(), Dims{10200, 1, 136}}) {
      const GuardedTensor out(device(), f32, {2, 136, 75}, strides);
      gemm(zeros, b, out, place, {}, stream(), {.tuning = tuning});
      EXPECT_EQ(out.read(), counting(out.size())) << to_string(tuning);
    }
  }
}

TEST_P(UserEpilogue, IsTracedOnceAndRefusedWhenWrong) {
  const DeviceTensor a(device(), f16, {8, 8}, Numbers(64, 1));
  const DeviceTensor out(device(), f16, {8, 8});
  int calls = 0;
  const GemmEpilogue add("add", [&](const Tile& product, const EpilogueInputs& in) {
    ++calls;
    return product + in[0];
  });
  gemm(a, a, out, add, {1}, stream());
  const int while_tracing = calls;
  gemm(a, a, out, add, {2.5}, stream());
  EXPECT_EQ(calls, while_tracing);

  const auto refused = [&](const std::string& message, const GemmEpilogue& epilogue,
                           const std::vector<LaunchArgument>& inputs) {
    return fails(ErrorKind::argument, {message},
                 [&] { gemm(a, a, out, epilogue, inputs, stream()); });
  };
  const GemmEpilogue sums("sums", [](const Tile& product, const EpilogueInputs&) {
    return reduce(product, 1, combine::sum);
  });
  EXPECT_TRUE(refused("reads input 0 but the call gives 0", add, {}));
  EXPECT_TRUE(refused("at most 8 inputs", add, std::vector<LaunchArgument>(9, 1)));
  EXPECT_TRUE(refused("'input 0' has shape [3, 8]", add, {a.slice(0, 0, 3)}));
  EXPECT_TRUE(refused("'sums' must work element by element", sums, {}));
  EXPECT_TRUE(refused("has no function", {"none", {}}, {}));
  EXPECT_EQ(out.read(), Numbers(64, 10.5));
}

}  // namespace
}  // namespace lanewise::test
