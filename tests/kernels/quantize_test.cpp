#include "support/device_test.hpp"
#include "support/scaled_matrix.hpp"

#include <lanewise/levels.hpp>
#include <lanewise/ops.hpp>

namespace lanewise::test {
namespace {

class Quantize : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, Quantize, DeviceTest::every_family(), DeviceTest::name);

TEST_P(Quantize, EveryScalingGoesThereAndBack) {
  struct Trip {
    Scaling scaling;
    Scaled scaled;
    DType type;
    Dims shape;
    Dims strides{};
  };
  for (const Trip& each : std::vector<Trip>{{Scaling::tensor, {0, 0}, e4m3, {2, 130, 40}},
                                            {Scaling::row, {1, 0}, i8, {37, 301}},
                                            {Scaling::row, {1, 0}, e5m2, {2, 9000}},
                                            {Scaling::row, {1, 0}, e4m3, {40, 264}, {1, 40}},
                                            {Scaling::block, {1, 128}, e4m3, {2, 19, 400}},
                                            {Scaling::block, {1, 128}, i4, {5, 130}},
                                            {Scaling::tile, {128, 128}, e4m3, {136, 200}, {1, 136}},
                                            {Scaling::mx, {1, 32, e8m0}, e5m2, {20, 72}},
                                            {Scaling::mx, {1, 32, e8m0}, e2m1, {20, 288}},
                                            {Scaling::nv, {1, 16, e4m3}, e2m1, {3, 50}}}) {
    const ScaledMatrix x(device(), bf16, each.shape, {}, 1, each.strides);
    const GuardedTensor out(device(), each.type, each.shape, each.strides);
    const GuardedTensor scales(
        device(), each.scaled.dtype,
        ScaledMatrix(device(), bf16, each.shape, each.scaled, 1).scales->shape());
    const DeviceTensor half(device(), f32, {}, {0.5});
    quantize(x.view, out, scales, stream(), {each.scaling, half});
    Numbers doubled = x.real;
    for (double& value : doubled) value *= 2;
    EXPECT_TRUE(is_quantized(out, scales, doubled, each.scaled)) << to_string(out);

    const GuardedTensor back(device(), f32, each.shape);
    dequantize(out, scales, back, stream(), {half});
    Numbers expected =
        reference::reference_dequantize(out.read(), scales.read(), {out.extent(-2), out.extent(-1)},
                                        {each.scaled.rows, each.scaled.columns});
    for (double& value : expected) value /= 2;
    EXPECT_TRUE(close(back.read(), expected, f32)) << to_string(out);
  }
}

TEST_P(Quantize, ABlockOfZerosStaysZeroBesideATinyOne) {
  Numbers values(256, 0);
  std::fill_n(values.begin() + 128, 128, 0.001);
  const DeviceTensor x(device(), f32, {1, 256}, values);
  for (const auto& [scaling, scale_type, count] :
       {std::tuple{Scaling::block, f32, 2}, {Scaling::mx, e8m0, 8}}) {
    const GuardedTensor out(device(), e4m3, {1, 256});
    const GuardedTensor scales(device(), scale_type, {1, count});
    const GuardedTensor back(device(), f32, {1, 256});
    quantize(x, out, scales, stream(), {scaling});
    dequantize(out, scales, back, stream());
    EXPECT_TRUE(std::ranges::all_of(
        scales.read(), [](double scale) { return scale > 0 && std::isfinite(scale); }));
    EXPECT_EQ(back.read()[0], 0);
    EXPECT_TRUE(close(back.read(), values, e4m3));
  }
}

TEST_P(Quantize, WhatIsNotFiniteComesBackAsNan) {
  for (const auto& [scaling, type, scale_type, count] : {std::tuple{Scaling::tensor, e4m3, f32, 1},
                                                         {Scaling::row, i8, f32, 1},
                                                         {Scaling::block, e5m2, f32, 1},
                                                         {Scaling::mx, e2m1, e8m0, 4},
                                                         {Scaling::nv, e2m1, e4m3, 8}}) {
    for (const double odd : {std::nan(""), -HUGE_VAL}) {
      Numbers values(128, 1);
      values[5] = odd;
      const GuardedTensor out(device(), type, {1, 128});
      const GuardedTensor scales(device(), scale_type, {1, count});
      const GuardedTensor back(device(), f32, {1, 128});
      quantize(DeviceTensor(device(), f32, {1, 128}, values), out, scales, stream(), {scaling});
      dequantize(out, scales, back, stream());
      EXPECT_TRUE(std::isnan(back.read()[5])) << to_string(type) << ' ' << odd;
      EXPECT_EQ(std::isnan(back.read()[127]), count == 1) << to_string(type) << ' ' << odd;
    }
  }
}

TEST_P(Quantize, ConversionSaturates) {
  const Numbers large{465, 1000, HUGE_VAL, -HUGE_VAL};
  const GuardedTensor out(device(), e4m3, {4});
  Fused("narrow", [](const Tensor& x) { return x; })({DeviceTensor(device(), f32, {4}, large)},
                                                     {out}, stream());
  EXPECT_EQ(out.read(), (Numbers{448, 448, 448, -448}));
  EXPECT_EQ(DeviceTensor(device(), e4m3, {4}, large).read(), out.read());
}

TEST(QuantizeChecks, GiveTheScalesShape) {
  const Device device = Device::simulator(Target::sm_90a);
  const DeviceTensor x(device, bf16, {4, 300});
  const DeviceTensor out(device, e4m3, {4, 300});
  const DeviceTensor scales(device, f32, {4, 2});
  EXPECT_TRUE(fails(ErrorKind::argument, {"'scales' has shape [4, 2]", "[4, 3]"},
                    [&] { quantize(x, out, scales, device.stream(), {Scaling::block}); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"'out' is bf16"},
                    [&] { quantize(x, x, scales, device.stream()); }));
  EXPECT_TRUE(fails(ErrorKind::argument, {"[4, 1] for each row"},
                    [&] { dequantize(out, scales, x, device.stream()); }));
}

}  // namespace
}  // namespace lanewise::test
