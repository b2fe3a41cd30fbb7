#include "api/c_call.hpp"
#include "api/examples.hpp"
#include "api/function_op.hpp"
#include "api/registry.hpp"

#include <lanewise/levels/tensor.hpp>
#include <lanewise/ops/softmax.hpp>

#include <cmath>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::softmax_backward {
namespace {

using namespace api;

Fused softmax_of(bool logarithm) {
  return {logarithm ? "log_softmax" : "softmax", [=](const Tensor& x, const Tensor& scale) {
            const Tensor scaled = x * scale;
            const Tensor shifted = scaled - scaled.max().detached();
            const Tensor weights = exp(shifted);
            return logarithm ? shifted - log(weights.sum()) : weights * (1 / weights.sum());
          }};
}

void inputs(OpArguments& call, DType dtype, const Sizes& sizes) {
  call["x"] = call["d_out"] = unplaced(dtype, {sizes.at("m"), sizes.at("width")});
}

const Op& definition() {
  using Options = SoftmaxBackwardOptions;
  using C = lanewise_softmax_backward_options;
  static const FunctionOp<lanewise::softmax_backward> op({
      .name = "softmax_backward",
      .summary = "The gradient of softmax's input x.",
      .parameters = {input("x"), input("d_out"), gradient("d_x"),
                     option<&Options::scale>("scale", &C::scale),
                     option<&Options::log>("log", &C::log)},
      .positional = 2,
      .c_defaults = c_bytes_of<C>(LANEWISE_SOFTMAX_BACKWARD_DEFAULTS),
      .examples = {.types = {bf16, f16, f32},
                   .sizes = {{"m", 4096, "rows"}, {"width", 4096, "length of a row", true}},
                   .inputs = inputs,
                   .to_precompile = plain_call,
                   .samples = plain_samples,
                   .reference = gradients_by_differences},
  });
  return op;
}

const Registration registration(definition);

}  // namespace
}  // namespace kernels::softmax_backward

void softmax_backward(const TensorView& x, const TensorView& d_out, const TensorView& d_x,
                      const Stream& stream, const SoftmaxBackwardOptions& options) {
  constexpr support::Checks checks("softmax_backward");
  if (x.rank() == 0) checks.refuse("'x' has no axes, but needs at least one");
  checks.floats({{"x", x}, {"d_out", d_out}, {"d_x", d_x}}, x.shape(), "the shape of 'x'");
  checks.outputs({{"d_x", d_x}}, {}, {{"x", x}, {"d_out", d_out}});
  if (!std::isfinite(options.scale))
    checks.refuse("the scale is {} but must be finite", options.scale);
  using kernels::softmax_backward::softmax_of;
  static const std::array functions{softmax_of(false), softmax_of(true)};
  functions.at(options.log ? 1 : 0).backward({x, options.scale}, {d_out}, {d_x, {}}, stream);
}

}  // namespace lanewise::inline LANEWISE_ABI

lanewise_status lanewise_softmax_backward(const DLTensor* x, const DLTensor* d_out,
                                          const DLTensor* d_x,
                                          const lanewise_softmax_backward_options* options,
                                          const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::softmax_backward::registration,
                                    {x, d_out, d_x}, options, context);
}
