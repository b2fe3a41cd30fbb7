#include "api/c_call.hpp"
#include "api/examples.hpp"
#include "api/function_op.hpp"
#include "api/registry.hpp"
#include "reference/rows.hpp"

#include <lanewise/ops/decoding.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::kv_append {
namespace {

using namespace api;

void inputs(OpArguments& call, DType dtype, const Sizes& sizes) {
  const std::int64_t batch = sizes.at("batch");
  call["k"] = call["v"] = unplaced(dtype, {batch, 1, 1, sizes.at("head-dim")});
  call["cos"] = call["sin"] = unplaced(dtype, {batch, 1, 1, sizes.at("head-dim") / 2});
  call["kv_lengths"] = unplaced(i32, {batch});
}

std::vector<SampleGroup> samples(const Op& op, Target target, bool small) {
  std::vector<SampleGroup> groups = plain_samples(op, target, small);
  Sample& sample = groups[0].samples[0];
  const auto batch = static_cast<std::size_t>(sample.arguments.tensor("k").extent(0));
  sample.inputs["kv_lengths"] = Numbers(batch, 1);
  return groups;
}

std::vector<Numbers> expected(const OpArguments& call, const ReadTensor& read) {
  const TensorView& k = call.tensor("k");
  return {reference::reference_rotary(read(k), read(call.tensor("cos")), read(call.tensor("sin")),
                                      static_cast<std::size_t>(k.extent(3))),
          read(call.tensor("v"))};
}

const Op& definition() {
  using Options = KvAppendOptions;
  using C = lanewise_kv_append_options;
  static const FunctionOp<lanewise::kv_append> op({
      .name = "kv_append",
      .summary = "Writes k and v [B,H,S,D] to their caches, as the last S of each of `kv_lengths`."
                 "\n\n`cos` and `sin` turn k as `rotary` does, and `q` into `turned_q`.",
      .parameters = {input("k", "BHSD"), input("v", "BHSE"), input("kv_lengths"),
                     output("k_cache", "BHSD"), output("v_cache", "BHSE", {.like = "v"}),
                     option<&Options::cos>("cos", &C::cos), option<&Options::sin>("sin", &C::sin),
                     option<&Options::q>("q", &C::q),
                     optional_output<&Options::turned_q>("turned_q", &C::turned_q, "", {}),
                     optional_output<&Options::length>("length", &C::length, "", {})},
      .positional = 5,
      .c_defaults = c_bytes_of<C>(LANEWISE_KV_APPEND_DEFAULTS),
      .writes_part_with = "kv_lengths",
      .examples = {.types = {bf16, f16, f32},
                   .sizes = {{"batch", 32, "sequences"}, {"head-dim", 128, "head dimension", true}},
                   .inputs = inputs,
                   .to_precompile = plain_call,
                   .samples = samples,
                   .reference = expected},
  });
  return op;
}

const Registration registration(definition);

}  // namespace
}  // namespace lanewise::inline LANEWISE_ABI::kernels::kv_append

lanewise_status lanewise_kv_append(const DLTensor* k, const DLTensor* v, const DLTensor* kv_lengths,
                                   const DLTensor* k_cache, const DLTensor* v_cache,
                                   const lanewise_kv_append_options* options,
                                   const lanewise_context* context) {
  return lanewise::api::call_from_c(lanewise::kernels::kv_append::registration,
                                    {k, v, kv_lengths, k_cache, v_cache}, options, context);
}
