#include "api/c_call.hpp"
#include "api/examples.hpp"
#include "api/function_op.hpp"
#include "api/registry.hpp"
#include "gemm/examples.hpp"
#include "gemm/op.hpp"
#include "reference/reference.hpp"

#include <lanewise/ops/mlp.hpp>

#include <cmath>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

using namespace api;

void mlp_inputs(OpArguments& call, DType dtype, const Sizes& sizes) {
  const std::int64_t m = sizes.at("m");
  const std::int64_t n = sizes.at("n");
  const std::int64_t k = sizes.at("k");
  call["x"] = unplaced(dtype, {m, k});
  call["w_gate"] = call["w_up"] = unplaced(dtype, {n, k});
  call["w_down"] = unplaced(dtype, {k, n});
  call["gate"] = call["up"] = unplaced(dtype, {m, n});
  if (call.op().find("d_out")) call["d_out"] = call["x"];
}

/// The output and the two products, each of which is moved by its `shift`.
std::vector<Numbers> mlp_results(const OpArguments& call, const ReadTensor& read,
                                 const std::array<Numbers, 2>& shifts) {
  const auto m = static_cast<std::size_t>(call.tensor("x").extent(0));
  const auto times = [&](const Numbers& rows, std::string_view name) {
    const TensorView& weights = call.tensor(name);
    return reference::reference_product(rows, read(weights), m,
                                        static_cast<std::size_t>(weights.extent(0)));
  };
  Numbers gate = times(read(call.tensor("x")), "w_gate");
  Numbers up = times(read(call.tensor("x")), "w_up");
  Numbers gated;
  for (std::size_t i = 0; i < gate.size(); ++i) {
    gate[i] += shifts[0].empty() ? 0 : shifts[0][i];
    up[i] += shifts[1].empty() ? 0 : shifts[1][i];
    gated.push_back(gate[i] / (1 + std::exp(-gate[i])) * up[i]);
  }
  return {times(gated, "w_down"), gate, up};
}

std::vector<Numbers> expected_of_mlp(const OpArguments& call, const ReadTensor& read) {
  std::vector<Numbers> results = mlp_results(call, read, {});
  if (!call.op().find("d_out")) return results;
  // A sample's saved products are random, so the function is moved to meet them.
  std::array shifts{read(call.tensor("gate")), read(call.tensor("up"))};
  for (std::size_t i = 0; i < 2; ++i)
    std::ranges::transform(shifts.at(i), results[i + 1], shifts.at(i).begin(), std::minus());
  return gradients_of([&](const ReadTensor& moved) { return mlp_results(call, moved, shifts)[0]; },
                      read(call.tensor("d_out")), call, read);
}

Examples mlp_examples() {
  return {.types = {bf16, f16},
          .sizes = examples().sizes,
          .inputs = mlp_inputs,
          .to_precompile = plain_call,
          .samples = plain_samples,
          .reference = expected_of_mlp};
}

const Op& mlp_definition() {
  using Options = MlpOptions;
  using C = lanewise_swiglu_mlp_options;
  static const FunctionOp<swiglu_mlp> op({
      .name = "swiglu_mlp",
      .summary = "gemm_swiglu(x, w_gate, w_up) @ w_down.T, for x [M,K].\n\n"
                 "`gate` and `up` receive the two products, so its backward pass repeats neither.",
      .parameters = {input("x", "MK"), input("w_gate", "NK"), input("w_up"), input("w_down", "EN"),
                     option<&Options::activation>("activation", &C::activation),
                     output("out", "ME"),
                     optional_output<&Options::gate>("gate", &C::gate, "MN", {}),
                     optional_output<&Options::up>("up", &C::up, "MN", {})},
      .positional = 4,
      .c_defaults = c_bytes_of<C>(LANEWISE_SWIGLU_MLP_DEFAULTS),
      .examples = mlp_examples(),
  });
  return op;
}

const Op& mlp_backward_definition() {
  using Options = MlpBackwardOptions;
  using C = lanewise_swiglu_mlp_backward_options;
  static const FunctionOp<swiglu_mlp_backward> op({
      .name = "swiglu_mlp_backward",
      .summary = "Writes each of swiglu_mlp's gradients that it is given a tensor for, or with "
                 "`accumulate` adds to it.",
      .parameters = {input("x"), input("w_gate"), input("w_up"), input("w_down"), input("gate"),
                     input("up"), input("d_out"),
                     option<&Options::activation>("activation", &C::activation),
                     optional_gradient<&Options::d_x>("d_x", &C::d_x),
                     optional_gradient<&Options::d_w_gate>("d_w_gate", &C::d_w_gate),
                     optional_gradient<&Options::d_w_up>("d_w_up", &C::d_w_up),
                     optional_gradient<&Options::d_w_down>("d_w_down", &C::d_w_down),
                     option<&Options::accumulate>("accumulate", &C::accumulate)},
      .positional = 7,
      .c_defaults = c_bytes_of<C>(LANEWISE_SWIGLU_MLP_BACKWARD_DEFAULTS),
      .writes_part_with = "accumulate",
      .examples = mlp_examples(),
  });
  return op;
}

const Registration mlp(mlp_definition);
const Registration mlp_backward(mlp_backward_definition);

}  // namespace
}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm

lanewise_status lanewise_swiglu_mlp(const DLTensor* x, const DLTensor* w_gate, const DLTensor* w_up,
                                    const DLTensor* w_down, const DLTensor* out,
                                    const lanewise_swiglu_mlp_options* options,
                                    const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::gemm::mlp, {x, w_gate, w_up, w_down, out},
                                    options, context);
}

lanewise_status lanewise_swiglu_mlp_backward(const DLTensor* x, const DLTensor* w_gate,
                                             const DLTensor* w_up, const DLTensor* w_down,
                                             const DLTensor* gate, const DLTensor* up,
                                             const DLTensor* d_out,
                                             const lanewise_swiglu_mlp_backward_options* options,
                                             const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::gemm::mlp_backward,
                                    {x, w_gate, w_up, w_down, gate, up, d_out}, options, context);
}
