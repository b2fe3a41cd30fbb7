// Examples of products with scales, and with 4-bit weights.

#include "api/examples.hpp"
#include "gemm/examples.hpp"
#include "reference/narrow.hpp"
#include "support/scale_blocks.hpp"

#include <lanewise/ops/gemm_4bit.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

using namespace api;
using support::ScaleBlock;

constexpr std::int64_t plain_group_size = 128;

void packing_inputs(OpArguments& call, DType dtype, const Sizes& sizes) {
  call["weights"] = unplaced(u8, {ceil_div(sizes.at("n"), 16) * 16, sizes.at("k")});
  call["scales"] = unplaced(
      dtype, {call.tensor("weights").extent(0), ceil_div(sizes.at("k"), plain_group_size)});
}

std::vector<Numbers> expected_packing(const OpArguments& call, const ReadTensor& read) {
  return {reference::reference_packing(read(call.tensor("weights")), read(call.tensor("scales")),
                                       call.tensor("weights").extent(1))};
}

std::vector<SampleGroup> packing_samples(const Op& op, Target /*target*/, bool /*small*/) {
  return {{std::string(op.name), {{op.example(bf16, {{"n", 32}, {"k", 200}}), {}, 0}}}};
}

void packed_inputs(OpArguments& call, DType dtype, const Sizes& sizes) {
  call["x"] = unplaced(dtype, {sizes.at("m"), sizes.at("k")});
  call["packed"] = packed_like(unplaced(u8, {ceil_div(sizes.at("n"), 16) * 16, sizes.at("k")}),
                               unplaced(dtype, {}));
}

/// Every sample has these weights and scales.
std::pair<Numbers, Numbers> sample_weights(std::int64_t n, std::int64_t k) {
  std::pair<Numbers, Numbers> both;
  for (std::int64_t i = 0; i < n * k; ++i)
    both.first.push_back(static_cast<double>((i * i + i / 7) % 16));
  for (std::int64_t i = 0; i < n * ceil_div(k, plain_group_size); ++i)
    both.second.push_back(static_cast<double>(1 + i % 5) / 16);
  return both;
}

std::vector<SampleGroup> packed_samples(const Op& op, Target target, bool small) {
  const std::int64_t n = small ? 80 : 4208;
  constexpr std::int64_t k = 328;
  const auto [weights, scales] = sample_weights(n, k);
  std::vector<SampleGroup> groups;
  for (const Target family : families_on(target)) {
    SampleGroup& group = groups.emplace_back(SampleGroup{name_in_family(family, op.name), {}});
    for (const std::int64_t m : {5, small ? 136 : 2104}) {
      group.samples.push_back({op.example(bf16, {{"m", m}, {"n", n}, {"k", k}})
                                   .with("portable", family == Target::sm_80),
                               {},
                               bf16_tolerance,
                               "",
                               {{"packed", reference::reference_packing(weights, scales, k)}}});
    }
  }
  return groups;
}

std::vector<Numbers> expected_packed(const OpArguments& call, const ReadTensor& read) {
  const TensorView& x = call.tensor("x");
  const std::int64_t n = call.tensor("out").extent(1);
  auto [weights, scales] = sample_weights(n, x.extent(1));
  for (double& weight : weights) weight -= 8;
  return {reference::reference_product(
      read(x),
      reference::reference_dequantize(weights, scales, {n, x.extent(1)}, {1, plain_group_size}),
      static_cast<std::size_t>(x.extent(0)), static_cast<std::size_t>(n))};
}

std::vector<OpArguments> further_packed_calls(const Op& op) {
  const OpArguments few = op.example(f16, {{"m", 16}});
  const TensorView weights = unplaced(u8, {4096, 4096});
  return {
      few, few.with("packed", packed_like(weights, unplaced(e8m0, {}))),
      op.example(bf16).with("packed", packed_like(weights, unplaced(f32, {}), {.group_size = 32}))};
}

}  // namespace

std::vector<OpArguments> narrow_calls(const Op& op, const Sizes& sizes) {
  struct Kind {
    DType operands;
    DType scales;
    ScaleBlock of_a;
    ScaleBlock of_b;
  };
  constexpr auto kinds = std::to_array<Kind>({{e4m3, f32, {1, 0}, {1, 0}},
                                              {e4m3, f32, {1, 128}, {128, 128}},
                                              {i8, f32, {1, 0}, {0, 0}},
                                              {e5m2, e8m0, {1, 32}, {1, 32}},
                                              {e2m1, e4m3, {1, 16}, {1, 16}}});
  std::vector<OpArguments> calls;
  for (const Kind& kind : kinds) {
    OpArguments& call = calls.emplace_back(op.example(kind.operands, sizes));
    const auto scales = [&](const char* rows, ScaleBlock block) {
      return unplaced(kind.scales, {ScaleBlock::count(sizes.at(rows), block.rows),
                                    ScaleBlock::count(sizes.at("k"), block.columns)});
    };
    if (op.find("b")) {
      call["scale_a"] = scales("m", kind.of_a);
      call["scale_b"] = scales("n", kind.of_b).transposed();
    } else {
      call["scale_x"] = scales("m", kind.of_a);
      call["scale_gate"] = call["scale_up"] = scales("n", kind.of_b);
    }
    op.add_output(call, op.find("out").value());
  }
  calls.push_back(op.example(f32, sizes).with("allow_tf32", true));
  return calls;
}

Numbers scaled_operand(const OpArguments& call, const TensorView& matrices, std::string_view scales,
                       const ReadTensor& read) {
  const auto* given = call.op().find(scales) ? std::get_if<TensorView>(&call.at(scales)) : nullptr;
  if (given == nullptr) return read(matrices);
  const TensorView own = scales == "scale_b" ? given->transposed() : *given;
  const ScaleBlock block = scale_block_of(support::Checks(call.op().name), {scales, own},
                                          matrices.extent(-2), matrices.extent(-1));
  return reference::reference_dequantize(read(matrices), read(own),
                                         {matrices.extent(-2), matrices.extent(-1)},
                                         {block.rows, block.columns});
}

Examples packing_examples() {
  return {.types = {bf16, f16, f32},
          .sizes = {{"n", 4096, "rows of the weights"}, {"k", 4096, "their columns"}},
          .inputs = packing_inputs,
          .to_precompile = plain_call,
          .samples = packing_samples,
          .reference = expected_packing};
}

Examples packed_examples() {
  return {.types = {bf16, f16},
          .sizes = examples().sizes,
          .inputs = packed_inputs,
          .to_precompile = plain_call,
          .samples = packed_samples,
          .reference = expected_packed,
          .further_calls = further_packed_calls};
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
