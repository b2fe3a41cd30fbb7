#include "support/device_test.hpp"
#include "support/reference.hpp"
#include "support/scaled_matrix.hpp"

#include <lanewise/ops.hpp>

#include <array>

namespace lanewise::test {
namespace {

struct FourBitKind {
  DType weights;
  std::int64_t group_size;
  bool has_zeros;
  DType activations = bf16;
};

/// Weights [N,K], packed, and what they stand for.
struct PackedWeights {
  PackedWeights(const Device& device, const FourBitKind& kind, std::int64_t n, std::int64_t k) {
    const bool is_mxfp4 = kind.weights == e2m1;
    const double least = is_signed_integer(kind.weights) ? -8 : 0;
    const auto codes = [&](std::int64_t count) {
      return sequence(count, [&](std::int64_t i) {
        return least + static_cast<double>((i * i / 3 + i / 5) % 16);
      });
    };
    real = is_mxfp4 ? sequence(n * k,
                               [](std::int64_t i) {
                                 return detail::ir::as_float(
                                     e2m1, static_cast<unsigned>((i * i / 3 + i / 5) % 16));
                               })
                    : codes(n * k);
    const Dims groups{n, ceil_div(k, kind.group_size)};
    const Numbers factors = sequence(n * groups[1], [&](std::int64_t i) {
      return is_mxfp4 ? std::ldexp(1, static_cast<int>(i % 7) - 6)
                      : static_cast<double>(1 + i % 7) / 32;
    });
    const Numbers zeros =
        kind.has_zeros ? codes(n * groups[1]) : Numbers(factors.size(), is_mxfp4 ? 0 : least + 8);
    const DeviceTensor weights(device, kind.weights, {n, k}, real);
    const DeviceTensor scales(device, is_mxfp4 ? e8m0 : f16, groups, factors);
    const DeviceTensor zero_points(device, least < 0 ? i32 : u8, groups, zeros);
    PackOptions options{.group_size = kind.group_size};
    if (kind.has_zeros) options.zeros = zero_points;
    const TensorView like = packed_like(weights, scales, options);
    pack_4bit(weights, scales, packed.emplace(device, like.dtype(), like.shape()), device.stream(),
              options);
    device.synchronize();
    for (std::int64_t i = 0; i < n * k; ++i) {
      const auto group = static_cast<std::size_t>(i / k * groups[1] + i % k / kind.group_size);
      real[static_cast<std::size_t>(i)] =
          (real[static_cast<std::size_t>(i)] - zeros[group]) * factors[group];
    }
  }

  Numbers real;
  std::optional<GuardedTensor> packed;
};

class Gemm4Bit : public DeviceTest {
 protected:
  [[nodiscard]] testing::AssertionResult multiplies(const FourBitKind& kind, std::int64_t m,
                                                    std::int64_t n, std::int64_t k,
                                                    std::optional<GemmTuning> tuning = {}) const {
    const PackedWeights w(device(), kind, n, k);
    const ScaledMatrix x(device(), kind.activations, {m, k}, {}, 2);
    const GuardedTensor out(device(), kind.activations, {m, n});
    const GemmOptions options{.alpha = 2, .tuning = tuning};
    gemm_4bit(x.view, *w.packed, out, stream(), options);
    Numbers expected =
        reference_product(x.real, w.real, static_cast<std::size_t>(m), static_cast<std::size_t>(n));
    for (double& each : expected) each *= 2;
    return close(out.read(), expected, kind.activations, 1.01)
           << " for " << to_string(kind.weights) << " in groups of " << kind.group_size << ", " << m
           << 'x' << n << 'x' << k << ", "
           << to_string(plan_gemm_4bit(x.view, *w.packed, out, device(), options).tuning);
  }
};
INSTANTIATE_TEST_SUITE_P(On, Gemm4Bit, DeviceTest::every_family(), DeviceTest::name);

TEST_P(Gemm4Bit, EveryFormatWithFewRowsAndMany) {
  for (const FourBitKind& kind : std::to_array<FourBitKind>({{u8, 128, true},
                                                             {u4, 32, true, f16},
                                                             {i4, 64, false},
                                                             {i32, 256, true, f16},
                                                             {e2m1, 32, false},
                                                             {e2m1, 32, false, f16}})) {
    EXPECT_TRUE(multiplies(kind, 3, 80, 650));
    EXPECT_TRUE(multiplies(kind, device().is_simulator() ? 70 : 1100,
                           device().is_simulator() ? 144 : 2064, 256));
  }
}

TEST_P(Gemm4Bit, EachKindOfTuningsWithRaggedEdges) {
  using enum GemmSchedule;
  std::vector<GemmTuning> tunings{{64, 128, portable, 1}, {16, 64, portable, 1}};
  if (family() == Target::sm_90a) {
    tunings = {{128, 256, cooperative, 2, 1, true},
               {256, 128, cooperative, 2, 0, true},
               {32, 64, ping_pong, 1, 0, true},
               {8, 128, split_k, 2, 0, true},
               {64, 64, split_k, 1, 0, true, 2}};
  }
  for (const GemmTuning& tuning : tunings)
    EXPECT_TRUE(multiplies({u8, 128, true}, 35, 272, 1700, tuning));
}

TEST_P(Gemm4Bit, BatchesTakeAnEpilogueAndAnEmptySumIsZero) {
  const GemmEpilogue rectified(
      "rectified", [](const Tile& product, const EpilogueInputs&) { return max(product, 0); });
  for (const std::int64_t k : {0, 128}) {
    const PackedWeights w(device(), {u8, 128, false}, 32, k);
    const ScaledMatrix x(device(), bf16, {2, 5, k}, {}, 2);
    const GuardedTensor out(device(), f32, {2, 5, 32});
    gemm_4bit(x.view, *w.packed, out, rectified, {}, stream());
    Numbers expected = k == 0 ? Numbers(320, 0) : reference_product(x.real, w.real, 10, 32);
    for (double& each : expected) each = std::max(each, 0.0);
    EXPECT_TRUE(close(out.read(), expected, f32, 64));
  }
}

// Users keep packed weights, so these sums must never change.
TEST(PackedLayout, VersionOneStaysAsItWasReleased) {
  const Device device = Device::simulator(Target::sm_80);
  const auto checksum = [&](const FourBitKind& kind) {
    std::uint64_t sum = 0;
    for (const double word : PackedWeights(device, kind, 32, 200).packed->read())
      sum = sum * 1000003 + static_cast<std::uint64_t>(static_cast<std::int64_t>(word));
    return sum;
  };
  EXPECT_EQ(checksum({u8, 128, true}), 4175040156864184831U);
  EXPECT_EQ(checksum({i4, 32, false}), 1452378702737881357U);
  EXPECT_EQ(checksum({e2m1, 32, false}), 5278270603137774459U);
}

TEST(PackedLayout, WhatDoesNotFitIsRefused) {
  const Device device = Device::simulator(Target::sm_90a);
  const DeviceTensor weights(device, u8, {16, 128});
  const DeviceTensor scales(device, f32, {16, 1});
  const DeviceTensor packed(device, i32, {16, 1, 17});
  const auto packing = [&](const TensorView& given, const PackOptions& options) {
    return [=, &device] { pack_4bit(given, scales, packed, device.stream(), options); };
  };
  EXPECT_TRUE(fails(ErrorKind::argument, {"no version 2"}, packing(weights, {.version = 2})));
  EXPECT_TRUE(fails(ErrorKind::argument, {"32, 64 or a multiple of 128"},
                    packing(weights, {.group_size = 48})));
  EXPECT_TRUE(
      fails(ErrorKind::argument, {"[N,K/64] = [16, 2]"}, packing(weights, {.group_size = 64})));
  EXPECT_TRUE(fails(ErrorKind::argument, {"multiple of 16"}, packing(weights.slice(0, 0, 8), {})));
  const auto product = [&](std::int64_t k, const TensorView& given) {
    return [=, &device] {
      gemm_4bit(DeviceTensor(device, bf16, {1, k}), given, DeviceTensor(device, bf16, {1, 16}),
                device.stream());
    };
  };
  EXPECT_TRUE(fails(ErrorKind::argument, {"256 columns"}, product(256, packed)));
  EXPECT_TRUE(fails(ErrorKind::argument, {"not what pack_4bit writes"},
                    product(128, packed.slice(2, 0, 16))));
}

}  // namespace
}  // namespace lanewise::test
