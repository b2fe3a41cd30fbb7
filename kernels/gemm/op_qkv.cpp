#include "api/c_call.hpp"
#include "api/examples.hpp"
#include "api/function_op.hpp"
#include "api/registry.hpp"
#include "reference/reference.hpp"

#include <lanewise/ops/decoding.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

using namespace api;

constexpr std::array<std::string_view, 3> qkv_weights{"w_q", "w_k", "w_v"};

void qkv_inputs(OpArguments& call, DType dtype, const Sizes& sizes) {
  call["x"] = unplaced(dtype, {sizes.at("m"), sizes.at("k")});
  call["w_q"] = unplaced(dtype, {sizes.at("n"), sizes.at("k")});
  call["w_k"] = call["w_v"] = unplaced(dtype, {sizes.at("kv-n"), sizes.at("k")});
}

void add_weights_rows(const OpArguments& /*call*/, OutputForm& form) {
  form.sources[1].inputs = qkv_weights.size();
}

std::vector<SampleGroup> qkv_samples(const Op& op, Target target, bool small) {
  std::vector<SampleGroup> groups = plain_samples(op, target, small);
  groups[0].samples.push_back(
      {op.example(bf16, {{"m", 3}, {"n", 256}, {"kv-n", 128}, {"k", 512}}), {}, bf16_tolerance});
  return groups;
}

std::vector<Numbers> expected_of_qkv(const OpArguments& call, const ReadTensor& read) {
  Numbers all;
  for (const std::string_view name : qkv_weights)
    std::ranges::copy(read(call.tensor(name)), std::back_inserter(all));
  const TensorView& out = call.tensor("out");
  return {reference::reference_product(read(call.tensor("x")), all,
                                       static_cast<std::size_t>(out.extent(0)),
                                       static_cast<std::size_t>(out.extent(1)))};
}

const Op& qkv_definition() {
  using C = lanewise_gemm_qkv_options;
  static const FunctionOp<gemm_qkv> op({
      .name = "gemm_qkv",
      .summary = "x @ cat([w_q, w_k, w_v]).T + bias for x [M,K], with no copy of the weights.\n\n"
                 "It is for decoding, and has no gradient.",
      .parameters = {input("x", "MK"), input("w_q", "NK"), input("w_k"), input("w_v"),
                     option<&QkvOptions::bias>("bias", &C::bias),
                     output("out", "MN", {.adjust = add_weights_rows}),
                     option<&QkvOptions::tuning>("tuning"),
                     option<&QkvOptions::constant_weights>("constant_weights",
                                                           &C::constant_weights)},
      .positional = 5,
      .c_defaults = c_bytes_of<C>(LANEWISE_GEMM_QKV_DEFAULTS),
      .examples = {.types = {bf16, f16},
                   .sizes = {{"m", 1, "rows"},
                             {"n", 4096, "columns"},
                             {"kv-n", 1024, "columns of keys, and of values"},
                             {"k", 4096, "length of each sum"}},
                   .inputs = qkv_inputs,
                   .to_precompile = plain_call,
                   .samples = qkv_samples,
                   .reference = expected_of_qkv},
  });
  return op;
}

const Registration qkv(qkv_definition);

}  // namespace
}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm

lanewise_status lanewise_gemm_qkv(const DLTensor* x, const DLTensor* w_q, const DLTensor* w_k,
                                  const DLTensor* w_v, const DLTensor* out,
                                  const lanewise_gemm_qkv_options* options,
                                  const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::gemm::qkv, {x, w_q, w_k, w_v, out}, options,
                                    context);
}
