#include "api/registry.hpp"

#include "api/placed_call.hpp"
#include "api/typed_op.hpp"
#include "support/device_test.hpp"
#include "support/row_tuning.hpp"

#include <lanewise/c_api.h>
#include <lanewise/levels.hpp>

#include <map>

#define LANEWISE_TEXT_OF(words) #words
#define LANEWISE_EXPANDED(words) LANEWISE_TEXT_OF(words)

namespace lanewise::test {
namespace {

TEST(Version, TheNamespaceFollowsIt) {
  EXPECT_TRUE(
      std::string(lanewise_version())
          .starts_with(fmt::format("{}.{}.", LANEWISE_VERSION_MAJOR, LANEWISE_VERSION_MINOR)));
  EXPECT_EQ(LANEWISE_EXPANDED(LANEWISE_ABI),
            fmt::format("v{}_{}", LANEWISE_VERSION_MAJOR, LANEWISE_VERSION_MINOR));
}

std::string text_of(const api::Given& given) {
  return std::visit(
      []<class T>(const T& value) {
        if constexpr (std::is_same_v<T, std::monostate> || std::is_same_v<T, TensorView>) {
          return std::string(std::is_same_v<T, TensorView> ? "a tensor" : "none");
        } else {
          return fmt::format("{}", value);
        }
      },
      given);
}

TEST(Registry, CsDefaultsAreThoseOfCpp) {
  for (const api::Op* op : api::library_ops()) {
    for (const api::Parameter& row : op->parameters) {
      if (row.from_c == nullptr) continue;
      const api::GivenFromC in_c = row.from_c(&op->c_defaults.at(row.c_offset));
      if (row.is_tensor()) {
        EXPECT_EQ(std::get<const DLTensor*>(in_c), nullptr) << op->name << ' ' << row.name;
      } else {
        EXPECT_EQ(text_of(std::get<api::Given>(in_c)), text_of(row.fallback))
            << op->name << ' ' << row.name;
      }
    }
  }
}

TEST(Registry, OutputsTakeTheirExtentsFromTheInputs) {
  const auto shape = [](const char* op, const char* output,
                        const std::map<std::string_view, Dims>& inputs) {
    const api::Op& found = api::library_op(op);
    api::OpArguments call(found);
    for (const auto& [name, extents] : inputs) call[name] = TensorView(nullptr, bf16, extents);
    return api::Op::shape_of(found.form_of(*found.find(output), call), call);
  };
  EXPECT_EQ(shape("gemm", "out", {{"a", {3, 4}}, {"b", {4, 5}}}), (Dims{3, 5}));
  EXPECT_EQ(shape("gemm", "out", {{"a", {1, 3, 4}}, {"b", {0, 4, 5}}}), (Dims{0, 3, 5}));
  EXPECT_EQ(shape("gemm_swiglu", "out", {{"x", {3, 4}}, {"w_gate", {1, 5, 4}}, {"w_up", {5, 4}}}),
            (Dims{1, 3, 5}));
  const std::map<std::string_view, Dims> heads{{"q", {2, 3, 4, 24}}, {"v", {2, 1, 9, 16}}};
  EXPECT_EQ(shape("attention", "out", heads), (Dims{2, 3, 4, 16}));
  EXPECT_EQ(shape("attention", "lse", heads), (Dims{2, 3, 4}));
  EXPECT_TRUE(fails(ErrorKind::argument, {"gemm: 'b' has 1 axes but must have 2 axes, [K,N]"},
                    [&] { shape("gemm", "out", {{"a", {3, 4}}, {"b", {4}}}); }));
}

// An op with two outputs, of different shapes and types.

struct CentreOptions {
  float scale = 1;
  std::optional<RowTuning> tuning{};
};

struct CentreCall {
  const TensorView& x;
  const TensorView& centred;
  const TensorView& means;
  const Device& device;
  const CentreOptions& options;

  CentreCall(const TensorView& in, const TensorView& first, const TensorView& second,
             const Device& on, const CentreOptions& given)
      : x(in), centred(first), means(second), device(on), options(given) {}

  static const Fused& fused() {
    static const Fused centre("centre", [](const Tensor& rows, const Tensor& scale) {
      return std::vector{(rows - rows.mean()) * scale, rows.mean()};
    });
    return centre;
  }
  struct Plan {
    std::size_t workspace_bytes = 0;
  };
  static Plan plan() { return {}; }
  void run(const Stream& stream) const {
    fused()({x, options.scale}, {centred, means}, stream, {options.tuning});
  }
  [[nodiscard]] Kernel kernel() const {
    return fused().kernel(device.target(), {x, options.scale}, {centred, means});
  }
  static support::ProblemName name() { return support::ProblemName("centre"); }
  static std::vector<RowTuning> candidates() { return {{1, 8, 1}, {2, 8, 1}}; }
};

TEST(Registry, AnOpMayHaveSeveralOutputs) {
  const api::TypedOp<CentreCall, CentreOptions, 3> op(
      {.name = "centre",
       .summary = "",
       .parameters = {api::input("x", "*N"), api::output("centred", "*N"),
                      api::output("means", "*", {.dtype = f32}),
                      api::option<&CentreOptions::scale>("scale"),
                      api::option<&CentreOptions::tuning>("tuning")},
       .positional = 1,
       .c_defaults = {},
       .examples = {}});
  api::OpArguments example =
      api::OpArguments(op).with("x", TensorView(nullptr, bf16, {2, 2})).with("scale", 2.0);
  op.add_output(example, 1);
  op.add_output(example, 2);
  const Device device = Device::simulator(Target::sm_90a);
  const api::PlacedCall call(example, device, [&](DType type, std::int64_t size) {
    return DeviceTensor(device, type, {size}, {1, 3, 10, 20});
  });
  const TuningResult result = op.tune(call.arguments, device, {.progress = [](auto&&...) {}});
  EXPECT_TRUE(result.trials.at(0).seconds && result.trials.at(1).seconds);

  op.run(call.arguments, device.stream());
  EXPECT_EQ(call.read(call.arguments.tensor("centred")), (Numbers{-2, 2, -10, 10}));
  EXPECT_EQ(call.arguments.tensor("means").dtype(), f32);
  EXPECT_EQ(call.read(call.arguments.tensor("means")), (Numbers{2, 15}));
  EXPECT_TRUE(fails(ErrorKind::argument, {"centre: it has no parameter 'bias'"},
                    [&] { example["bias"] = true; }));
}

}  // namespace
}  // namespace lanewise::test
