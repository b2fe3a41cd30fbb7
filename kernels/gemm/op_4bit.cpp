#include "api/c_call.hpp"
#include "api/function_op.hpp"
#include "api/registry.hpp"
#include "gemm/call.hpp"
#include "gemm/examples.hpp"

#include <lanewise/ops/gemm_4bit.hpp>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::gemm {
namespace {

using namespace api;

void adjust_packed(const OpArguments& call, OutputForm& form) {
  const TensorView like =
      packed_like(call.tensor("weights"), call.tensor("scales"),
                  {.group_size = std::get<std::int64_t>(call.at("group_size"))});
  form.dtype = like.dtype();
  form.sources[1].divisor = kit::WeightPacking::unit_columns;
  form.sources.at(form.rank++) = AxisSource::fixed(like.extent(2));
}

const Op& pack_definition() {
  using C = lanewise_pack_4bit_options;
  static const FunctionOp<pack_4bit> op({
      .name = "pack_4bit",
      .summary = "Packs weights [N,K] of 4 bits for gemm_4bit, with their scales "
                 "[N,K/group_size].\n\nIntegers stand for "
                 "(weight - zero) * scale. Unsigned ones are from 0 to 15, with a default zero of "
                 "8; signed ones from -8 to 7, "
                 "with 0. With float8_e8m0fnu scales [N,K/32] they are MXFP4. Later releases read "
                 "the result.",
      .parameters = {input("weights", "NK"), input("scales"),
                     option<&PackOptions::zeros>("zeros", &C::zeros),
                     option<&PackOptions::group_size>("group_size", &C::group_size),
                     option<&PackOptions::version>("version", &C::version),
                     output("packed", "NK", {.adjust = adjust_packed})},
      .positional = 3,
      .c_defaults = c_bytes_of<C>(LANEWISE_PACK_4BIT_DEFAULTS),
      .examples = packing_examples(),
  });
  return op;
}

const Op& packed_definition() {
  using Options = GemmOptions;
  using C = lanewise_gemm_4bit_options;
  static const TypedOp<PackedCall, Options, 3> op({
      .name = "gemm_4bit",
      .summary = "alpha * x @ w.T + beta * c + bias, for x [M,K] and the weights w that pack_4bit "
                 "has packed.",
      .parameters = {input("x", "?MK"), input("packed", "NUW"),
                     unused_without("beta", option<&Options::c>("c", &C::c)),
                     option<&Options::alpha>("alpha", &C::alpha),
                     option<&Options::beta>("beta", &C::beta),
                     option<&Options::bias>("bias", &C::bias), output("out", "?MN"), output_type(),
                     option<&Options::tuning>("tuning"), option<&Options::portable>("portable"),
                     option<&Options::batch_invariant>("batch_invariant", &C::batch_invariant)},
      .positional = 2,
      .c_defaults = c_bytes_of<C>(LANEWISE_GEMM_4BIT_DEFAULTS),
      .examples = packed_examples(),
  });
  return op;
}

const Registration packing(pack_definition);
const Registration packed_product(packed_definition);

}  // namespace
}  // namespace kernels::gemm

using kernels::gemm::PackedCall;

void gemm_4bit(const TensorView& x, const TensorView& packed, const TensorView& out,
               const Stream& stream, const GemmOptions& options) {
  PackedCall(x, packed, out, stream.device(), options).run(stream);
}

void gemm_4bit(const TensorView& x, const TensorView& packed, const TensorView& out,
               const GemmEpilogue& epilogue, const std::vector<LaunchArgument>& inputs,
               const Stream& stream, const GemmOptions& options) {
  PackedCall(x, packed, out, stream.device(), options, &epilogue, inputs).run(stream);
}

GemmPlan plan_gemm_4bit(const TensorView& x, const TensorView& packed, const TensorView& out,
                        const Device& device, const GemmOptions& options) {
  return PackedCall(x, packed, out, device, options).plan();
}

}  // namespace lanewise::inline LANEWISE_ABI

lanewise_status lanewise_pack_4bit(const DLTensor* weights, const DLTensor* scales,
                                   const DLTensor* packed,
                                   const lanewise_pack_4bit_options* options,
                                   const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::gemm::packing, {weights, scales, packed},
                                    options, context);
}

lanewise_status lanewise_gemm_4bit(const DLTensor* x, const DLTensor* packed, const DLTensor* out,
                                   const lanewise_gemm_4bit_options* options,
                                   const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::gemm::packed_product, {x, packed, out},
                                    options, context);
}
