#include "api/examples.hpp"
#include "gemm/examples.hpp"
#include "reference/reference.hpp"

#include <lanewise/layout/int_tuple.hpp>

#include <cmath>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

using namespace api;

void grouped_inputs(OpArguments& call, DType dtype, const Sizes& sizes) {
  const TensorView weights = unplaced(dtype, {sizes.at("groups"), sizes.at("n"), sizes.at("k")});
  call[0] = unplaced(dtype, {sizes.at("m"), sizes.at("k")});
  call["offsets"] = unplaced(i32, {sizes.at("groups") + 1});
  if (call.op().find("d_out")) call["d_out"] = unplaced(dtype, {sizes.at("m"), sizes.at("n")});
  if (call.op().find("b")) {
    // A gradient's reference needs every input row-major.
    call["b"] = call.op().find("d_out") ? unplaced(dtype, weights.transposed().shape())
                                        : weights.transposed();
  } else {
    call["w_gate"] = call["w_up"] = weights;
  }
}

OpArguments gathering(const OpArguments& call) {
  return call.with("gather", unplaced(i32, {std::get<TensorView>(call[0]).extent(0)}));
}

/// In FP8, with scales for blocks.
OpArguments in_blocks(const Op& op, const Sizes& sizes) {
  OpArguments call = op.example(e4m3, sizes);
  const TensorView of_b = unplaced(
      f32, {sizes.at("groups"), ceil_div(sizes.at("n"), 128), ceil_div(sizes.at("k"), 128)});
  call[op.find("b") ? "scale_a" : "scale_x"] = unplaced(f32, {sizes.at("m"), of_b.extent(2)});
  if (op.find("b")) return call.with("scale_b", of_b.transposed());
  return call.with("scale_gate", of_b).with("scale_up", of_b);
}

std::vector<SampleGroup> grouped_samples(const Op& op, Target target, bool small) {
  const bool is_forward = !op.find("d_out");
  const std::int64_t m = !is_forward ? 10 : small ? 200 : 2104;
  const Sizes sizes{{"groups", 3},
                    {"m", m},
                    {"n", !is_forward ? 8
                          : small     ? 72
                                      : 1000},
                    {"k", is_forward ? 160 : 8}};
  const Numbers offsets{0, std::floor(0.7 * static_cast<double>(m)),
                        std::floor(0.7 * static_cast<double>(m)), static_cast<double>(m)};
  std::vector calls{op.example(bf16, sizes), gathering(op.example(bf16, sizes))};
  if (is_forward) calls.push_back(gathering(in_blocks(op, sizes)));
  std::vector<SampleGroup> groups;
  for (const Target family : is_forward ? families_on(target) : std::vector{Target::sm_90a}) {
    SampleGroup& group = groups.emplace_back(SampleGroup{name_in_family(family, op.name), {}});
    for (const OpArguments& call : calls)
      group.samples.push_back({is_forward ? call.with("portable", family == Target::sm_80) : call,
                               {},
                               2 * bf16_tolerance,
                               "",
                               {{"offsets", offsets}}});
  }
  return groups;
}

std::vector<Numbers> expected_groups(const OpArguments& call, const ReadTensor& read) {
  const bool is_gated = !call.op().find("b");
  const auto& first = std::get<TensorView>(call[0]);
  const auto k = first.extent(1);
  const auto n = call.tensor("out").extent(1);
  const Numbers rows = scaled_operand(call, first, is_gated ? "scale_x" : "scale_a", read);
  const Numbers weights =
      is_gated ? scaled_operand(call, call.tensor("w_gate"), "scale_gate", read)
               : scaled_operand(call, call.tensor("b").transposed(), "scale_b", read);
  const Numbers up =
      is_gated ? scaled_operand(call, call.tensor("w_up"), "scale_up", read) : Numbers();
  const auto* gather = std::get_if<TensorView>(&call.at("gather"));
  const Numbers places = gather != nullptr ? read(*gather) : Numbers();
  const Numbers offsets = read(call.tensor("offsets"));
  const auto part = [](const Numbers& all, std::int64_t index, std::int64_t size) {
    return Numbers(all.begin() + index * size, all.begin() + (index + 1) * size);
  };
  Numbers out;
  for (std::size_t group = 0; group + 1 < offsets.size(); ++group) {
    Numbers own;
    for (auto row = static_cast<std::size_t>(offsets[group]);
         row < static_cast<std::size_t>(offsets[group + 1]); ++row)
      std::ranges::copy(
          part(rows, gather != nullptr ? std::llround(places[row]) : static_cast<std::int64_t>(row),
               k),
          std::back_inserter(own));
    if (own.empty()) continue;
    const auto of = [&](const Numbers& all) {
      return part(all, static_cast<std::int64_t>(group), n * k);
    };
    const std::size_t count = own.size() / static_cast<std::size_t>(k);
    std::ranges::copy(is_gated ? reference::reference_swiglu(own, of(weights), of(up), count,
                                                             static_cast<std::size_t>(n))
                               : reference::reference_product(own, of(weights), count,
                                                              static_cast<std::size_t>(n)),
                      std::back_inserter(out));
  }
  return {out};
}

std::vector<OpArguments> further_grouped_calls(const Op& op) {
  const Sizes sizes{{"groups", 8}, {"m", 4096}, {"n", 4096}, {"k", 4096}};
  if (op.find("d_out")) return {gathering(op.example(f16, sizes))};
  return {gathering(op.example(f16, sizes)), in_blocks(op, sizes), gathering(in_blocks(op, sizes)),
          op.example(bf16, {{"m", 64}})};
}

}  // namespace

Examples grouped_examples() {
  std::vector<Size> sizes = examples().sizes;
  sizes.push_back({"groups", 8, "groups of rows"});
  return {.types = {bf16, f16},
          .sizes = sizes,
          .inputs = grouped_inputs,
          .to_precompile = plain_call,
          .samples = grouped_samples,
          .reference = expected_groups,
          .further_calls = further_grouped_calls};
}

Examples grouped_backward_examples() {
  Examples backward = grouped_examples();
  backward.reference = gradients_by_differences;
  return backward;
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
