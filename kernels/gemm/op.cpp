#include "gemm/op.hpp"

#include "api/c_call.hpp"
#include "api/registry.hpp"
#include "api/typed_op.hpp"
#include "gemm/call.hpp"
#include "gemm/examples.hpp"

namespace lanewise::inline LANEWISE_ABI {

namespace kernels::gemm {

void adjust_product(const api::OpArguments& call, api::OutputForm& form) {
  const api::Op& op = call.op();
  const auto is_given = [&](std::string_view name) {
    const std::optional<std::size_t> found = op.find(name);
    return found && std::holds_alternative<TensorView>(call[*found]);
  };
  if (is_given("gather") && call.tensor("gather").rank() > 0)
    form.sources[0] = {op.find("gather").value(), 0};
  const DType type = std::get<TensorView>(call[0]).dtype();
  if (is_given("out_scales")) {
    form.dtype = call.tensor("out_scales").dtype() == e4m3 ? e2m1 : e4m3;
  } else if (bit_width(type) <= 8) {
    const bool is_exact =
        is_integer(type) && op.find("b") && std::get<double>(call.at("alpha")) == 1 &&
        std::ranges::none_of(std::array{"scale_a", "scale_b", "global_scale", "c", "bias"},
                             is_given);
    form.dtype = is_exact ? i32 : bf16;
  }
}

namespace {

const auto& definition() {
  using namespace api;
  using Options = GemmOptions;
  using C = lanewise_gemm_options;
  static const TypedOp<GemmCall, Options, 3> op({
      .name = "gemm",
      .summary =
          "alpha * a @ b + beta * c + bias, for a [M,K] and b [K,N], each perhaps with a "
          "batch axis.\n\nFor weights stored [N,K], pass `w.T`. The result has the type of "
          "`a`, or float32 if asked.\nFP8, FP4 and int8 give bfloat16 by default, or unscaled "
          "integers int32. The "
          "shapes of `scale_a` and `scale_b` choose their meaning: one number each; [M,1] and "
          "[1,N]; or [M,K/128] and "
          "[K/128,N/128], rounded up. MX formats have a float8_e8m0fnu for each 32 along K, and "
          "NVFP4 a float8_e4m3fn for each 16.\n"
          "`out_scales`, [M,N/128] in float32, has the result quantised and receives its scales.",
      .parameters =
          {input("a", "?MK"), input("b", "?KN"),
           unused_without("beta", option<&Options::c>("c", &C::c)),
           option<&Options::alpha>("alpha", &C::alpha), option<&Options::beta>("beta", &C::beta),
           option<&Options::bias>("bias", &C::bias),
           output("out", "?MN", {.adjust = adjust_product}), output_type(),
           option<&Options::tuning>("tuning"), option<&Options::portable>("portable"),
           option<&Options::batch_invariant>("batch_invariant", &C::batch_invariant),
           option<&Options::scale_a>("scale_a", &C::scale_a),
           option<&Options::scale_b>("scale_b", &C::scale_b),
           option<&Options::global_scale>("global_scale", &C::global_scale),
           optional_output<&Options::out_scales>("out_scales", &C::out_scales, "", std::nullopt),
           option<&Options::fast_accumulation>("fast_accumulation", &C::fast_accumulation),
           option<&Options::allow_tf32>("allow_tf32", &C::allow_tf32),
           option<&Options::constant_weights>("constant_weights", &C::constant_weights)},
      .positional = 6,
      .c_defaults = c_bytes_of<C>(LANEWISE_GEMM_DEFAULTS),
      .examples = examples(),
  });
  return op;
}

const auto& swiglu_definition() {
  using namespace api;
  using Options = GatedOptions;
  using C = lanewise_gemm_swiglu_options;
  static const TypedOp<GemmCall, Options, 4> op({
      .name = "gemm_swiglu",
      .summary = "activation(x @ w_gate.T) * (x @ w_up.T), for x [M,K] and weights [N,K], in one "
                 "kernel.",
      .parameters = {input("x", "?MK"), input("w_gate", "?NK"), input("w_up", "?NK"),
                     option<&Options::activation>("activation", &C::activation),
                     output("out", "?MN", {.adjust = adjust_product}), output_type(),
                     option<&Options::tuning>("tuning"), option<&Options::portable>("portable"),
                     option<&Options::batch_invariant>("batch_invariant", &C::batch_invariant),
                     option<&Options::scale_x>("scale_x", &C::scale_x),
                     option<&Options::scale_gate>("scale_gate", &C::scale_gate),
                     option<&Options::scale_up>("scale_up", &C::scale_up),
                     option<&Options::global_scale>("global_scale", &C::global_scale),
                     optional_output<&Options::out_scales>("out_scales", &C::out_scales, "",
                                                           std::nullopt),
                     option<&Options::fast_accumulation>("fast_accumulation",
                                                         &C::fast_accumulation),
                     option<&Options::allow_tf32>("allow_tf32", &C::allow_tf32),
                     option<&Options::constant_weights>("constant_weights", &C::constant_weights)},
      .positional = 3,
      .c_defaults = c_bytes_of<C>(LANEWISE_GEMM_SWIGLU_DEFAULTS),
      .examples = swiglu_examples(),
  });
  return op;
}

const api::Registration registration(api::erased<definition>);
const api::Registration swiglu_registration(api::erased<swiglu_definition>);

/// The tuner copies every tensor, and C may be any view at all if it is not read.
GemmOptions without_unread(GemmOptions options) {
  if (options.beta == 0) options.c.reset();
  return options;
}

/// The user's tensors follow those of a plain `gemm`: the epilogue's, and then `b2`.
TuningResult tune_epilogue(const std::array<TensorView, 3>& matrices, const TensorView* b2,
                           const GemmEpilogue& epilogue, const std::vector<LaunchArgument>& inputs,
                           const Device& device, const GemmOptions& given,
                           const AutotuneOptions& tuner) {
  const GemmOptions options = without_unread(given);
  std::vector<TuningTensor> tensors = definition().tuning_tensors(matrices, options);
  const std::size_t first_input = tensors.size();
  for (const LaunchArgument& input : inputs) {
    if (const auto* view = std::get_if<TensorView>(&input.content())) tensors.push_back({*view});
  }
  if (b2 != nullptr) tensors.push_back({*b2});
  const auto run = [&](const std::string& tuning, const std::vector<TensorView>& copies,
                       const Stream& stream) {
    std::vector<LaunchArgument> copied_inputs = inputs;
    std::size_t next = first_input;
    for (LaunchArgument& input : copied_inputs) {
      if (std::holds_alternative<TensorView>(input.content())) input = copies[next++];
    }
    GemmCall(copies[0], copies[1], copies[2], stream.device(),
             definition().retargeted(options, tuning, copies), &epilogue, copied_inputs,
             b2 != nullptr ? &copies.back() : nullptr)
        .run(stream);
  };
  const auto& [a, b, out] = matrices;
  return api::tune_call(GemmCall(a, b, out, device, options, &epilogue, inputs, b2), device,
                        tensors, run, tuner);
}

void run_with_outputs(const TensorView& a, const TensorView& b, const TensorView* b2,
                      std::span<const TensorView> outputs, const GemmEpilogue& epilogue,
                      std::span<const LaunchArgument> inputs, const Stream& stream,
                      const GemmOptions& options) {
  if (outputs.empty()) Checks("gemm").refuse("it needs at least one output");
  GemmCall(a, b, outputs[0], stream.device(), options, &epilogue, inputs, b2, outputs.subspan(1))
      .run(stream);
}

std::int64_t rows_of_each(const TensorView& weights) {
  if (weights.rank() < 2 || weights.extent(-2) % 2 != 0) {
    Checks("GateAndUp")
        .refuse("the weights have shape {} but must be [2N,K]", to_string(weights.shape()));
  }
  return weights.extent(-2) / 2;
}

}  // namespace
}  // namespace kernels::gemm

using kernels::gemm::GemmCall;

void gemm(const TensorView& a, const TensorView& b, const TensorView& out, const Stream& stream,
          const GemmOptions& options) {
  GemmCall(a, b, out, stream.device(), options).run(stream);
}

void gemm(const TensorView& a, const TensorView& b, const TensorView& out,
          const GemmEpilogue& epilogue, std::span<const LaunchArgument> inputs,
          const Stream& stream, const GemmOptions& options) {
  GemmCall(a, b, out, stream.device(), options, &epilogue, inputs).run(stream);
}

void dual_gemm(const TensorView& a, const TensorView& b, const TensorView& b2,
               const TensorView& out, const GemmEpilogue& epilogue,
               const std::vector<LaunchArgument>& inputs, const Stream& stream,
               const GemmOptions& options) {
  GemmCall(a, b, out, stream.device(), options, &epilogue, inputs, &b2).run(stream);
}

void gemm(const TensorView& a, const TensorView& b, const std::vector<TensorView>& outputs,
          const GemmEpilogue& epilogue, const std::vector<LaunchArgument>& inputs,
          const Stream& stream, const GemmOptions& options) {
  kernels::gemm::run_with_outputs(a, b, nullptr, outputs, epilogue, inputs, stream, options);
}

void dual_gemm(const TensorView& a, const TensorView& b, const TensorView& b2,
               const std::vector<TensorView>& outputs, const GemmEpilogue& epilogue,
               const std::vector<LaunchArgument>& inputs, const Stream& stream,
               const GemmOptions& options) {
  kernels::gemm::run_with_outputs(a, b, &b2, outputs, epilogue, inputs, stream, options);
}

void gemm_swiglu(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                 const TensorView& out, const Stream& stream, const GatedOptions& options) {
  GemmCall(x, w_gate, w_up, out, stream.device(), options).run(stream);
}

GemmPlan plan_gemm(const TensorView& a, const TensorView& b, const TensorView& out,
                   const Device& device, const GemmOptions& options) {
  return GemmCall(a, b, out, device, options).plan();
}

GemmPlan plan_gemm_swiglu(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                          const TensorView& out, const Device& device,
                          const GatedOptions& options) {
  return GemmCall(x, w_gate, w_up, out, device, options).plan();
}

GemmPlan plan_gemm(const TensorView& a, const TensorView& b, const TensorView& out,
                   const GemmEpilogue& epilogue, const std::vector<LaunchArgument>& inputs,
                   const Device& device, const GemmOptions& options) {
  return GemmCall(a, b, out, device, options, &epilogue, inputs).plan();
}

GemmPlan plan_dual_gemm(const TensorView& a, const TensorView& b, const TensorView& b2,
                        const TensorView& out, const GemmEpilogue& epilogue,
                        const std::vector<LaunchArgument>& inputs, const Device& device,
                        const GemmOptions& options) {
  return GemmCall(a, b, out, device, options, &epilogue, inputs, &b2).plan();
}

TuningResult tune_gemm(const TensorView& a, const TensorView& b, const TensorView& out,
                       const Device& device, const GemmOptions& options,
                       const AutotuneOptions& tuner) {
  return kernels::gemm::definition().tune({a, b, out}, device,
                                          kernels::gemm::without_unread(options), tuner);
}

TuningResult tune_gemm(const TensorView& a, const TensorView& b, const TensorView& out,
                       const GemmEpilogue& epilogue, const std::vector<LaunchArgument>& inputs,
                       const Device& device, const GemmOptions& options,
                       const AutotuneOptions& tuner) {
  return kernels::gemm::tune_epilogue({a, b, out}, nullptr, epilogue, inputs, device, options,
                                      tuner);
}

TuningResult tune_dual_gemm(const TensorView& a, const TensorView& b, const TensorView& b2,
                            const TensorView& out, const GemmEpilogue& epilogue,
                            const std::vector<LaunchArgument>& inputs, const Device& device,
                            const GemmOptions& options, const AutotuneOptions& tuner) {
  return kernels::gemm::tune_epilogue({a, b, out}, &b2, epilogue, inputs, device, options, tuner);
}

TuningResult tune_gemm_swiglu(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                              const TensorView& out, const Device& device,
                              const GatedOptions& options, const AutotuneOptions& tuner) {
  return kernels::gemm::swiglu_definition().tune({x, w_gate, w_up, out}, device, options, tuner);
}

GateAndUp GateAndUp::halves(const TensorView& weights) {
  const std::int64_t rows = kernels::gemm::rows_of_each(weights);
  return {.gate = weights.slice(-2, 0, rows), .up = weights.slice(-2, rows, rows)};
}

GateAndUp GateAndUp::interleaved(const TensorView& weights) {
  kernels::gemm::rows_of_each(weights);
  return {.gate = weights.every(-2, 2), .up = weights.every(-2, 2, 1)};
}

}  // namespace lanewise::inline LANEWISE_ABI

lanewise_status lanewise_gemm(const DLTensor* a, const DLTensor* b, const DLTensor* out,
                              const lanewise_gemm_options* options,
                              const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::gemm::registration, {a, b, out}, options,
                                    context);
}

lanewise_status lanewise_gemm_swiglu(const DLTensor* x, const DLTensor* w_gate,
                                     const DLTensor* w_up, const DLTensor* out,
                                     const lanewise_gemm_swiglu_options* options,
                                     const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::gemm::swiglu_registration,
                                    {x, w_gate, w_up, out}, options, context);
}
