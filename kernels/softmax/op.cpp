#include "api/c_call.hpp"
#include "api/registry.hpp"
#include "api/typed_op.hpp"
#include "softmax/call.hpp"
#include "softmax/examples.hpp"

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::softmax {
namespace {

const auto& definition() {
  using namespace api;
  using Options = SoftmaxOptions;
  using C = lanewise_softmax_options;
  static const TypedOp<SoftmaxCall, Options, 2> op({
      .name = "softmax",
      .summary = "softmax(scale * x) along the last axis, or its logarithm. `out` may be `x`.",
      .parameters = {input("x", "*"), output("y", "*"), option<&Options::scale>("scale", &C::scale),
                     option<&Options::log>("log", &C::log), option<&Options::tuning>("tuning"),
                     option<&Options::portable>("portable")},
      .positional = 1,
      .c_defaults = c_bytes_of<C>(LANEWISE_SOFTMAX_DEFAULTS),
      .examples = examples(),
  });
  return op;
}

const api::Registration registration(api::erased<definition>);

}  // namespace
}  // namespace kernels::softmax

void softmax(const TensorView& x, const TensorView& y, const Stream& stream,
             const SoftmaxOptions& options) {
  kernels::softmax::SoftmaxCall(x, y, stream.device(), options).run(stream);
}

SoftmaxPlan plan_softmax(const TensorView& x, const TensorView& y, const Device& device,
                         const SoftmaxOptions& options) {
  return kernels::softmax::SoftmaxCall(x, y, device, options).plan();
}

TuningResult tune_softmax(const TensorView& x, const TensorView& y, const Device& device,
                          const SoftmaxOptions& options, const AutotuneOptions& tuner) {
  return kernels::softmax::definition().tune({x, y}, device, options, tuner);
}

}  // namespace lanewise::inline LANEWISE_ABI

lanewise_status lanewise_softmax(const DLTensor* x, const DLTensor* y,
                                 const lanewise_softmax_options* options,
                                 const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::softmax::registration, {x, y}, options,
                                    context);
}
