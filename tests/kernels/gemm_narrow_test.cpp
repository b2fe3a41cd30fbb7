#include "support/device_test.hpp"
#include "support/reference.hpp"
#include "support/scaled_matrix.hpp"

#include <lanewise/ops.hpp>

#include <random>

namespace lanewise::test {
namespace {

struct NarrowKind {
  DType a;
  DType b;
  std::optional<Scaled> of_a{};
  std::optional<Scaled> of_b{};
  bool fast = false;
};

constexpr auto narrow_kinds = std::to_array<NarrowKind>({
    {e4m3, e4m3, Scaled{0, 0}, Scaled{0, 0}},
    {e4m3, e5m2, Scaled{1, 0}, Scaled{1, 0, bf16}},
    {e5m2, e4m3, Scaled{1, 0}, {}, true},
    {e4m3, e4m3, Scaled{1, 128}, Scaled{128, 128}},
    {e4m3, e4m3, Scaled{1, 128}, Scaled{1, 128}},
    {e4m3, e4m3, Scaled{128, 128}, Scaled{1, 0}},
    {i8, i8, Scaled{1, 0}, Scaled{1, 0}},
    {u8, i8, Scaled{0, 0}, Scaled{128, 128}},
    {f32, f32},
    {e4m3, e5m2, Scaled{1, 32, e8m0}, Scaled{1, 32, e8m0}},
    {e2m1, e2m1, Scaled{1, 32, e8m0}, Scaled{1, 32, e8m0}},
    {e2m1, e2m1, Scaled{1, 16, e4m3}, Scaled{1, 16, e4m3}},
    {bf16, e2m1, {}, Scaled{1, 32, e8m0}},
});

std::string text_of(const NarrowKind& kind) {
  const auto scales = [](const std::optional<Scaled>& each) {
    return each ? detail::text(each->rows, 'x', each->columns) : "none";
  };
  return detail::text(kind.a, " by ", kind.b, " with scales ", scales(kind.of_a), " and ",
                      scales(kind.of_b));
}

class NarrowGemm : public DeviceTest {
 protected:
  /// Whether it is right, in a way of storing that the bits of `variety` choose.
  [[nodiscard]] testing::AssertionResult multiplies(const NarrowKind& kind, std::int64_t m,
                                                    std::int64_t n, std::int64_t k,
                                                    std::optional<GemmTuning> tuning,
                                                    unsigned variety = 0) const {
    const auto strides = [&](unsigned bit, std::int64_t rows, DType type) {
      return (variety & bit) != 0 && bit_width(type) >= 8 ? Dims{1, rows} : Dims();
    };
    const ScaledMatrix a(device(), kind.a, {m, k}, kind.of_a, 1, strides(1, m, kind.a));
    const ScaledMatrix w(device(), kind.b, {n, k}, kind.of_b, 2, strides(2, n, kind.b));
    const DType type = kind.a == f32 || (variety & 4) != 0 ? f32 : bf16;
    const GuardedTensor out(device(), type, {m, n}, strides(8, m, type));
    const ScaledMatrix bias(device(), bf16, {n}, {}, 3);
    GemmOptions options{.tuning = tuning,
                        .scale_a = a.scale(),
                        .scale_b = w.transposed_scale(),
                        .fast_accumulation = kind.fast,
                        .allow_tf32 = true};
    Numbers expected =
        reference_product(a.real, w.real, static_cast<std::size_t>(m), static_cast<std::size_t>(n));
    if ((variety & 16) != 0) {
      options.bias = bias.view;
      for (std::size_t i = 0; i < expected.size(); ++i)
        expected[i] += bias.real[i % bias.real.size()];
    }
    const GemmPlan plan = plan_gemm(a.view, w.view.transposed(), out, device(), options);
    const Buffer workspace(device(), plan.workspace_bytes);
    options.workspace = {workspace.data(), plan.workspace_bytes};
    gemm(a.view, w.view.transposed(), out, stream(), options);
    return close(out.read(), expected, bf16, type == f32 ? 0.5 : 1.5)
           << " for " << text_of(kind) << ", " << m << 'x' << n << 'x' << k << ", "
           << to_string(plan.tuning) << ", variety " << variety;
  }
};
INSTANTIATE_TEST_SUITE_P(On, NarrowGemm, DeviceTest::every_family(), DeviceTest::name);

TEST_P(NarrowGemm, EveryKindOnRandomShapesAndLayouts) {
  std::mt19937 random(static_cast<unsigned>(family()));
  const auto below = [&](std::int64_t limit) {
    return static_cast<std::int64_t>(random()) % limit;
  };
  const std::int64_t largest = device().is_simulator() ? 150 : 1500;
  for (const NarrowKind& kind : narrow_kinds) {
    EXPECT_TRUE(multiplies(kind, 1 + below(largest), 8 + 8 * below(largest / 8), 288, {}));
    EXPECT_TRUE(multiplies(kind, 1 + below(largest), 1 + below(largest), 130 + 2 * below(150), {},
                           static_cast<unsigned>(below(32))));
  }
}

TEST_P(NarrowGemm, EachKindOfTuningsWithRaggedEdges) {
  using enum GemmSchedule;
  std::vector<GemmTuning> tunings{{64, 128, portable, 1}, {16, 64, portable, 1}};
  if (family() == Target::sm_90a) {
    tunings = {{128, 256, cooperative, 2},
               {256, 128, cooperative, 2, 1},
               {128, 160, cooperative, 1},
               {64, 64, ping_pong, 1},
               {48, 256, cooperative, 1, 0, true},
               {16, 64, split_k, 2, 0, true},
               {64, 32, split_k, 2},
               {128, 128, cooperative, 1, 0, false, 2}};
  }
  for (const GemmTuning& tuning : tunings) {
    for (const std::size_t kind : {1U, 3U, 6U})
      EXPECT_TRUE(multiplies(narrow_kinds[kind], 140, 264, 656, tuning, 16));
  }
  if (has_tensor_memory(family())) {
    for (const std::size_t kind : {1U, 6U, 8U})
      EXPECT_TRUE(
          multiplies(narrow_kinds[kind], 140, 264, 656, GemmTuning{128, 192, tensor_memory, 2}));
  }
}

TEST_P(NarrowGemm, GatedWithEveryKindOfScale) {
  for (const NarrowKind& kind : narrow_kinds) {
    const std::int64_t m = kind.a == kind.b ? 70 : 9;
    const ScaledMatrix x(device(), kind.a, {m, 288}, kind.of_a, 1);
    const ScaledMatrix gate(device(), kind.b, {136, 288}, kind.of_b, 2);
    const ScaledMatrix up(device(), kind.b, {136, 288}, kind.of_b, 3);
    const GuardedTensor out(device(), f32, {m, 136});
    gemm_swiglu(x.view, gate.view, up.view, out, stream(),
                {.scale_x = x.scale(),
                 .scale_gate = gate.scale(),
                 .scale_up = up.scale(),
                 .allow_tf32 = true});
    EXPECT_TRUE(close(
        out.read(), reference_swiglu(x.real, gate.real, up.real, static_cast<std::size_t>(m), 136),
        bf16, 2))
        << text_of(kind);
  }
}

TEST_P(NarrowGemm, BatchesHaveScalesOfTheirOwnAndAnEpilogue) {
  const GemmEpilogue shifted("shifted", [](const Tile& product, const EpilogueInputs& inputs) {
    return max(product + inputs[0], 0);
  });
  for (const std::size_t which : {0U, 3U, 11U}) {
    const NarrowKind& kind = narrow_kinds[which];
    const ScaledMatrix a(device(), kind.a, {2, 20, 160}, kind.of_a, 1);
    const ScaledMatrix w(device(), kind.b, {24, 160}, kind.of_b, 2);
    const DeviceTensor global(device(), f32, {}, {3});
    const GuardedTensor out(device(), f16, {2, 20, 24});
    gemm(a.view, w.view.transposed(), out, shifted, {0.5}, stream(),
         {.scale_a = a.scale(), .scale_b = w.transposed_scale(), .global_scale = global});
    Numbers expected = reference_product(a.real, w.real, 40, 24);
    for (double& x : expected) x = std::max(3 * x + 0.5, 0.0);
    EXPECT_TRUE(close(out.read(), expected, bf16)) << text_of(kind);
  }
}

TEST_P(NarrowGemm, IntegersAreExactPastWhatAFloatHolds) {
  constexpr std::int64_t k = 4099;
  const DeviceTensor a(device(), i8, {3, k}, Numbers(3 * k, 127));
  const DeviceTensor w(device(), u8, {5, k}, Numbers(5 * k, 255));
  const GuardedTensor out(device(), i32, {3, 5});
  gemm(a, w.transposed(), out, stream());
  EXPECT_EQ(out.read(), Numbers(15, 127.0 * 255 * k));
}

// A step has 128 products, and within one Hopper keeps 13 bits below the largest.
TEST_P(NarrowGemm, SmallProductsSurviveBesideALargeOne) {
  Numbers row(4096, 1);
  row[0] = 256;
  const DeviceTensor a(device(), e4m3, {1, 4096}, row);
  const GuardedTensor out(device(), f32, {1, 1});
  gemm(a, a.transposed(), out, stream());
  EXPECT_NEAR(out.read()[0], 69631, 127);
  gemm(a, a.transposed(), out, stream(), {.batch_invariant = true, .fast_accumulation = true});
  EXPECT_EQ(out.read()[0], family() == Target::sm_90a ? 65536 : 69631);
}

TEST_P(NarrowGemm, TheOutputIsQuantised) {
  const ScaledMatrix w(device(), bf16, {328, 64}, {}, 2);
  const GemmTuning wide{128, 256, GemmSchedule::cooperative, 1};
  for (const auto& [type, scaled] : {std::pair{e4m3, Scaled{1, 128}},
                                     {i8, {1, 128}},
                                     {e5m2, {1, 32, e8m0}},
                                     {e2m1, {1, 16, e4m3}}}) {
    for (const std::int64_t n : {320, 326}) {
      const ScaledMatrix x(device(), bf16, {n == 320 ? 70 : 3, 64}, {}, 1);
      const std::int64_t m = x.view.extent(0);
      const TensorView weights = w.view.slice(0, 0, n);
      const Numbers real(w.real.begin(), w.real.begin() + n * 64);
      const GuardedTensor out(device(), type, {m, n});
      const GuardedTensor scales(device(), scaled.dtype, {m, ceil_div(n, scaled.columns)});
      const auto size = [](std::int64_t count) { return static_cast<std::size_t>(count); };
      gemm(x.view, weights.transposed(), out, stream(), {.out_scales = scales});
      EXPECT_TRUE(is_quantized(out, scales, reference_product(x.real, real, size(m), size(n)),
                               scaled, 1e-4))
          << to_string(out);
      if (type == e2m1) continue;
      gemm_swiglu(x.view, weights, weights, out, stream(),
                  {.tuning = family() == Target::sm_90a ? std::optional(wide) : std::nullopt,
                   .out_scales = scales});
      EXPECT_TRUE(is_quantized(out, scales, reference_swiglu(x.real, real, real, size(m), size(n)),
                               scaled, 1e-3))
          << to_string(out);
    }
  }
}

TEST_P(NarrowGemm, TheOutputIsQuantisedAfterAMatrixIsAdded) {
  const DeviceTensor a(device(), bf16, {128, 256}, Numbers(32768, 0));
  const ScaledMatrix c(device(), bf16, {128, 256}, {}, 1);
  const GuardedTensor out(device(), e4m3, {128, 256});
  const GuardedTensor scales(device(), f32, {128, 2});
  const GemmTuning wide{128, 256, GemmSchedule::cooperative, 1};
  gemm(a.slice(1, 0, 128), a, out, stream(),
       {.beta = 1,
        .c = c.view,
        .tuning = family() == Target::sm_90a ? std::optional(wide) : std::nullopt,
        .out_scales = scales});
  EXPECT_TRUE(is_quantized(out, scales, c.real, {1, 128}, 1e-4));
}

TEST_P(NarrowGemm, AnEmptySumIsZero) {
  for (const NarrowKind& kind :
       {narrow_kinds[1], narrow_kinds[3], narrow_kinds[6], narrow_kinds[11]}) {
    const ScaledMatrix a(device(), kind.a, {3, 0}, kind.of_a, 1);
    const ScaledMatrix w(device(), kind.b, {8, 0}, kind.of_b, 2);
    const GuardedTensor out(device(), bf16, {3, 8});
    gemm(a.view, w.view.transposed(), out, stream(),
         {.scale_a = a.scale(), .scale_b = w.transposed_scale()});
    EXPECT_EQ(out.read(), Numbers(24, 0)) << text_of(kind);
  }
}

TEST(NarrowGemmChecks, ARefusalGivesTheRemedy) {
  const Device device = Device::simulator(Target::sm_90a);
  const auto refuses = [&](DType a, DType b, DType out, const GemmOptions& options,
                           std::initializer_list<std::string> pieces) {
    return fails(ErrorKind::argument, pieces, [&] {
      gemm(DeviceTensor(device, a, {4, 256}), DeviceTensor(device, b, {8, 256}).transposed(),
           DeviceTensor(device, out, {4, 8}), device.stream(), options);
    });
  };
  const DeviceTensor line(device, f32, {4});
  const DeviceTensor one(device, f32, {});
  EXPECT_TRUE(refuses(f32, f32, f32, {}, {"allow_tf32"}));
  EXPECT_TRUE(refuses(bf16, e4m3, bf16, {}, {"'b' is e4m3 but 'a' is bf16", "dequantize"}));
  EXPECT_TRUE(refuses(e2m1, e2m1, bf16, {}, {"'scale_a' must be given"}));
  EXPECT_TRUE(refuses(bf16, i4, bf16, {}, {"pack_4bit"}));
  EXPECT_TRUE(refuses(bf16, bf16, bf16, {.scale_a = one},
                      {"'scale_a' is given, but 'a' is bf16", "alpha"}));
  EXPECT_TRUE(refuses(e4m3, e4m3, bf16, {.scale_a = line},
                      {"'scale_a' has shape [4]", "[4, 1] for each row", "[4, 2]"}));
  EXPECT_TRUE(refuses(e4m3, e4m3, bf16, {.scale_a = DeviceTensor(device, e8m0, {4, 8})},
                      {"so 'scale_b' must be too"}));
  EXPECT_TRUE(refuses(bf16, bf16, e4m3, {.out_scales = DeviceTensor(device, e4m3, {4, 1})},
                      {"too small to scale e4m3"}));
  EXPECT_TRUE(refuses(i8, i8, i32, {.scale_a = one}, {"exact product"}));
  EXPECT_TRUE(refuses(bf16, bf16, e4m3, {}, {"'out_scales'"}));
  EXPECT_TRUE(refuses(bf16, bf16, e4m3, {.out_scales = line}, {"[M,N/128] = [4, 1]"}));
  EXPECT_TRUE(refuses(e4m3, e4m3, bf16,
                      {.tuning = GemmTuning{256, 192, GemmSchedule::cooperative, 1}},
                      {"no registers for promoting"}));
}

}  // namespace
}  // namespace lanewise::test
