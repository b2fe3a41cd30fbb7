#include "api/c_call.hpp"
#include "api/examples.hpp"
#include "api/function_op.hpp"
#include "api/named_modifiers.hpp"
#include "api/registry.hpp"
#include "attention/examples.hpp"
#include "reference/reference.hpp"

#include <lanewise/ops/attention.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {
namespace {

using namespace api;

/// C and Python take in one list what C++ takes in three structs.
struct FlatOptions : AttentionOptions {
  bool deterministic = true;
  std::optional<TensorView> d_lse{};
  std::optional<TensorView> d_bias{};
  std::optional<TensorView> d_sinks{};
};

void flat_backward(const TensorView& q, const TensorView& k, const TensorView& v,
                   const TensorView& out, const TensorView& lse, const TensorView& d_out,
                   const TensorView& d_q, const TensorView& d_k, const TensorView& d_v,
                   const Stream& stream, const FlatOptions& options) {
  FlatOptions forward = options;
  forward.lse = lse;
  attention_backward(q, k, v, out, d_out, {d_q, d_k, d_v, options.d_bias, options.d_sinks}, stream,
                     forward, {options.deterministic, options.d_lse});
}

void backward_inputs(OpArguments& call, DType dtype, const Sizes& sizes) {
  examples().inputs(call, dtype, sizes);
  const Dims shape = call.tensor("q").shape();
  call["out"] = call["d_out"] = call["q"];
  call["lse"] = unplaced(f32, std::span(shape).first(3));
}

std::vector<OpArguments> backward_calls(const Op& op, Target /*target*/, DType dtype,
                                        const Sizes& sizes) {
  std::vector<OpArguments> calls;
  for (const bool causal : {false, true}) {
    for (const bool deterministic : {false, true})
      calls.push_back(
          op.example(dtype, sizes).with("causal", causal).with("deterministic", deterministic));
  }
  return calls;
}

std::vector<SampleGroup> backward_samples(const Op& op, Target /*target*/, bool /*small*/) {
  SampleGroup group{std::string(op.name), {}};
  for (const std::int64_t depth : {64, 128, 256}) {
    const OpArguments call =
        op.example(bf16, {{"batch", 1}, {"heads", 1}, {"m", 140}, {"head-dim", depth}});
    for (const bool deterministic : {true, false}) {
      if (deterministic || depth <= 128)
        group.samples.push_back(
            {call.with("deterministic", deterministic),
             {},
             2 * bf16_tolerance,
             fmt::format(", D = {}{}", depth, deterministic ? "" : ", unordered")});
    }
  }
  return {group};
}

std::vector<Numbers> expected_gradients(const OpArguments& call, const ReadTensor& read) {
  const auto of = [&](std::string_view name) { return read(call.tensor(name)); };
  return reference::reference_attention_backward(of("q"), of("k"), of("v"), of("out"), of("lse"),
                                                 of("d_out"));
}

const Op& backward_definition() {
  using Options = FlatOptions;
  using C = lanewise_attention_backward_options;
  Examples own = examples();
  own.inputs = backward_inputs;
  own.to_precompile = backward_calls;
  own.samples = backward_samples;
  own.reference = expected_gradients;
  own.variants = nullptr;
  own.further_calls = nullptr;
  static const FunctionOp<flat_backward> op({
      .name = "attention_backward",
      .summary =
          "The gradients of q, k and v, from a call of `attention` with the same options.\n\n"
          "`d_bias` and `d_sinks` receive theirs. Unless `deterministic`, q's last bits can vary.",
      .parameters = with_modifier_rows<Options>(
          {input("q"),
           input("k"),
           input("v"),
           input("out"),
           input("lse"),
           input("d_out"),
           gradient("d_q"),
           gradient("d_k"),
           gradient("d_v"),
           option<&Options::causal>("causal", &C::causal),
           option<&Options::scale>("scale", &C::scale),
           option<&Options::kv_lengths>("kv_lengths", &C::kv_lengths),
           option<&Options::window_left>("window_left", &C::window_left),
           option<&Options::window_right>("window_right", &C::window_right),
           option<&Options::top_left>("top_left", &C::top_left),
           option<&Options::query_offsets>("query_offsets", &C::query_offsets),
           option<&Options::key_offsets>("key_offsets", &C::key_offsets),
           appended_option<&Options::modifiers, soft_cap>("soft_cap", &C::soft_cap),
           appended_option<&Options::modifiers, alibi>("alibi_slopes", &C::alibi_slopes),
           option<&Options::sinks>("sinks", &C::sinks),
           option<&Options::bias>("bias", &C::bias),
           option<&Options::mask>("mask", &C::mask),
           option<&Options::dropout>("dropout", &C::dropout),
           option<&Options::dropout_seed>("dropout_seed", &C::dropout_seed),
           option<&Options::portable>("portable"),
           option<&Options::deterministic>("deterministic", &C::deterministic),
           option<&Options::d_lse>("d_lse", &C::d_lse),
           optional_gradient<&Options::d_bias>("d_bias", &C::d_bias),
           optional_gradient<&Options::d_sinks>("d_sinks", &C::d_sinks)}),
      .positional = 6,
      .c_defaults = c_bytes_of<C>(LANEWISE_ATTENTION_BACKWARD_DEFAULTS),
      .examples = own,
  });
  return op;
}

const Registration backward(backward_definition);

}  // namespace
}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention

lanewise_status lanewise_attention_backward(const DLTensor* q, const DLTensor* k, const DLTensor* v,
                                            const DLTensor* out, const DLTensor* lse,
                                            const DLTensor* d_out, const DLTensor* d_q,
                                            const DLTensor* d_k, const DLTensor* d_v,
                                            const lanewise_attention_backward_options* options,
                                            const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::attention::backward,
                                    {q, k, v, out, lse, d_out, d_q, d_k, d_v}, options, context);
}
