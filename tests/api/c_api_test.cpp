#include "support/device_test.hpp"
#include "support/reference.hpp"

#include <lanewise/c_api.h>
#include <lanewise/dlpack.hpp>
#include <lanewise/ops.hpp>

#include <cmath>
#include <thread>

namespace lanewise::test {
namespace {

class Described {
 public:
  Described(const TensorView& view, DLDeviceType device)
      : shape_(view.shape().begin(), view.shape().end()),
        strides_(view.strides().begin(), view.strides().end()) {
    const auto code = view.dtype() == bf16 ? kDLBfloat : is_float(view.dtype()) ? kDLFloat : kDLInt;
    tensor = {
        view.data(),
        {device, 0},
        view.rank(),
        {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(bit_width(view.dtype())), 1},
        shape_.data(),
        strides_.data(),
        0};
  }
  Described(const Described&) = delete;
  Described& operator=(const Described&) = delete;
  ~Described() = default;
  operator const DLTensor*() const { return &tensor; }

  DLTensor tensor;

 private:
  std::vector<std::int64_t> shape_;
  std::vector<std::int64_t> strides_;
};

class CApi : public DeviceTest {
 protected:
  [[nodiscard]] Described dl(const TensorView& view) const {
    return {view, device().is_simulator() ? kDLCPU : kDLCUDA};
  }
  [[nodiscard]] lanewise_context context() const {
    lanewise_context made = LANEWISE_CONTEXT_DEFAULTS;
    if (device().is_simulator()) made.simulate = "sm_90a";
    return made;
  }
};
INSTANTIATE_TEST_SUITE_P(On, CApi, testing::Values(Backend::simulator, Backend::llvm),
                         DeviceTest::name);

testing::AssertionResult refused(lanewise_status status,
                                 std::initializer_list<std::string> pieces) {
  if (status != LANEWISE_ERROR_ARGUMENT)
    return testing::AssertionFailure() << "status " << status << ": " << lanewise_last_error();
  return contains(lanewise_last_error(), pieces);
}

TEST_P(CApi, TheFourOpsGiveTheReferenceAnswers) {
  const lanewise_context on = context();
  const Numbers a = normal(40 * 64, bf16, 1, 0.5), b = normal(40 * 64, bf16, 2, 0.5),
                c = normal(40 * 64, bf16, 3);
  const DeviceTensor x(device(), bf16, {40, 64}, a), y(device(), bf16, {40, 64}, b),
      z(device(), bf16, {40, 64}, c);
  const GuardedTensor wide(device(), bf16, {40, 64}), square(device(), bf16, {40, 40});

  ASSERT_EQ(lanewise_softmax(dl(x), dl(wide), nullptr, &on), LANEWISE_OK) << lanewise_last_error();
  EXPECT_TRUE(close(wide.read(), reference_softmax(a, 64), bf16));

  lanewise_gemm_options doubled = LANEWISE_GEMM_DEFAULTS;
  doubled.alpha = 2;
  Numbers product = reference_product(a, b, 40, 40);
  for (double& value : product) value *= 2;
  ASSERT_EQ(lanewise_gemm(dl(x), dl(y.transposed()), dl(square), &doubled, &on), LANEWISE_OK);
  EXPECT_TRUE(close(square.read(), product, bf16));

  ASSERT_EQ(lanewise_gemm_swiglu(dl(x), dl(y), dl(z), dl(square), nullptr, &on), LANEWISE_OK);
  EXPECT_TRUE(close(square.read(), reference_swiglu(a, b, c, 40, 40), bf16));

  lanewise_attention_options causal = LANEWISE_ATTENTION_DEFAULTS;
  causal.causal = 1;
  const auto head = [&](const TensorView& m) {
    return dl({m.data(), bf16, {1, 1, 40, 64}, {0, 0, m.stride(0), 1}});
  };
  ASSERT_EQ(lanewise_attention(head(x), head(y), head(z), head(wide), &causal, &on), LANEWISE_OK);
  EXPECT_TRUE(
      close(wide.read(), reference_attention(a, b, c, {1, 1, 40, 40, 64}, true, 0.125), bf16, 2));
}

TEST_P(CApi, BadArgumentsAreNamedInBothLanguagesAndTheNextCallWorks) {
  // A pitch of 120 bytes needs a copy, and so workspace.
  const DeviceTensor a(device(), f16, {64, 60}, Numbers(3840, 1)),
      b(device(), f16, {60, 64}, Numbers(3840, 1));
  const DeviceTensor out(device(), f16, {64, 64}), integers(device(), i32, {64, 60}),
      little(device(), u8, {256});
  const std::vector<std::uint16_t> on_host(3840);
  const TensorView stranger(on_host.data(), f16, {64, 60});
  const auto check = [&](const TensorView& first, const std::string& reason, bool starves = false) {
    lanewise_context on = context();
    GemmOptions options;
    if (starves) options.workspace = {on.workspace = little.data(), on.workspace_bytes = 256};
    out.write(Numbers(4096, 7));
    EXPECT_TRUE(
        fails(ErrorKind::argument, {reason}, [&] { gemm(first, b, out, stream(), options); }));
    Described described = dl(first);
    const bool is_elsewhere = first.data() == stranger.data();
    if (is_elsewhere)
      described.tensor.device.device_type = device().is_simulator() ? kDLCUDA : kDLCPU;
    EXPECT_TRUE(refused(lanewise_gemm(described, dl(b), dl(out), nullptr, &on),
                        {is_elsewhere ? "the CPU" : reason}));
    EXPECT_EQ(out.read(), Numbers(4096, 7));

    on = context();
    EXPECT_EQ(lanewise_gemm(dl(a), dl(b), dl(out), nullptr, &on), LANEWISE_OK);
    EXPECT_STREQ(lanewise_last_error(), "");
    EXPECT_EQ(out.read(), Numbers(4096, 60));
  };
  check(integers, "i32");
  check({a.data(), f16, {3840}}, "must have 2 axes");
  check(stranger, "is not in the memory of");
  check({out.data(), f16, {64, 60}}, "overlap");
  check(a, "workspace", true);

  std::size_t needed = 0;
  lanewise_context asking = context();
  asking.workspace_needed = &needed;
  EXPECT_EQ(lanewise_gemm(dl(a), dl(b), dl(out), nullptr, &asking), LANEWISE_OK);
  EXPECT_EQ(needed, plan_gemm(a, b, out, device()).workspace_bytes);
}

TEST_P(CApi, AStructFromAnOlderHeaderKeepsTheLaterDefaults) {
  const DeviceTensor x(device(), f32, {2}, {0, std::log(3.0) / 2}), y(device(), f32, {2});
  lanewise_context on = context();
  on.size = offsetof(lanewise_context, tuning);
  on.tuning = "beyond the size";
  lanewise_softmax_options options{
      .size = offsetof(lanewise_softmax_options, log), .scale = 2, .log = 1};
  ASSERT_EQ(lanewise_softmax(dl(x), dl(y), &options, &on), LANEWISE_OK) << lanewise_last_error();
  EXPECT_TRUE(close(y.read(), {0.25, 0.75}, f32, 8));
  options.size = sizeof options + 8;
  EXPECT_TRUE(
      refused(lanewise_softmax(dl(x), dl(y), &options, &on), {"no newer than the library"}));
}

TEST_P(CApi, WhatOnlyCCanGetWrongIsRefused) {
  const DeviceTensor x(device(), f32, {2, 2}, {0, 0, 1, 1});
  lanewise_context on = context();
  const auto with = [&](const std::function<void(DLTensor&)>& change) {
    Described described = dl(x);
    change(described.tensor);
    return lanewise_softmax(described, dl(x), nullptr, &on);
  };
  EXPECT_TRUE(refused(lanewise_softmax(nullptr, dl(x), nullptr, &on), {"softmax: 'x' is null"}));
  EXPECT_TRUE(refused(with([](DLTensor& t) { t.dtype.bits = 64; }), {"'x'", "float64"}));
  EXPECT_TRUE(refused(with([](DLTensor& t) { t.ndim = -1; }), {"'x'", "-1 axes"}));
  EXPECT_TRUE(refused(with([](DLTensor& t) { t.shape = nullptr; }), {"'x'", "shape is null"}));
  EXPECT_TRUE(refused(with([](DLTensor& t) { t.shape[0] = -2; }), {"'x'"}));
  const lanewise_softmax_options zeroed{};
  EXPECT_TRUE(refused(lanewise_softmax(dl(x), dl(x), &zeroed, &on), {"DEFAULTS"}));
  std::jthread([] { EXPECT_STREQ(lanewise_last_error(), ""); }).join();
  on.tuning = "threads=32 value=8";
  EXPECT_TRUE(refused(with([](DLTensor&) {}), {"the tuning", "' value=8'"}));
  on.tuning = "threads=32 values=8 cluster=1";
  EXPECT_EQ(with([](DLTensor& t) {
              t.strides = nullptr;
              t.byte_offset = 16;
              t.data = std::bit_cast<void*>(std::bit_cast<std::uintptr_t>(t.data) - 16);
            }),
            LANEWISE_OK);
  EXPECT_EQ(x.read(), Numbers(4, 0.5));
}

}  // namespace
}  // namespace lanewise::test
