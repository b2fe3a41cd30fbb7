#include "api/c_call.hpp"
#include "api/examples.hpp"
#include "api/function_op.hpp"
#include "api/registry.hpp"
#include "quantize/call.hpp"
#include "reference/narrow.hpp"

template <>
inline constexpr auto lanewise::api::value_names<lanewise::Scaling> = std::pair(
    "scaling", std::array<std::string_view, 6>{"tensor", "row", "block", "tile", "mx", "nv"});

namespace lanewise::inline LANEWISE_ABI::kernels::quantize {
namespace {

using namespace api;

Scaling scaling_of(const OpArguments& call) {
  return members::value_of<Scaling>(call.at("scaling"), support::Checks("quantize"));
}

void adjust_quantized(const OpArguments& call, OutputForm& form) {
  form.dtype = scaling_of(call) == Scaling::nv ? e2m1 : e4m3;
}

void adjust_scales(const OpArguments& call, OutputForm& form) {
  const auto [block, dtype] = scaling_rows.at(static_cast<std::size_t>(scaling_of(call)));
  form.dtype = dtype;
  for (const auto& [axis, each] :
       {std::pair{form.rank - 2, block.rows}, {form.rank - 1, block.columns}}) {
    AxisSource& source = form.sources.at(axis);
    source = each == 0 ? AxisSource::fixed(1) : AxisSource{source.parameter, source.axis, each};
  }
}

void adjust_dequantized(const OpArguments& /*call*/, OutputForm& form) { form.dtype = bf16; }

void inputs(OpArguments& call, DType dtype, const Sizes& sizes) {
  const bool widens = !call.op().find("scaling");
  call["x"] = unplaced(widens ? e4m3 : dtype, {sizes.at("m"), sizes.at("k")});
  if (widens) call["scales"] = unplaced(f32, {sizes.at("m"), 1});
}

std::vector<Numbers> expected(const OpArguments& call, const ReadTensor& read) {
  const TensorView& x = call.tensor("x");
  const reference::Extents matrix{x.extent(0), x.extent(1)};
  if (!call.op().find("scaling"))
    return {reference::reference_dequantize(read(x), read(call.tensor("scales")), matrix, {1, 0})};
  constexpr double largest_e4m3 = 448;
  Numbers scales = reference::reference_peaks(read(x), matrix[1]);
  Numbers inverses;
  for (double& scale : scales) inverses.push_back(1 / (scale /= largest_e4m3));
  return {reference::reference_dequantize(read(x), inverses, matrix, {1, 0}), scales};
}

std::vector<SampleGroup> samples(const Op& op, Target /*target*/, bool /*small*/) {
  const double tolerance = op.find("scaling") ? unit_roundoff(e4m3) : bf16_tolerance;
  return {{std::string(op.name), {{op.example(bf16, {{"m", 20}, {"k", 200}}), {}, tolerance}}}};
}

std::vector<OpArguments> other_scalings(const Op& op) {
  const Op& quantizing = library_op("quantize");
  std::vector<OpArguments> calls;
  for (const std::string_view scaling : value_names<Scaling>.second) {
    OpArguments call = quantizing.example(bf16).with("scaling", std::string(scaling));
    for (const char* output : {"out", "scales"})
      quantizing.add_output(call, quantizing.find(output).value());
    calls.push_back(
        &op == &quantizing
            ? call
            : op.example(bf16).with("x", call.at("out")).with("scales", call.at("scales")));
  }
  return calls;
}

Examples examples() {
  return {.types = {bf16, f16, f32},
          .sizes = {{"m", 4096, "rows"}, {"k", 4096, "their length"}},
          .inputs = inputs,
          .to_precompile = plain_call,
          .samples = samples,
          .reference = expected,
          .further_calls = other_scalings};
}

const Op& definition() {
  using C = lanewise_quantize_options;
  static const FunctionOp<lanewise::quantize> op({
      .name = "quantize",
      .summary = "x [M,K] in a narrow type, and the scales that take it back.\n\nThere is a "
                 "float32 for the whole 'tensor', each "
                 "'row', each 'block' of 128 along a row, or each 'tile' of 128 by 128. 'mx' has a "
                 "float8_e8m0fnu for each 32, and "
                 "'nv' a float8_e4m3fn for each 16. The type is float8_e4m3fn by default, or for "
                 "'nv' float4_e2m1fn_x2.",
      .parameters = {input("x", "?MK"), option<&QuantizeOptions::scaling>("scaling", &C::scaling),
                     output("out", "?MK", {.adjust = adjust_quantized}),
                     output("scales", "?MK", {.dtype = f32, .adjust = adjust_scales}),
                     output_type(),
                     option<&QuantizeOptions::global_scale>("global_scale", &C::global_scale)},
      .positional = 2,
      .c_defaults = c_bytes_of<C>(LANEWISE_QUANTIZE_DEFAULTS),
      .examples = examples(),
  });
  return op;
}

const Op& inverse_definition() {
  using C = lanewise_dequantize_options;
  static const FunctionOp<dequantize> op({
      .name = "dequantize",
      .summary = "x times the scales that quantize gave with it, in bfloat16 by default.",
      .parameters = {input("x", "?MK"), input("scales"),
                     output("out", "?MK", {.adjust = adjust_dequantized}), output_type(),
                     option<&DequantizeOptions::global_scale>("global_scale", &C::global_scale)},
      .positional = 2,
      .c_defaults = c_bytes_of<C>(LANEWISE_DEQUANTIZE_DEFAULTS),
      .examples = examples(),
  });
  return op;
}

const Registration registration(definition);
const Registration inverse(inverse_definition);

}  // namespace
}  // namespace lanewise::inline LANEWISE_ABI::kernels::quantize

lanewise_status lanewise_quantize(const DLTensor* x, const DLTensor* out, const DLTensor* scales,
                                  const lanewise_quantize_options* options,
                                  const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::quantize::registration, {x, out, scales},
                                    options, context);
}

lanewise_status lanewise_dequantize(const DLTensor* x, const DLTensor* scales, const DLTensor* out,
                                    const lanewise_dequantize_options* options,
                                    const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::quantize::inverse, {x, scales, out}, options,
                                    context);
}
