#include "api/c_call.hpp"
#include "api/examples.hpp"
#include "api/function_op.hpp"
#include "api/registry.hpp"
#include "reference/rows.hpp"

#include <lanewise/ops/cross_entropy.hpp>

template <>
constexpr auto lanewise::api::value_names<lanewise::LossReduction> =
    std::pair("reduction", std::array<std::string_view, 3>{"mean", "sum", "none"});

namespace lanewise::inline LANEWISE_ABI::kernels::cross_entropy {
namespace {

using namespace api;

void inputs(OpArguments& call, DType dtype, const Sizes& sizes) {
  call["labels"] = unplaced(i64, {sizes.at("m")});
  if (call.op().find("logits")) {
    call["logits"] = unplaced(dtype, {sizes.at("m"), sizes.at("classes")});
    if (call.op().find("d_out")) call["d_out"] = unplaced(f32, {});
    return;
  }
  call["x"] = unplaced(dtype, {sizes.at("m"), sizes.at("k")});
  call["weight"] = unplaced(dtype, {sizes.at("classes"), sizes.at("k")});
}

std::vector<Numbers> expected(const OpArguments& call, const ReadTensor& read) {
  return {
      reference::reference_cross_entropy(read(call.tensor("logits")), read(call.tensor("labels")))};
}

std::vector<Numbers> expected_of_linear(const OpArguments& call, const ReadTensor& read) {
  const auto loss = [&](const ReadTensor& from) {
    const Numbers labels = from(call.tensor("labels"));
    const TensorView& weight = call.tensor("weight");
    return reference::reference_cross_entropy(
        reference::reference_product(from(call.tensor("x")), from(weight), labels.size(),
                                     static_cast<std::size_t>(weight.extent(0))),
        labels);
  };
  std::vector<Numbers> all = gradients_of(loss, {1}, call, read);
  all.insert(all.begin(), loss(read));
  return all;
}

Examples examples(decltype(Examples::reference) reference) {
  Examples made{.types = {bf16, f16, f32},
                .sizes = {{"m", 4096, "rows"}, {"classes", 32000, "number of classes", true}},
                .inputs = inputs,
                .to_precompile = plain_call,
                .samples = plain_samples,
                .reference = reference};
  if (reference != expected_of_linear) return made;
  made.types.pop_back();
  made.sizes.push_back({"k", 4096, "depth"});
  return made;
}

template <class Options, class C>
std::vector<Parameter> with_loss_options(std::vector<Parameter> first,
                                         const std::vector<Parameter>& last) {
  first.insert(first.end(),
               {option<&Options::ignore_index>("ignore_index", &C::ignore_index),
                option<&Options::reduction>("reduction", &C::reduction),
                option<&Options::label_smoothing>("label_smoothing", &C::label_smoothing)});
  first.insert(first.end(), last.begin(), last.end());
  return first;
}

Parameter loss_output() { return output("out", "*", {.dtype = f32, .reduced_by = "reduction"}); }

const Op& definition() {
  using Options = CrossEntropyOptions;
  using C = lanewise_cross_entropy_options;
  static const FunctionOp<lanewise::cross_entropy> op({
      .name = "cross_entropy",
      .summary = "As PyTorch's, for logits [...,C] and class labels [...]. The loss is float32.\n\n"
                 "A label that is no class, and is not ignored, has a loss of NaN.",
      .parameters = with_loss_options<Options, C>(
          {input("logits", "*C"), input("labels"), option<&Options::weight>("weight", &C::weight)},
          {loss_output()}),
      .positional = 3,
      .c_defaults = c_bytes_of<C>(LANEWISE_CROSS_ENTROPY_DEFAULTS),
      .examples = examples(expected),
  });
  return op;
}

const Op& backward_definition() {
  using Options = CrossEntropyOptions;
  using C = lanewise_cross_entropy_backward_options;
  static const FunctionOp<cross_entropy_backward> op({
      .name = "cross_entropy_backward",
      .summary = "The gradient of the logits. With no `weight`, `out` may be `logits`.",
      .parameters = with_loss_options<Options, C>({input("logits"), input("labels"), input("d_out"),
                                                   option<&Options::weight>("weight", &C::weight)},
                                                  {gradient("d_logits")}),
      .positional = 4,
      .c_defaults = c_bytes_of<C>(LANEWISE_CROSS_ENTROPY_BACKWARD_DEFAULTS),
      .examples = examples(gradients_by_differences),
  });
  return op;
}

const Op& linear_definition() {
  using Options = LinearCrossEntropyOptions;
  using C = lanewise_linear_cross_entropy_options;
  static const FunctionOp<linear_cross_entropy> op({
      .name = "linear_cross_entropy",
      .summary =
          "cross_entropy(x @ weight.T, labels), holding only `logits_bytes` of the logits.\n\n"
          "`d_x` and `d_weight` receive the gradients, for a loss whose own is `d_out` or 1.",
      .parameters = with_loss_options<Options, C>(
          {input("x", "*K"), input("weight"), input("labels")},
          {loss_output(), option<&Options::d_out>("d_out", &C::d_out),
           optional_gradient<&Options::d_x>("d_x", &C::d_x),
           optional_gradient<&Options::d_weight>("d_weight", &C::d_weight),
           option<&Options::logits_bytes>("logits_bytes", &C::logits_bytes)}),
      .positional = 3,
      .c_defaults = c_bytes_of<C>(LANEWISE_LINEAR_CROSS_ENTROPY_DEFAULTS),
      .examples = examples(expected_of_linear),
  });
  return op;
}

const Registration registration(definition);
const Registration backward(backward_definition);
const Registration linear(linear_definition);

}  // namespace
}  // namespace lanewise::inline LANEWISE_ABI::kernels::cross_entropy

lanewise_status lanewise_cross_entropy(const DLTensor* logits, const DLTensor* labels,
                                       const DLTensor* out,
                                       const lanewise_cross_entropy_options* options,
                                       const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::cross_entropy::registration,
                                    {logits, labels, out}, options, context);
}

lanewise_status lanewise_cross_entropy_backward(
    const DLTensor* logits, const DLTensor* labels, const DLTensor* d_out, const DLTensor* d_logits,
    const lanewise_cross_entropy_backward_options* options, const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::cross_entropy::backward,
                                    {logits, labels, d_out, d_logits}, options, context);
}

lanewise_status lanewise_linear_cross_entropy(const DLTensor* x, const DLTensor* weight,
                                              const DLTensor* labels, const DLTensor* out,
                                              const lanewise_linear_cross_entropy_options* options,
                                              const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::cross_entropy::linear,
                                    {x, weight, labels, out}, options, context);
}
