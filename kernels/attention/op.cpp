#include "api/c_call.hpp"
#include "api/named_modifiers.hpp"
#include "api/registry.hpp"
#include "api/typed_op.hpp"
#include "attention/call.hpp"
#include "attention/examples.hpp"

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::attention {
namespace {

const auto& definition() {
  using namespace api;
  using Options = AttentionOptions;
  using C = lanewise_attention_options;
  static const TypedOp<AttentionCall, Options, 4> op({
      .name = "attention",
      .summary = "softmax(scale * q @ k.mT) @ v, for q [B,H,Sq,D], k [B,Hkv,Sk,D] and v "
                 "[B,Hkv,Sk,Dv], in any strides.\n\nA causal mask aligns bottom-right unless "
                 "`top_left`. Lengths, offsets and pages are int32.\n`lse`, float32 [B,H,Sq], "
                 "receives each query's log-sum-exp.\n`bias` and `mask` (true where a key is seen) "
                 "broadcast to [B,H,Sq,Sk]; `sinks` is [H].\n`dropout` needs `dropout_seed`, one "
                 "int64 on the device.\nk and v may be FP8, with `k_scale` and `v_scale`: one "
                 "float32, or [Hkv].",
      .parameters = with_modifier_rows<Options>(
          {input("q", "*D"),
           input("k"),
           input("v", "*E"),
           option<&Options::causal>("causal", &C::causal),
           option<&Options::scale>("scale", &C::scale),
           option<&Options::kv_lengths>("kv_lengths", &C::kv_lengths),
           option<&Options::window_left>("window_left", &C::window_left),
           option<&Options::window_right>("window_right", &C::window_right),
           option<&Options::top_left>("top_left", &C::top_left),
           option<&Options::query_offsets>("query_offsets", &C::query_offsets),
           option<&Options::key_offsets>("key_offsets", &C::key_offsets),
           option<&Options::page_table>("page_table", &C::page_table),
           appended_option<&Options::modifiers, soft_cap>("soft_cap", &C::soft_cap),
           appended_option<&Options::modifiers, alibi>("alibi_slopes", &C::alibi_slopes),
           output("out", "*E", {.keeps_head_order = true}),
           option<&Options::tuning>("tuning"),
           option<&Options::portable>("portable"),
           optional_output<&Options::lse>("lse", &C::lse, "*", f32),
           option<&Options::sinks>("sinks", &C::sinks),
           option<&Options::bias>("bias", &C::bias),
           option<&Options::mask>("mask", &C::mask),
           option<&Options::batch_invariant>("batch_invariant", &C::batch_invariant),
           option<&Options::dropout>("dropout", &C::dropout),
           option<&Options::dropout_seed>("dropout_seed", &C::dropout_seed),
           option<&Options::k_scale>("k_scale", &C::k_scale),
           option<&Options::v_scale>("v_scale", &C::v_scale)}),
      .positional = 6,
      .c_defaults = c_bytes_of<C>(LANEWISE_ATTENTION_DEFAULTS),
      // The probabilities are rounded as well as the output, and differently for each tile size.
      .tuning_roundings = 16,
      .writes_part_with = "query_offsets",
      .examples = examples(),
  });
  return op;
}

const api::Registration registration(api::erased<definition>);

}  // namespace
}  // namespace kernels::attention

void attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& out,
               const Stream& stream, const AttentionOptions& options) {
  kernels::attention::AttentionCall(q, k, v, out, stream.device(), options).run(stream);
}

AttentionPlan plan_attention(const TensorView& q, const TensorView& k, const TensorView& v,
                             const TensorView& out, const Device& device,
                             const AttentionOptions& options) {
  return kernels::attention::AttentionCall(q, k, v, out, device, options).plan();
}

TuningResult tune_attention(const TensorView& q, const TensorView& k, const TensorView& v,
                            const TensorView& out, const Device& device,
                            const AttentionOptions& options, const AutotuneOptions& tuner) {
  return kernels::attention::definition().tune({q, k, v, out}, device, options, tuner);
}

}  // namespace lanewise::inline LANEWISE_ABI

lanewise_status lanewise_attention(const DLTensor* q, const DLTensor* k, const DLTensor* v,
                                   const DLTensor* out, const lanewise_attention_options* options,
                                   const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::attention::registration, {q, k, v, out},
                                    options, context);
}
