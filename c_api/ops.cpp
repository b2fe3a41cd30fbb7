#include "attention/tuning.hpp"
#include "call.hpp"
#include "gemm/tuning.hpp"
#include "softmax/tuning.hpp"

using namespace lanewise;
using c_api::Call;

namespace {

GateActivation activation_named(const Call& call, const char* given) {
  const std::string_view name = given != nullptr ? given : "silu";
  if (name == "silu") return GateActivation::silu;
  if (name == "gelu") return GateActivation::gelu;
  if (name == "gelu_tanh") return GateActivation::gelu_tanh;
  call.checks().refuse("the activation is silu, gelu or gelu_tanh, not '{}'", name);
}

template <class T>
std::optional<T> pointed_to(const T* number) {
  return number != nullptr ? std::optional(*number) : std::nullopt;
}

}  // namespace

lanewise_status lanewise_softmax(const DLTensor* x, const DLTensor* y,
                                 const lanewise_softmax_options* options,
                                 const lanewise_context* context) {
  return c_api::guarded([&] {
    Call call("softmax", context);
    const auto given = call.read("options", options, LANEWISE_SOFTMAX_DEFAULTS);
    const std::array t{call.tensor("x", x), call.tensor("y", y)};
    SoftmaxOptions own{.scale = given.scale, .log = given.log != 0};
    call.finish(
        own, kernels::read_softmax_tuning,
        [&](const Device& device) { return plan_softmax(t[0], t[1], device, own); },
        [&](const Stream& stream) { softmax(t[0], t[1], stream, own); });
  });
}

lanewise_status lanewise_gemm(const DLTensor* a, const DLTensor* b, const DLTensor* out,
                              const lanewise_gemm_options* options,
                              const lanewise_context* context) {
  return c_api::guarded([&] {
    Call call("gemm", context);
    const auto given = call.read("options", options, LANEWISE_GEMM_DEFAULTS);
    const std::array t{call.tensor("a", a), call.tensor("b", b), call.tensor("out", out)};
    GemmOptions own{.alpha = given.alpha,
                    .beta = given.beta,
                    .c = call.optional_tensor("c", given.c),
                    .bias = call.optional_tensor("bias", given.bias)};
    call.finish(
        own, kernels::read_gemm_tuning,
        [&](const Device& device) { return plan_gemm(t[0], t[1], t[2], device, own); },
        [&](const Stream& stream) { gemm(t[0], t[1], t[2], stream, own); });
  });
}

lanewise_status lanewise_gemm_swiglu(const DLTensor* x, const DLTensor* w_gate,
                                     const DLTensor* w_up, const DLTensor* out,
                                     const lanewise_gemm_swiglu_options* options,
                                     const lanewise_context* context) {
  return c_api::guarded([&] {
    Call call("gemm_swiglu", context);
    const auto given = call.read("options", options, LANEWISE_GEMM_SWIGLU_DEFAULTS);
    const std::array t{call.tensor("x", x), call.tensor("w_gate", w_gate),
                       call.tensor("w_up", w_up), call.tensor("out", out)};
    GatedOptions own{.activation = activation_named(call, given.activation)};
    call.finish(
        own, kernels::read_gemm_tuning,
        [&](const Device& device) { return plan_gemm_swiglu(t[0], t[1], t[2], t[3], device, own); },
        [&](const Stream& stream) { gemm_swiglu(t[0], t[1], t[2], t[3], stream, own); });
  });
}

lanewise_status lanewise_attention(const DLTensor* q, const DLTensor* k, const DLTensor* v,
                                   const DLTensor* out, const lanewise_attention_options* options,
                                   const lanewise_context* context) {
  return c_api::guarded([&] {
    Call call("attention", context);
    const auto given = call.read("options", options, LANEWISE_ATTENTION_DEFAULTS);
    const std::array t{call.tensor("q", q), call.tensor("k", k), call.tensor("v", v),
                       call.tensor("out", out)};
    AttentionOptions own{
        .causal = given.causal != 0,
        .scale = pointed_to(given.scale),
        .window_left = pointed_to(given.window_left),
        .window_right = pointed_to(given.window_right),
        .top_left = given.top_left != 0,
        .lse = call.optional_tensor("lse", given.lse),
        .query_offsets = call.optional_tensor("query_offsets", given.query_offsets),
        .key_offsets = call.optional_tensor("key_offsets", given.key_offsets),
        .kv_lengths = call.optional_tensor("kv_lengths", given.kv_lengths),
        .page_table = call.optional_tensor("page_table", given.page_table)};
    if (given.soft_cap != nullptr) own.modifiers.push_back(soft_cap(*given.soft_cap));
    if (given.alibi_slopes != nullptr)
      own.modifiers.push_back(alibi(call.tensor("alibi_slopes", given.alibi_slopes)));
    call.finish(
        own, kernels::read_attention_tuning,
        [&](const Device& device) { return plan_attention(t[0], t[1], t[2], t[3], device, own); },
        [&](const Stream& stream) { attention(t[0], t[1], t[2], t[3], stream, own); });
  });
}
