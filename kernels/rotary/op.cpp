#include "api/c_call.hpp"
#include "api/examples.hpp"
#include "api/function_op.hpp"
#include "api/registry.hpp"
#include "reference/rows.hpp"

#include <lanewise/ops/rotary.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::rotary {
namespace {

using namespace api;

void inputs(OpArguments& call, DType dtype, const Sizes& sizes) {
  call[0] = unplaced(dtype, {sizes.at("m"), sizes.at("head-dim")});
  call["cos"] = call["sin"] = unplaced(dtype, {sizes.at("m"), sizes.at("head-dim") / 2});
}

std::vector<Numbers> expected(const OpArguments& call, const ReadTensor& read) {
  const auto& x = std::get<TensorView>(call[0]);
  Numbers sin = read(call.tensor("sin"));
  // The transpose turns the other way.
  for (double& each : sin) each = call.op().find("d_out") ? -each : each;
  return {reference::reference_rotary(read(x), read(call.tensor("cos")), sin,
                                      static_cast<std::size_t>(x.extent(-1)))};
}

template <bool Backward>
const Op& definition() {
  using C = lanewise_rotary_options;
  static const FunctionOp<Backward ? &rotary_backward : &lanewise::rotary> op({
      .name = Backward ? "rotary_backward" : "rotary",
      .summary =
          Backward
              ? "The gradient of rotary's input x."
              : "Rotary embedding of x [...,D], by `cos` and `sin` that broadcast to [...,P].\n\n"
                "Element i pairs with i + P, or if `interleaved` with its neighbour. `out` may be "
                "`x`.",
      .parameters = {input(Backward ? "d_out" : "x", "*"), input("cos"), input("sin"),
                     output(Backward ? "d_x" : "out", "*", {.keeps_head_order = true}),
                     option<&RotaryOptions::interleaved>("interleaved", &C::interleaved)},
      .positional = 3,
      .c_defaults = c_bytes_of<C>(LANEWISE_ROTARY_DEFAULTS),
      .examples = {.types = {bf16, f16, f32},
                   .sizes = {{"m", 4096, "rows"}, {"head-dim", 128, "head dimension", true}},
                   .inputs = inputs,
                   .to_precompile = plain_call,
                   .samples = plain_samples,
                   .reference = expected},
  });
  return op;
}

const Registration registration(definition<false>);
const Registration backward(definition<true>);

}  // namespace
}  // namespace lanewise::inline LANEWISE_ABI::kernels::rotary

lanewise_status lanewise_rotary(const DLTensor* x, const DLTensor* cos, const DLTensor* sin,
                                const DLTensor* out, const lanewise_rotary_options* options,
                                const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::rotary::registration, {x, cos, sin, out},
                                    options, context);
}

lanewise_status lanewise_rotary_backward(const DLTensor* d_out, const DLTensor* cos,
                                         const DLTensor* sin, const DLTensor* d_x,
                                         const lanewise_rotary_backward_options* options,
                                         const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::rotary::backward, {d_out, cos, sin, d_x},
                                    options, context);
}
