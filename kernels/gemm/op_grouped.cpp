#include "api/c_call.hpp"
#include "api/function_op.hpp"
#include "api/registry.hpp"
#include "gemm/call.hpp"
#include "gemm/examples.hpp"
#include "gemm/op.hpp"

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::gemm {
namespace {

using namespace api;

const Op& grouped_definition() {
  using Options = GroupedOptions;
  using C = lanewise_grouped_gemm_options;
  static const TypedOp<GroupedCall, Options, 4> op({
      .name = "grouped_gemm",
      .summary = "Each group of the rows of a [rows,K] times its matrix of b [G,K,N].\n\n`offsets` "
                 "is int32 [G+1] on the device: "
                 "group g has the rows from entry g up to the next. Other rows of the result are "
                 "not written. With `gather`, "
                 "int32 [rows], row i is `a[gather[i]]`. Types and scales are as for `gemm`, and "
                 "`bias` may be [G,N].",
      .parameters =
          {input("a", "MK"), input("b", "GKN"), input("offsets"),
           output("out", "MN", {.adjust = adjust_product}), output_type(),
           option<&Options::gather>("gather", &C::gather),
           option<&Options::alpha>("alpha", &C::alpha), option<&Options::bias>("bias", &C::bias),
           option<&Options::scale_a>("scale_a", &C::scale_a),
           option<&Options::scale_b>("scale_b", &C::scale_b),
           option<&Options::global_scale>("global_scale", &C::global_scale),
           optional_output<&Options::out_scales>("out_scales", &C::out_scales, "", std::nullopt),
           option<&Options::fast_accumulation>("fast_accumulation", &C::fast_accumulation),
           option<&Options::allow_tf32>("allow_tf32", &C::allow_tf32),
           option<&Options::tuning>("tuning"), option<&Options::portable>("portable"),
           option<&Options::batch_invariant>("batch_invariant", &C::batch_invariant)},
      .positional = 3,
      .c_defaults = c_bytes_of<C>(LANEWISE_GROUPED_GEMM_DEFAULTS),
      .writes_part_with = "offsets",
      .examples = grouped_examples(),
  });
  return op;
}

const Op& grouped_swiglu_definition() {
  using Options = GroupedGatedOptions;
  using C = lanewise_grouped_gemm_swiglu_options;
  static const TypedOp<GroupedCall, Options, 5> op({
      .name = "grouped_gemm_swiglu",
      .summary = "gemm_swiglu with weights [G,N,K], for groups of rows as in grouped_gemm.",
      .parameters = {input("x", "MK"), input("w_gate", "GNK"), input("w_up", "GNK"),
                     input("offsets"), output("out", "MN", {.adjust = adjust_product}),
                     output_type(), option<&Options::gather>("gather", &C::gather),
                     option<&Options::activation>("activation", &C::activation),
                     option<&Options::scale_x>("scale_x", &C::scale_x),
                     option<&Options::scale_gate>("scale_gate", &C::scale_gate),
                     option<&Options::scale_up>("scale_up", &C::scale_up),
                     option<&Options::global_scale>("global_scale", &C::global_scale),
                     optional_output<&Options::out_scales>("out_scales", &C::out_scales, "",
                                                           std::nullopt),
                     option<&Options::fast_accumulation>("fast_accumulation",
                                                         &C::fast_accumulation),
                     option<&Options::allow_tf32>("allow_tf32", &C::allow_tf32),
                     option<&Options::tuning>("tuning"), option<&Options::portable>("portable"),
                     option<&Options::batch_invariant>("batch_invariant", &C::batch_invariant)},
      .positional = 4,
      .c_defaults = c_bytes_of<C>(LANEWISE_GROUPED_GEMM_SWIGLU_DEFAULTS),
      .writes_part_with = "offsets",
      .examples = grouped_examples(),
  });
  return op;
}

const Op& grouped_backward_definition() {
  using Options = GroupedBackwardOptions;
  using C = lanewise_grouped_gemm_backward_options;
  static const FunctionOp<grouped_gemm_backward> op({
      .name = "grouped_gemm_backward",
      .summary = "Writes each of grouped_gemm's gradients that it is given a tensor for.",
      .parameters = {input("a"), input("b"), input("offsets"), input("d_out"),
                     option<&Options::gather>("gather", &C::gather),
                     option<&Options::alpha>("alpha", &C::alpha),
                     optional_gradient<&Options::d_a>("d_a", &C::d_a),
                     optional_gradient<&Options::d_b>("d_b", &C::d_b)},
      .positional = 4,
      .c_defaults = c_bytes_of<C>(LANEWISE_GROUPED_GEMM_BACKWARD_DEFAULTS),
      .examples = grouped_backward_examples(),
  });
  return op;
}

const Op& grouped_swiglu_backward_definition() {
  using Options = GroupedGatedBackwardOptions;
  using C = lanewise_grouped_gemm_swiglu_backward_options;
  static const FunctionOp<grouped_gemm_swiglu_backward> op({
      .name = "grouped_gemm_swiglu_backward",
      .summary = "Writes each of grouped_gemm_swiglu's gradients that it is given a tensor for.",
      .parameters = {input("x"), input("w_gate"), input("w_up"), input("offsets"), input("d_out"),
                     option<&Options::gather>("gather", &C::gather),
                     option<&Options::activation>("activation", &C::activation),
                     optional_gradient<&Options::d_x>("d_x", &C::d_x),
                     optional_gradient<&Options::d_w_gate>("d_w_gate", &C::d_w_gate),
                     optional_gradient<&Options::d_w_up>("d_w_up", &C::d_w_up)},
      .positional = 5,
      .c_defaults = c_bytes_of<C>(LANEWISE_GROUPED_GEMM_SWIGLU_BACKWARD_DEFAULTS),
      .examples = grouped_backward_examples(),
  });
  return op;
}

const Registration grouped_op(grouped_definition);
const Registration grouped_swiglu(grouped_swiglu_definition);
const Registration grouped_backward(grouped_backward_definition);
const Registration grouped_swiglu_backward(grouped_swiglu_backward_definition);

}  // namespace
}  // namespace kernels::gemm

using kernels::gemm::GroupedCall;

void grouped_gemm(const TensorView& a, const TensorView& b, const TensorView& offsets,
                  const TensorView& out, const Stream& stream, const GroupedOptions& options) {
  GroupedCall(a, b, offsets, out, stream.device(), options).run(stream);
}

void grouped_gemm(const TensorView& a, const TensorView& b, const TensorView& offsets,
                  const TensorView& out, const GemmEpilogue& epilogue,
                  const std::vector<LaunchArgument>& inputs, const Stream& stream,
                  const GroupedOptions& options) {
  GroupedCall(a, b, offsets, out, stream.device(), options, &epilogue, inputs).run(stream);
}

GemmPlan plan_grouped_gemm(const TensorView& a, const TensorView& b, const TensorView& offsets,
                           const TensorView& out, const Device& device,
                           const GroupedOptions& options) {
  return GroupedCall(a, b, offsets, out, device, options).plan();
}

void grouped_gemm_swiglu(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                         const TensorView& offsets, const TensorView& out, const Stream& stream,
                         const GroupedGatedOptions& options) {
  GroupedCall(x, w_gate, w_up, offsets, out, stream.device(), options).run(stream);
}

GemmPlan plan_grouped_gemm_swiglu(const TensorView& x, const TensorView& w_gate,
                                  const TensorView& w_up, const TensorView& offsets,
                                  const TensorView& out, const Device& device,
                                  const GroupedGatedOptions& options) {
  return GroupedCall(x, w_gate, w_up, offsets, out, device, options).plan();
}

}  // namespace lanewise::inline LANEWISE_ABI

lanewise_status lanewise_grouped_gemm(const DLTensor* a, const DLTensor* b, const DLTensor* offsets,
                                      const DLTensor* out,
                                      const lanewise_grouped_gemm_options* options,
                                      const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::gemm::grouped_op, {a, b, offsets, out},
                                    options, context);
}

lanewise_status lanewise_grouped_gemm_swiglu(const DLTensor* x, const DLTensor* w_gate,
                                             const DLTensor* w_up, const DLTensor* offsets,
                                             const DLTensor* out,
                                             const lanewise_grouped_gemm_swiglu_options* options,
                                             const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::gemm::grouped_swiglu,
                                    {x, w_gate, w_up, offsets, out}, options, context);
}

lanewise_status lanewise_grouped_gemm_backward(
    const DLTensor* a, const DLTensor* b, const DLTensor* offsets, const DLTensor* d_out,
    const lanewise_grouped_gemm_backward_options* options, const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::gemm::grouped_backward,
                                    {a, b, offsets, d_out}, options, context);
}

lanewise_status lanewise_grouped_gemm_swiglu_backward(
    const DLTensor* x, const DLTensor* w_gate, const DLTensor* w_up, const DLTensor* offsets,
    const DLTensor* d_out, const lanewise_grouped_gemm_swiglu_backward_options* options,
    const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::gemm::grouped_swiglu_backward,
                                    {x, w_gate, w_up, offsets, d_out}, options, context);
}
