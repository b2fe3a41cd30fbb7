#include "api/c_call.hpp"
#include "api/examples.hpp"
#include "api/function_op.hpp"
#include "api/registry.hpp"
#include "reference/rows.hpp"

#include <lanewise/ops/norm.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::norm {
namespace {

using namespace api;

void inputs(OpArguments& call, DType dtype, const Sizes& sizes) {
  call["x"] = unplaced(dtype, {sizes.at("m"), sizes.at("width")});
  call["weight"] = unplaced(dtype, {sizes.at("width")});
  if (call.op().name.starts_with("layer")) call["bias"] = call["weight"];
  if (call.op().find("d_out")) call["d_out"] = call["x"];
}

std::vector<Numbers> expected(const OpArguments& call, const ReadTensor& read) {
  const bool centres = call.op().name.starts_with("layer");
  return {reference::reference_norm(read(call.tensor("x")), read(call.tensor("weight")),
                                    centres ? read(call.tensor("bias")) : Numbers(), centres)};
}

Examples examples(decltype(Examples::reference) reference) {
  return {.types = {bf16, f16, f32},
          .sizes = {{"m", 4096, "rows"}, {"width", 4096, "length of a row", true}},
          .inputs = inputs,
          .to_precompile = plain_call,
          .samples = plain_samples,
          .reference = reference};
}

/// What both passes take.
template <class Options, class C>
std::vector<Parameter> with_shared_options(std::vector<Parameter> first,
                                           const std::vector<Parameter>& last) {
  first.insert(first.end(), {option<&Options::weight>("weight", &C::weight),
                             option<&Options::bias>("bias", &C::bias),
                             option<&Options::residual>("residual", &C::residual),
                             option<&Options::eps>("eps", &C::eps)});
  first.insert(first.end(), last.begin(), last.end());
  return first;
}

template <bool Centres>
const Op& definition() {
  using C = lanewise_rms_norm_options;
  static const FunctionOp<Centres ? &layer_norm : &rms_norm> op({
      .name = Centres ? "layer_norm" : "rms_norm",
      .summary = "Normalises x + residual along the last axis, times `weight`, plus `bias`.\n\n"
                 "`sum` receives x + residual. `eps` is 1e-5 unless given.",
      .parameters = with_shared_options<NormOptions, C>(
          {input("x", "*")},
          {output("out", "*"), optional_output<&NormOptions::sum>("sum", &C::sum, "*", {})}),
      .positional = 3,
      .c_defaults = c_bytes_of<C>(LANEWISE_RMS_NORM_DEFAULTS),
      .examples = examples(expected),
  });
  return op;
}

template <bool Centres>
const Op& backward_definition() {
  using Options = NormBackwardOptions;
  using C = lanewise_rms_norm_backward_options;
  static const FunctionOp<Centres ? &layer_norm_backward : &rms_norm_backward> op({
      .name = Centres ? "layer_norm_backward" : "rms_norm_backward",
      .summary = "The gradient of x and of the residual. `d_weight` and `d_bias` receive theirs.",
      .parameters = with_shared_options<Options, C>(
          {input("x"), input("d_out")},
          {gradient("d_x"), option<&Options::d_sum>("d_sum", &C::d_sum),
           optional_gradient<&Options::d_weight>("d_weight", &C::d_weight),
           optional_gradient<&Options::d_bias>("d_bias", &C::d_bias)}),
      .positional = 4,
      .c_defaults = c_bytes_of<C>(LANEWISE_RMS_NORM_BACKWARD_DEFAULTS),
      .examples = examples(gradients_by_differences),
  });
  return op;
}

const Registration rms(definition<false>);
const Registration layer(definition<true>);
const Registration rms_backward(backward_definition<false>);
const Registration layer_backward(backward_definition<true>);

}  // namespace
}  // namespace lanewise::inline LANEWISE_ABI::kernels::norm

lanewise_status lanewise_rms_norm(const DLTensor* x, const DLTensor* out,
                                  const lanewise_rms_norm_options* options,
                                  const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::norm::rms, {x, out}, options, context);
}

lanewise_status lanewise_layer_norm(const DLTensor* x, const DLTensor* out,
                                    const lanewise_layer_norm_options* options,
                                    const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::norm::layer, {x, out}, options, context);
}

lanewise_status lanewise_rms_norm_backward(const DLTensor* x, const DLTensor* d_out,
                                           const DLTensor* d_x,
                                           const lanewise_rms_norm_backward_options* options,
                                           const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::norm::rms_backward, {x, d_out, d_x}, options,
                                    context);
}

lanewise_status lanewise_layer_norm_backward(const DLTensor* x, const DLTensor* d_out,
                                             const DLTensor* d_x,
                                             const lanewise_layer_norm_backward_options* options,
                                             const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::norm::layer_backward, {x, d_out, d_x},
                                    options, context);
}
