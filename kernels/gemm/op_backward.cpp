#include "api/c_call.hpp"
#include "api/examples.hpp"
#include "api/function_op.hpp"
#include "api/registry.hpp"
#include "gemm/examples.hpp"
#include "gemm/op.hpp"

#include <lanewise/ops/gemm_backward.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

using namespace api;

void backward_inputs(OpArguments& call, DType dtype, const Sizes& sizes) {
  const std::int64_t m = sizes.at("m");
  const std::int64_t n = sizes.at("n");
  const std::int64_t k = sizes.at("k");
  call[0] = unplaced(dtype, {m, k});
  call["d_out"] = unplaced(dtype, {m, n});
  if (call.op().find("b")) {
    call["b"] = unplaced(dtype, {k, n});
  } else {
    call["w_gate"] = call["w_up"] = unplaced(dtype, {n, k});
  }
}

Examples backward_examples() {
  return {.types = {bf16, f16},
          .sizes = examples().sizes,
          .inputs = backward_inputs,
          .to_precompile = plain_call,
          .samples = plain_samples,
          .reference = gradients_by_differences};
}

const Op& backward_definition() {
  using Options = GemmBackwardOptions;
  using C = lanewise_gemm_backward_options;
  static const FunctionOp<gemm_backward> op({
      .name = "gemm_backward",
      .summary = "Writes each of gemm's gradients that it is given a tensor for, or with "
                 "`accumulate` adds to it.",
      .parameters = {input("a"), input("b"), input("d_out"), option<&Options::c>("c", &C::c),
                     option<&Options::alpha>("alpha", &C::alpha),
                     option<&Options::beta>("beta", &C::beta),
                     option<&Options::bias>("bias", &C::bias),
                     optional_gradient<&Options::d_a>("d_a", &C::d_a),
                     optional_gradient<&Options::d_b>("d_b", &C::d_b),
                     optional_gradient<&Options::d_c>("d_c", &C::d_c),
                     optional_gradient<&Options::d_bias>("d_bias", &C::d_bias),
                     option<&Options::accumulate>("accumulate", &C::accumulate),
                     option<&Options::allow_tf32>("allow_tf32", &C::allow_tf32)},
      .positional = 3,
      .c_defaults = c_bytes_of<C>(LANEWISE_GEMM_BACKWARD_DEFAULTS),
      .writes_part_with = "accumulate",
      .examples = backward_examples(),
  });
  return op;
}

const Op& swiglu_backward_definition() {
  using Options = GatedBackwardOptions;
  using C = lanewise_gemm_swiglu_backward_options;
  static const FunctionOp<gemm_swiglu_backward> op({
      .name = "gemm_swiglu_backward",
      .summary = "Writes each of gemm_swiglu's gradients that it is given a tensor for, or with "
                 "`accumulate` adds to it.",
      .parameters = {input("x"), input("w_gate"), input("w_up"), input("d_out"),
                     option<&Options::activation>("activation", &C::activation),
                     optional_gradient<&Options::d_x>("d_x", &C::d_x),
                     optional_gradient<&Options::d_w_gate>("d_w_gate", &C::d_w_gate),
                     optional_gradient<&Options::d_w_up>("d_w_up", &C::d_w_up),
                     option<&Options::accumulate>("accumulate", &C::accumulate)},
      .positional = 4,
      .c_defaults = c_bytes_of<C>(LANEWISE_GEMM_SWIGLU_BACKWARD_DEFAULTS),
      .writes_part_with = "accumulate",
      .examples = backward_examples(),
  });
  return op;
}

const Registration backward(backward_definition);
const Registration swiglu_backward(swiglu_backward_definition);

}  // namespace
}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm

lanewise_status lanewise_gemm_backward(const DLTensor* a, const DLTensor* b, const DLTensor* d_out,
                                       const lanewise_gemm_backward_options* options,
                                       const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::gemm::backward, {a, b, d_out}, options,
                                    context);
}

lanewise_status lanewise_gemm_swiglu_backward(const DLTensor* x, const DLTensor* w_gate,
                                              const DLTensor* w_up, const DLTensor* d_out,
                                              const lanewise_gemm_swiglu_backward_options* options,
                                              const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::gemm::swiglu_backward,
                                    {x, w_gate, w_up, d_out}, options, context);
}
