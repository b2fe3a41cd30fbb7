// The edges of the norms, the losses and rotary embedding. The self-test checks their plain calls,
// and the Python tests each option against PyTorch.

#include "support/device_test.hpp"
#include "support/host_tensor.hpp"

#include <lanewise/ops.hpp>

namespace lanewise::test {
namespace {

class Training : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, Training, DeviceTest::every_family(), DeviceTest::name);

TEST_P(Training, NormsOfEveryWidth) {
  for (const std::int64_t width : {2, 1001, 8200, 20000, 70000}) {
    if (width > 20000 && GetParam() == Backend::sm_100a) continue;
    const std::int64_t rows = width > 20000 ? 2 : device().is_simulator() ? 5 : 150;
    const HostTensor x({rows, width}, normal(rows * width, bf16, 1)),
        g(x.shape, normal(rows * width, bf16, 2));
    const HostTensor w({width}, normal(width, bf16, 3));
    const HostTensor centred = x - x.mean(), scale = rsqrt((centred * centred).mean() + 1e-5);
    const HostTensor unit = centred * scale, gw = g * w;

    const DeviceTensor in(device(), bf16, x.shape, x.values),
        d_out(device(), bf16, x.shape, g.values);
    const DeviceTensor weight(device(), bf16, w.shape, w.values);
    const GuardedTensor out(device(), bf16, x.shape), d_x(device(), f32, x.shape);
    const GuardedTensor d_weight(device(), f32, w.shape), d_bias(device(), f32, w.shape);
    lanewise::layer_norm(in, out, stream(), {.weight = weight});
    layer_norm_backward(in, d_out, d_x, stream(),
                        {.weight = weight, .bias = weight, .d_weight = d_weight, .d_bias = d_bias});
    EXPECT_TRUE(close(out.read(), (unit * w).values, bf16)) << width;
    EXPECT_TRUE(close(d_weight.read(), (g * unit).sum(-2).values, f32, 200)) << width;
    EXPECT_TRUE(close(d_bias.read(), g.sum(-2).values, f32, 20)) << width;
    if (width == 2) continue;
    EXPECT_TRUE(
        close(d_x.read(), ((gw - gw.mean() - unit * (gw * unit).mean()) * scale).values, f32, 200))
        << width;
  }
}

TEST_P(Training, AConstantRowNormalisesToZero) {
  const DeviceTensor x(device(), f32, {2, 1001},
                       sequence(2002, [](auto i) { return i < 1001 ? 1234.567 : 0.1; }));
  lanewise::layer_norm(x, x, stream());
  EXPECT_EQ(x.read(), Numbers(2002, 0));
}

TEST_P(Training, NoRowsGiveAZeroGradient) {
  const DeviceTensor x(device(), bf16, {0, 8}), weight(device(), bf16, {4, 8}, Numbers(32, 1));
  const GuardedTensor d_scale(device(), f32, {8}), d_weight(device(), f32, {4, 8}),
      loss(device(), f32, {});
  rms_norm_backward(x, x, x, stream(),
                    {.weight = DeviceTensor(device(), bf16, {8}), .d_weight = d_scale});
  linear_cross_entropy(x, weight, DeviceTensor(device(), i32, {0}), loss, stream(),
                       {.reduction = LossReduction::sum, .d_weight = d_weight});
  EXPECT_EQ(d_scale.read(), Numbers(8, 0));
  EXPECT_EQ(d_weight.read(), Numbers(32, 0));
  EXPECT_EQ(loss.read(), Numbers{0});
}

TEST_P(Training, LabelsThatAreIgnoredOrNoClass) {
  const DeviceTensor logits(device(), f32, {3, 2}, {0, 0, 0, -HUGE_VAL, 0, 0}),
      one(device(), f32, {}, {1});
  const auto loss_and_gradient = [&](const Numbers& labels, LossReduction reduction) {
    const DeviceTensor given(device(), i64, {3}, labels);
    const GuardedTensor loss(device(), f32, reduction == LossReduction::none ? Dims{3} : Dims{});
    const GuardedTensor d_logits(device(), f32, {3, 2});
    cross_entropy(logits, given, loss, stream(), {.reduction = reduction});
    cross_entropy_backward(
        logits, given,
        TensorView(one.data(), f32, loss.shape(), loss.rank() == 1 ? Dims{0} : Dims{}), d_logits,
        stream(), {.reduction = reduction});
    Numbers both = loss.read();
    for (const double each : d_logits.read()) both.push_back(each);
    return both;
  };
  EXPECT_TRUE(close(loss_and_gradient({-100, -100, -100}, LossReduction::mean),
                    {NAN, 0, 0, 0, 0, 0, 0}, f32));
  EXPECT_TRUE(close(loss_and_gradient({0x1p32, 0, -1}, LossReduction::none),
                    {NAN, 0, NAN, 0, 0, 0, 0, 0, 0}, f32));
  EXPECT_TRUE(close(loss_and_gradient({1, -100, -100}, LossReduction::mean),
                    {std::numbers::ln2, 0.5, -0.5, 0, 0, 0, 0}, f32, 8));
}

TEST_P(Training, RescaleInPlaceOrNot) {
  const Numbers values = normal(90001, bf16, 1);
  const auto times = [&](double factor) {
    return sequence(90001, [&](auto i) { return factor * values[static_cast<std::size_t>(i)]; });
  };
  const DeviceTensor x(device(), bf16, {90001, 1}, values), factor(device(), f32, {}, {1});
  rescale(x, factor, x, stream());
  EXPECT_EQ(x.read(), values);
  const GuardedTensor out(device(), f32, {90001, 1});
  rescale(x, factor, out, stream());
  EXPECT_EQ(out.read(), values);
  factor.write({-0.25});
  rescale(x, factor, x, stream());
  EXPECT_EQ(x.read(), times(-0.25));
  EXPECT_TRUE(
      fails(ErrorKind::argument, {"'factor'", "a scalar"}, [&] { rescale(x, out, x, stream()); }));
}

TEST_P(Training, RotaryInPlace) {
  const DeviceTensor cos(device(), f32, {96}, Numbers(96, 0.6)),
      sin(device(), f32, {96}, Numbers(96, 0.8));
  for (const bool interleaved : {false, true}) {
    const DeviceTensor x(device(), f32, {3, 192}, Numbers(576, 1));
    rotary(x, cos, sin, x, stream(), {interleaved});
    const auto is_first = [&](auto i) { return interleaved ? i % 2 == 0 : i % 192 < 96; };
    EXPECT_TRUE(
        close(x.read(), sequence(576, [&](auto i) { return is_first(i) ? -0.2 : 1.4; }), f32, 4));
    rotary_backward(x, cos, sin, x, stream(), {interleaved});
    EXPECT_TRUE(close(x.read(), Numbers(576, 1), f32, 4));
  }
}

TEST_P(Training, BadArgumentsAreNamed) {
  const DeviceTensor x(device(), bf16, {4, 8}), y(device(), bf16, {4, 8}),
      line(device(), bf16, {4});
  const DeviceTensor labels(device(), i32, {4}), loss(device(), f32, {});
  const auto refused = [](const char* reason, const std::function<void()>& call) {
    return fails(ErrorKind::argument, {reason}, call);
  };
  const Stream on = stream();
  EXPECT_TRUE(refused("rms_norm: 'weight' has shape [4]",
                      [&] { lanewise::rms_norm(x, y, on, {.weight = line}); }));
  EXPECT_TRUE(refused("eps is -1", [&] { lanewise::rms_norm(x, y, on, {.eps = -1}); }));
  EXPECT_TRUE(refused("'sum' overlaps 'out'", [&] { lanewise::rms_norm(x, y, on, {.sum = y}); }));
  EXPECT_TRUE(refused("'d_bias' is given, but 'bias' is not",
                      [&] { rms_norm_backward(x, x, y, on, {.d_bias = line}); }));
  EXPECT_TRUE(refused("'labels' is bf16", [&] { cross_entropy(x, line, loss, on); }));
  EXPECT_TRUE(refused("must be a scalar", [&] { cross_entropy(x, labels, line, on); }));
  EXPECT_TRUE(refused("label_smoothing is 2",
                      [&] { cross_entropy(x, labels, loss, on, {.label_smoothing = 2}); }));
  EXPECT_TRUE(refused("'cos' has 8 angles", [&] { rotary(x, x, x, y, on); }));
  EXPECT_TRUE(
      refused("K is 8 in 'a' but 4 in 'b'", [&] { gemm_backward(x, x, x, on, {.d_a = y}); }));
}

}  // namespace
}  // namespace lanewise::test
