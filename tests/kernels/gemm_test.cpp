#include "support/device_test.hpp"
#include "support/gemm_tunings.hpp"
#include "support/reference.hpp"

#include <lanewise/ops.hpp>

namespace lanewise::test {
namespace {

using enum GemmSchedule;

struct Case {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  DType dtype = bf16;
  Dims a_strides{};
  Dims w_strides{};
  Dims out_strides{};
  std::optional<GemmTuning> tuning{};
};

class Gemm : public DeviceTest {
 protected:
  [[nodiscard]] testing::AssertionResult matches(const Case& c, bool gated = false) const {
    const GuardedTensor a(device(), c.dtype, {c.m, c.k}, c.a_strides,
                          normal(c.m * c.k, c.dtype, 1));
    const GuardedTensor w(device(), c.dtype, {c.n, c.k}, c.w_strides,
                          normal(c.n * c.k, c.dtype, 2, 0.25));
    const GuardedTensor out(device(), c.dtype, {c.m, c.n}, c.out_strides);
    const auto m = static_cast<std::size_t>(c.m);
    const auto n = static_cast<std::size_t>(c.n);
    if (!gated) {
      gemm(a, w.transposed(), out, stream(), {.tuning = c.tuning});
      return close(out.read(), reference_product(a.read(), w.read(), m, n), c.dtype, 1.01)
             << " for " << to_string(out);
    }
    const GuardedTensor up(device(), c.dtype, {c.n, c.k}, c.w_strides,
                           normal(c.n * c.k, c.dtype, 3, 0.25));
    gemm_swiglu(a, w, up, out, stream(), {.tuning = c.tuning});
    return close(out.read(), reference_swiglu(a.read(), w.read(), up.read(), m, n), c.dtype, 1.05)
           << " for " << to_string(out);
  }
};

INSTANTIATE_TEST_SUITE_P(On, Gemm, DeviceTest::every_family(), DeviceTest::name);

/// On Hopper a spread, with some that only a caller can choose.
std::vector<GemmTuning> tunings(Target target) {
  if (target != Target::sm_90a) return catalog::gemm_swiglu_tunings(target);
  return {{128, 256, cooperative, 2},
          {128, 128, cooperative, 1},
          {256, 192, cooperative, 2},
          {128, 128, ping_pong, 1},
          {128, 192, ping_pong, 2},
          {64, 128, ping_pong, 1},
          {64, 64, ping_pong, 1},
          {256, 128, cooperative, 2, 1},
          {128, 160, ping_pong, 2, 1},
          {64, 128, split_k, 8},
          {128, 128, split_k, 2},
          {64, 96, split_k, 3},
          {128, 256, split_k, 3},
          {128, 32, split_k, 1},
          {176, 256, cooperative, 2, 1, true},
          {48, 256, cooperative, 2, 0, true},
          {96, 128, ping_pong, 1, 0, true}};
}

TEST_P(Gemm, TuningsWithRaggedEdges) {
  for (const GemmTuning& tuning : tunings(family())) {
    for (const DType dtype : {bf16, f16}) {
      // Split tiles are slow to simulate, and each cluster has only one.
      const bool few = tuning.schedule == split_k && device().is_simulator();
      const Case ragged{
          .m = few ? 77 : 333, .n = few ? 136 : 520, .k = 200, .dtype = dtype, .tuning = tuning};
      EXPECT_TRUE(matches(ragged)) << tuning.tile_m << " x " << tuning.tile_n;
      EXPECT_TRUE(matches(ragged, true)) << tuning.tile_m << " x " << tuning.tile_n << " gated";
    }
  }
}

TEST_P(Gemm, TuningsWithEveryTranspose) {
  for (const GemmTuning& tuning : tunings(family())) {
    for (const int transposes : {1, 2, 3}) {
      const std::int64_t m = tuning.schedule == split_k ? 24 : 136;
      EXPECT_TRUE(matches({.m = m,
                           .n = 264,
                           .k = 72,
                           .a_strides = transposes % 2 == 1 ? Dims{1, m} : Dims(),
                           .w_strides = transposes / 2 == 1 ? Dims{1, 264} : Dims(),
                           .tuning = tuning}));
    }
    EXPECT_TRUE(
        matches({.m = 136, .n = 72, .k = 72, .a_strides = {1, 136}, .tuning = tuning}, true));
  }
}

/// Those of Hopper's that take only one weight.
std::vector<GemmTuning> plain_tunings() {
  return {{208, 128, cooperative, 2, 1, true}, {16, 64, ping_pong, 2, 1, true},
          {16, 64, split_k, 8, 0, true},       {176, 128, split_k, 4, 0, true},
          {128, 128, split_k, 1, 0, false, 5}, {48, 64, split_k, 2, 0, true, 11}};
}

TEST_P(Gemm, SwappedAndSplitTunings) {
  if (family() != Target::sm_90a) {
    EXPECT_TRUE(fails(ErrorKind::argument, {"swapped' is outside"}, [&] {
      (void)matches({.m = 8, .n = 8, .k = 8, .tuning = {{64, 64, portable, 1, 0, true}}});
    }));
    return;
  }
  for (const GemmTuning& tuning : plain_tunings()) {
    SCOPED_TRACE(to_string(tuning));
    EXPECT_TRUE(matches({.m = 77, .n = 136, .k = 1032, .tuning = tuning}));
    EXPECT_TRUE(matches({.m = 21, .n = 35, .k = 72, .dtype = f16, .tuning = tuning}));
    EXPECT_TRUE(matches({.m = 40,
                         .n = 72,
                         .k = 200,
                         .a_strides = {1, 40},
                         .w_strides = {1, 72},
                         .tuning = tuning}));
  }
  for (const GemmTuning& in_eights : {GemmTuning{152, 128, cooperative, 2, 0, true},
                                      {8, 64, split_k, 3, 0, true},
                                      {88, 256, cooperative, 1, 0, true}}) {
    EXPECT_TRUE(matches({.m = 170, .n = 136, .k = 584, .tuning = in_eights})) << in_eights.tile_m;
    EXPECT_TRUE(matches({.m = 104, .n = 16, .k = 584, .a_strides = {1, 104}, .tuning = in_eights}));
  }
}

// A block takes whole tiles and short ones in turn, each for more steps than it has stages.
TEST_P(Gemm, TilesThatHangOverAnEdge) {
  const std::vector<GemmTuning> hoppers{{128, 128, cooperative, 2, 0},
                                        {128, 128, ping_pong, 2, 1},
                                        {112, 256, cooperative, 1, 0, true}};
  for (const GemmTuning& tuning :
       family() == Target::sm_90a ? hoppers : tunings_of_each_kind(family())) {
    SCOPED_TRACE(to_string(tuning));
    const std::int64_t n = device().is_simulator() ? 552 : 9000;
    EXPECT_TRUE(matches({.m = 264, .n = n, .k = 520, .tuning = tuning}));
    EXPECT_TRUE(matches({.m = 136,
                         .n = n,
                         .k = 520,
                         .a_strides = {1, 136},
                         .w_strides = {1, n},
                         .tuning = tuning}));
  }
}

TEST_P(Gemm, EveryTuningThatIsShippedGoesRoundItsPipeline) {
  // More steps than any pipeline has stages. In f16, since the self-test has bf16.
  constexpr std::int64_t k = 13 * 64 + 8;
  for (const GemmTuning& tuning : catalog::gemm_tunings(family())) {
    const std::int64_t parts = tuning.schedule == split_k ? tuning.cluster : 1;
    EXPECT_TRUE(matches({.m = 13, .n = 40, .k = k * parts, .dtype = f16, .tuning = tuning}))
        << ", " << to_string(tuning);
  }
}

TEST_P(Gemm, AlignedLinesOfAnyLength) {
  for (const bool gated : {false, true}) {
    EXPECT_TRUE(
        matches({.m = 21, .n = 35, .k = 67, .a_strides = {72, 1}, .w_strides = {1, 40}}, gated));
    EXPECT_TRUE(
        matches({.m = 21, .n = 35, .k = 67, .a_strides = {1, 24}, .w_strides = {72, 1}}, gated));
  }
}

TEST_P(Gemm, ManyTilesForEachBlock) {
  const std::int64_t side = device().is_simulator() ? 700 : 4200;
  const std::vector<GemmTuning> hoppers{{128, 128, cooperative, 2}, {128, 128, ping_pong, 2}};
  for (const GemmTuning& tuning :
       family() == Target::sm_90a ? hoppers : tunings_of_each_kind(family()))
    EXPECT_TRUE(matches({.m = side, .n = side + 4, .k = 72, .tuning = tuning}));
  EXPECT_TRUE(matches({.m = 130, .n = 136, .k = 3000}));
}

// A block can reach its own operand's edge while the one that it shares is already trimmed.
TEST_P(Gemm, BlocksThatShareAnOperandTrimItAlike) {
  if (family() != Target::sm_90a) GTEST_SKIP() << "only Hopper's kernels trim their loads";
  const std::int64_t many = device().is_simulator() ? 5 : 301;
  for (const std::int64_t rows : {std::int64_t{0}, std::int64_t{2}, many}) {
    const std::int64_t m = 64 * rows + 16;
    const std::int64_t n = 64 * (rows == many ? 0 : many) + 16;
    for (const int axis : {0, 1})
      EXPECT_TRUE(matches({.m = m, .n = n, .k = 896, .tuning = {{64, 64, ping_pong, 2, axis}}}));
  }
}

TEST_P(Gemm, ViewsThatTmaCannotTake) {
  for (const bool gated : {false, true}) {
    EXPECT_TRUE(matches({.m = 64, .n = 128, .k = 60, .dtype = f16}, gated));
    EXPECT_TRUE(matches({.m = 3, .n = 470, .k = 16, .out_strides = {512, 1}}, gated));
    EXPECT_TRUE(matches(
        {.m = 1, .n = 1, .k = 1, .a_strides = {7, 9}, .w_strides = {3, 5}, .out_strides = {11, 13}},
        gated));
    EXPECT_TRUE(matches({.m = 17,
                         .n = 9,
                         .k = 33,
                         .a_strides = {-80, 2},
                         .w_strides = {1, 9},
                         .out_strides = {1, 17}},
                        gated));
    EXPECT_TRUE(matches({.m = 40, .n = 24, .k = 32, .a_strides = {0, 1}}, gated));
  }
}

TEST_P(Gemm, EmptySumsAreZeroAndEmptyOutputsNothing) {
  for (const GemmTuning& tuning : tunings_of_each_kind(family()))
    EXPECT_TRUE(matches({.m = 16, .n = 16, .k = 0, .tuning = tuning}));
  EXPECT_TRUE(matches({.m = 5, .n = 7, .k = 0, .a_strides = {3, 3}, .w_strides = {-1, 9}}));
  EXPECT_TRUE(matches({.m = 16, .n = 16, .k = 0}, true));
  EXPECT_TRUE(matches({.m = 0, .n = 16, .k = 16}));
}

TEST_P(Gemm, RefusesWhatItCannotTake) {
  const DeviceTensor a(device(), f16, {8, 8}, Numbers(64, 1));
  const DeviceTensor out(device(), f16, {8, 8}, Numbers(64, 5));
  const DeviceTensor wide(device(), f32, {8, 8});
  const DeviceTensor other(device(), f32, {8, 8});
  const auto refused = [](const std::string& message, const std::function<void()>& call) {
    return fails(ErrorKind::argument, {message}, call);
  };
  EXPECT_TRUE(refused("gemm: 'b' has shape [4, 8] but must be [K,N] = [8, 8]",
                      [&] { gemm(a, a.slice(0, 0, 4), out, stream()); }));
  EXPECT_TRUE(refused("'a' has shape [64] but must have 2 axes",
                      [&] { gemm({a.data(), f16, {64}}, a, out, stream()); }));
  EXPECT_TRUE(refused("must be f16 or bf16", [&] { gemm(wide, wide, other, stream()); }));
  EXPECT_TRUE(refused("'out' overlaps 'b'", [&] { gemm(a, out, out, stream()); }));
  EXPECT_TRUE(refused("tile=100x64",
                      [&] { gemm(a, a, out, stream(), {.tuning = {{100, 64, ping_pong, 1}}}); }));
  EXPECT_TRUE(refused("tile=0x0", [&] { gemm(a, a, out, stream(), {.tuning = GemmTuning{}}); }));
  EXPECT_TRUE(refused("gemm_swiglu: 'w_up' has shape",
                      [&] { gemm_swiglu(a, a, a.slice(0, 0, 4), out, stream()); }));
  const bool is_hopper = device().target() == Target::sm_90a;
  EXPECT_TRUE(
      refused(is_hopper ? "needs sm_100a or sm_103a, not sm_90a" : "needs sm_90a, not sm_1", [&] {
        gemm(a, a, out, stream(),
             {.tuning = {{128, 128, is_hopper ? tensor_memory : cooperative, 1}}});
      }));
  EXPECT_EQ(out.read(), Numbers(64, 5));
}

}  // namespace
}  // namespace lanewise::test
