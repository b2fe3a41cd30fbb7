#include "support/device_test.hpp"

#include <lanewise/lanewise.hpp>
#include <lanewise/ops/attention_scores.hpp>

namespace lanewise::test {
namespace {

class Lifetime : public DeviceTest {};
INSTANTIATE_TEST_SUITE_P(On, Lifetime, DeviceTest::backends(), DeviceTest::name);

TensorView rows_of(const TensorView& heads) { return {heads.data(), bf16, {16, heads.extent(3)}}; }

TEST_P(Lifetime, KernelsGoWithTheObjectsThatMadeThem) {
  const DeviceTensor x(device(), bf16, {1, 1, 16, 64}, Numbers(1024, 1));
  const DeviceTensor y(device(), bf16, {1, 1, 16, 64});
  const TensorView matrix = rows_of(x);
  const DeviceTensor square(device(), bf16, {16, 16});
  const auto captured = std::make_shared<int>();
  const Fused kept("kept", [](const Tensor& t) { return t + 1; });
  kept({x}, {y}, stream());
  Fused("fused", [=](const Tensor& t) { return t.map([captured](const Value& v) { return v; }); })(
      {x}, {y}, stream());
  BlockKernel("block", [captured](const GlobalTensor& t) {
    store(t.tile({1, 1}, {0, 0}), 1);
  }).launch(stream(), 1, {square});
  gemm(matrix, matrix.transposed(), square,
       GemmEpilogue("same", [captured](const Tile& t, const auto&) { return t; }), {}, stream());
  attention(
      x, x, x, y, stream(),
      {.modifiers = {ScoreModifier("same", [captured](const Tile& t, const auto&) { return t; })}});
  Fused("another", [](const Tensor& t) { return -t; })({x}, {y}, stream());
  EXPECT_EQ(captured.use_count(), 1);

  const std::int64_t requests = compile_statistics().requests;
  kept({x}, {y}, stream());
  EXPECT_EQ(compile_statistics().requests, requests);
  EXPECT_EQ(y.read(), Numbers(1024, 2));
}

/// Makes each kind of call, with a kernel that is new each time.
void use_the_library(const Device& device, std::int64_t width) {
  const DeviceTensor x(device, bf16, {1, 1, 16, width},
                       Numbers(static_cast<std::size_t>(16 * width), 1));
  const DeviceTensor y(device, bf16, {1, 1, 16, width});
  const DeviceTensor square(device, bf16, {1, 16, 16});
  softmax(x, y, device.stream());
  attention(x, x, x, y, device.stream());
  gemm(rows_of(y), rows_of(x).transposed(), square, device.stream());
  std::fprintf(stderr, "got %g\n", square.read()[0]);
  for (const Route route : {Route::llvm, Route::nvrtc}) {
    if (has_route(route))
      (void)compile(catalog::softmax(device.target(), f32, width),
                    {.route = route, .cache = false});
  }
}

TEST_P(Lifetime, AStaticsDestructorCanCallTheLibrary) {
  struct Late {
    Device device;
    ~Late() {
      try {
        use_the_library(device, 128);
      } catch (const Error& error) {
        std::fprintf(stderr, "threw: %s\n", error.what());
      }
    }
  };
  const auto program = [&] {
    static const Late late{device()};
    use_the_library(device(), 64);
    std::exit(0);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(program(), testing::ExitedWithCode(0),
              device().is_simulator() ? "got 64\ngot 128" : "got 64\n(got 128|threw)");
}

}  // namespace
}  // namespace lanewise::test
