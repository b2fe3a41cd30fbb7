#include "api/c_call.hpp"
#include "api/examples.hpp"
#include "api/function_op.hpp"
#include "api/registry.hpp"
#include "rescale/functions.hpp"
#include "support/checks.hpp"

#include <lanewise/ops/rescale.hpp>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::rescale {
namespace {

using namespace api;

void inputs(OpArguments& call, DType dtype, const Sizes& sizes) {
  call["x"] = unplaced(dtype, {sizes.at("m"), sizes.at("n")});
  call["factor"] = unplaced(f32, {});
}

std::vector<Numbers> expected(const OpArguments& call, const ReadTensor& read) {
  Numbers x = read(call.tensor("x"));
  const double factor = read(call.tensor("factor"))[0];
  for (double& each : x) each *= factor;
  return {x};
}

const Op& definition() {
  static const FunctionOp<lanewise::rescale> op({
      .name = "rescale",
      .summary = "x * factor, for a tensor `factor` with no axes.\n\n"
                 "`out` may be `x`, and then a factor of 1 costs almost nothing.",
      .parameters = {input("x", "*"), input("factor"), output("out", "*")},
      .positional = 2,
      .c_defaults = c_bytes_of<lanewise_rescale_options>(LANEWISE_RESCALE_DEFAULTS),
      .examples = {.types = {bf16, f16, f32},
                   .sizes = {{"m", 4096, "rows"}, {"n", 4096, "columns"}},
                   .inputs = inputs,
                   .to_precompile = plain_call,
                   .samples = plain_samples,
                   .reference = expected},
  });
  return op;
}

const Registration registration(definition);

}  // namespace
}  // namespace kernels::rescale

void rescale(const TensorView& x, const TensorView& factor, const TensorView& out,
             const Stream& stream, const RescaleOptions& /*options*/) {
  using namespace kernels::rescale;
  constexpr support::Checks checks("rescale");
  checks.floats({{"x", x}, {"out", out}}, x.shape(), "the shape of 'x'");
  checks.floats({{"factor", factor}}, {}, "a scalar");
  checks.outputs({{"out", out}}, {{"factor", factor}}, {{"x", x}});
  if (x.size() == 0) return;
  if (out.data() != x.data() || out.dtype() != x.dtype() || !support::is_row_major(x))
    return product()({x, factor}, {out}, stream);
  const std::int64_t blocks = std::min<std::int64_t>(
      ceil_div(x.size(), tile_elements), std::int64_t{8} * stream.device().multiprocessors());
  in_place().launch(stream, blocks, {support::as_line(x), factor.unsqueeze(0)});
}

}  // namespace lanewise::inline LANEWISE_ABI

lanewise_status lanewise_rescale(const DLTensor* x, const DLTensor* factor, const DLTensor* out,
                                 const lanewise_rescale_options* options,
                                 const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::rescale::registration, {x, factor, out},
                                    options, context);
}
