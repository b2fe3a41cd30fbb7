// Any tuning that a caller may force on Hopper, with any layout and epilogue.

#include "support/device_test.hpp"
#include "support/reference.hpp"

#include <lanewise/ops.hpp>

#include <random>

namespace lanewise::test {
namespace {

struct Draw {
  explicit Draw(unsigned seed) : random(seed) {
    const int wide = 8 * (1 + below(32));
    const int tall = 64 << below(3);
    const bool swapped = below(2) == 0;
    const auto schedule = static_cast<GemmSchedule>(below(3));
    const bool splits = schedule == GemmSchedule::split_k;
    tuning = {.tile_m = swapped ? wide : tall,
              .tile_n = swapped ? tall : wide,
              .schedule = schedule,
              .cluster = 1 + below(splits ? 8 : 2),
              .cluster_axis = splits ? 0 : below(2),
              .swapped = swapped,
              .splits = schedule != GemmSchedule::ping_pong && below(3) == 0 ? 2 + below(4) : 1};
  }

  int below(int limit) { return static_cast<int>(random() % static_cast<unsigned>(limit)); }
  std::int64_t extent(int most) {
    return below(4) == 0 ? 1 + below(most) : 8 + 8 * below(most / 8);
  }

  std::mt19937 random;
  GemmTuning tuning{};
  std::int64_t m = extent(400);
  std::int64_t n = extent(400);
  std::int64_t k = extent(below(3) == 0 ? 900 : 140);
  Dims a_strides = below(3) == 0 ? Dims{1, m} : Dims{k, 1};
  Dims w_strides = below(3) == 0 ? Dims{1, n} : Dims{k, 1};
  Dims out_strides = below(6) == 0 ? Dims{1, m} : Dims{n, 1};
  DType out_dtype = below(3) == 0 ? f32 : bf16;
  bool is_gated = below(4) == 0;
  bool adds_c = !is_gated && below(2) == 0;
};

/// False if the tuning is refused, as it must be by name.
bool ran(const Draw& draw, const TensorView& a, const TensorView& w, const TensorView& out,
         const Stream& stream) {
  try {
    if (draw.is_gated) {
      gemm_swiglu(a, w, w, out, stream, {.tuning = draw.tuning});
    } else {
      gemm(a, w.transposed(), out, stream,
           {.beta = draw.adds_c ? 1.0F : 0.0F, .c = out, .tuning = draw.tuning});
    }
    return true;
  } catch (const Error& error) {
    EXPECT_NE(std::string_view(error.what()).find("is outside what GemmTuning allows"),
              std::string_view::npos)
        << to_string(draw.tuning) << ": " << error.what();
    return false;
  }
}

TEST(RandomGemmTuning, IsTracedOrRefusedByName) {
  const Device device = Device::precompiler(Target::sm_90a, {});
  int traced = 0;
  for (unsigned seed = 0; seed < 1000; ++seed) {
    const Draw draw(seed);
    const DeviceTensor a(device, bf16, {draw.m, draw.k});
    const DeviceTensor w(device, bf16, {draw.n, draw.k});
    const DeviceTensor out(device, draw.out_dtype, {draw.m, draw.n});
    traced += static_cast<int>(ran(draw, {a.data(), bf16, a.shape(), draw.a_strides},
                                   {w.data(), bf16, w.shape(), draw.w_strides},
                                   {out.data(), out.dtype(), out.shape(), draw.out_strides},
                                   device.stream()));
  }
  EXPECT_GT(traced, 200);
}

class RandomGemm : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, RandomGemm, DeviceTest::backends(), DeviceTest::name);

TEST_P(RandomGemm, MatchesTheReference) {
  int compared = 0;
  for (unsigned seed = 0; compared < 24 && !HasFailure(); ++seed) {
    const Draw draw(seed);
    SCOPED_TRACE(testing::Message() << "seed " << seed << ", " << to_string(draw.tuning));
    const GuardedTensor a(device(), bf16, {draw.m, draw.k}, draw.a_strides,
                          normal(draw.m * draw.k, bf16, 1));
    const GuardedTensor w(device(), bf16, {draw.n, draw.k}, draw.w_strides,
                          normal(draw.n * draw.k, bf16, 2, 0.25));
    const Numbers c = normal(draw.m * draw.n, draw.out_dtype, 3);
    const GuardedTensor out(device(), draw.out_dtype, {draw.m, draw.n}, draw.out_strides, c);
    if (!ran(draw, a, w, out, stream())) continue;
    const auto m = static_cast<std::size_t>(draw.m);
    const auto n = static_cast<std::size_t>(draw.n);
    Numbers expected = draw.is_gated ? reference_swiglu(a.read(), w.read(), w.read(), m, n)
                                     : reference_product(a.read(), w.read(), m, n);
    for (std::size_t i = 0; draw.adds_c && i < expected.size(); ++i) expected[i] += c[i];
    EXPECT_TRUE(close(out.read(), expected, bf16, 1.05));
    ++compared;
  }
}

}  // namespace
}  // namespace lanewise::test
