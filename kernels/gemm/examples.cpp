#include "gemm/examples.hpp"

#include "gemm/config.hpp"
#include "gemm/tuning.hpp"
#include "reference/reference.hpp"

#include <lanewise/ops/catalog.hpp>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::gemm {
namespace {

using namespace api;

constexpr GemmShape plain_shape{.batches = 1, .m = 1, .n = 1, .k = 1};
constexpr GemmShape gated_shape{.batches = 1, .m = 1, .n = 1, .k = 1, .b_count = 2};

std::vector<GemmTuning> tunings_on(Target target, GemmShape shape) {
  shape.cores = best_tensor_cores(target);
  return tunings_for_any_extents(shape);
}

Kernel chosen_kernel(const char* op, Target target, DType dtype, GemmShape shape) {
  Checks(op).half_type(dtype);
  shape.cores = preferred_cores(target, false);
  shape.has_workspace = false;
  GemmConfig config{.dtype = dtype,
                    .out_dtype = dtype,
                    .tuning = choose_tuning(shape, h100_multiprocessors),
                    .target = target};
  if (shape.b_count == 2) config.gate = GateActivation::silu;
  return gemm_kernel(config);
}

std::vector<Size> matrix_sizes() {
  return {
      {"m", 4096, "rows"}, {"n", 4096, "columns of the output"}, {"k", 4096, "length of the sums"}};
}

/// Weights are stored [N,K].
void plain_inputs(OpArguments& arguments, DType dtype, const Sizes& sizes) {
  arguments["a"] = unplaced(dtype, {sizes.at("m"), sizes.at("k")});
  arguments["b"] = unplaced(dtype, {sizes.at("n"), sizes.at("k")}).transposed();
}

void gated_inputs(OpArguments& arguments, DType dtype, const Sizes& sizes) {
  arguments["x"] = unplaced(dtype, {sizes.at("m"), sizes.at("k")});
  arguments["w_gate"] = arguments["w_up"] = unplaced(dtype, {sizes.at("n"), sizes.at("k")});
}

bool is_gated(const Op& op) { return op.find("w_gate").has_value(); }

std::vector<std::string> tuning_texts(const Op& op, Target target) {
  return texts_of(tunings_on(target, is_gated(op) ? gated_shape : plain_shape));
}

/// NVFP4's have no sign.
std::map<std::string_view, Numbers> positive_scales(const OpArguments& call) {
  std::map<std::string_view, Numbers> given;
  for (std::size_t i = 0; i < call.op().parameters.size(); ++i) {
    const std::string_view name = call.op().parameters[i].name;
    const auto* view = std::get_if<TensorView>(&call[i]);
    if (view == nullptr || !name.starts_with("scale_") || view->dtype() != e4m3) continue;
    for (std::int64_t j = 0; j < view->size(); ++j)
      given[name].push_back(static_cast<double>(1 + j % 7) / 4);
  }
  return given;
}

std::vector<OpArguments> to_precompile(const Op& op, Target target, DType dtype,
                                       const Sizes& /*sizes*/) {
  std::vector<OpArguments> calls;
  for (const std::string& tuning : tuning_texts(op, target)) {
    const OpArguments call = op.example(dtype).with("tuning", tuning);
    calls.push_back(call);
    if (!is_gated(op))
      calls.push_back(call.with("bias", unplaced(dtype, {call.tensor("out").extent(1)})));
  }
  return calls;
}

/// On a GPU there are enough tiles for each block to take several.
std::vector<SampleGroup> samples(const Op& op, Target target, bool small) {
  const std::int64_t m = small ? 136 : 2104;
  const std::int64_t n = small ? 72 : 4200;
  const std::int64_t k = small ? 72 : 200;
  const OpArguments call = op.example(bf16, {{"m", m}, {"n", n}, {"k", k}});
  std::vector<SampleGroup> groups;
  for (const Target family : families_on(target)) {
    const std::vector<std::string> tunings = tuning_texts(op, family);
    groups.push_back({name_in_family(family, op.name), {{call, tunings, bf16_tolerance}}});
    for (const OpArguments& narrow : narrow_calls(op, {{"m", m}, {"n", n}, {"k", 288}})) {
      groups.back().samples.push_back({narrow.with("portable", family == Target::sm_80),
                                       {},
                                       bf16_tolerance,
                                       ", " + to_string(std::get<TensorView>(narrow[0]).dtype()),
                                       positive_scales(narrow)});
    }
    if (is_gated(op)) continue;
    const OpArguments transposed =
        call.with("a", unplaced(bf16, {k, m}).transposed()).with("b", unplaced(bf16, {k, n}));
    groups.back().samples.push_back({transposed, tunings, bf16_tolerance, ", transposed"});
  }
  return groups;
}

std::vector<Numbers> expected(const OpArguments& call, const ReadTensor& read) {
  const auto m = static_cast<std::size_t>(call.tensor("out").extent(0));
  const auto n = static_cast<std::size_t>(call.tensor("out").extent(1));
  const auto operand = [&](std::string_view name, std::string_view scales) {
    return scaled_operand(call, name == "b" ? call.tensor(name).transposed() : call.tensor(name),
                          scales, read);
  };
  if (is_gated(call.op())) {
    return {reference::reference_swiglu(operand("x", "scale_x"), operand("w_gate", "scale_gate"),
                                        operand("w_up", "scale_up"), m, n)};
  }
  return {reference::reference_product(operand("a", "scale_a"), operand("b", "scale_b"), m, n)};
}

std::vector<OpArguments> further_calls(const Op& op) {
  std::vector<OpArguments> calls = narrow_calls(op, {{"m", 4096}, {"n", 4096}, {"k", 4096}});
  std::ranges::move(narrow_calls(op, {{"m", 16}, {"n", 4096}, {"k", 4096}}),
                    std::back_inserter(calls));
  calls.push_back(calls[0]
                      .with("out", unplaced(e4m3, {4096, 4096}))
                      .with("out_scales", unplaced(f32, {4096, 32})));
  for (const std::int64_t n : {4096, 16384}) {
    calls.push_back(
        op.example(bf16, {{"m", 16}, {"n", n}, {"k", 4096}}).with("constant_weights", true));
  }
  return calls;
}

/// With the target's own tunings, and the portable ones.
void add_tunings(std::vector<Variant>& variants, GemmConfig config, const GemmShape& shape) {
  std::vector<GemmTuning> tunings = tunings_on(config.target, shape);
  if (best_tensor_cores(config.target) != TensorCores::mma_sync)
    std::ranges::copy(tunings_on(Target::sm_80, shape), std::back_inserter(tunings));
  for (const GemmTuning& tuning : tunings) {
    config.tuning = tuning;
    // Such a kernel has no epilogue, so each variant would be the same.
    if (tuning.splits > 1 && (config.input_count > 0 || !config.stores_by_tma)) continue;
    config.ragged = tuning.schedule == GemmSchedule::portable && !config.stores_by_tma;
    variants.push_back(
        {.trace = [config] { return config.for_product(gemm_kernel); }, .uses_tensor_cores = true});
  }
}

std::vector<Variant> plain_variants(Target target) {
  const InputKind number;
  const InputKind per_column{
      .dtype = bf16, .is_tensor = true, .varies_by_column = true, .pairs = true};
  InputKind matrix = per_column;
  matrix.varies_by_row = true;
  matrix.stageable = target == Target::sm_90a;

  std::vector<Variant> all{{std::bind_front(repack_kernel, target)}};
  const auto add = [&](const auto& change) {
    GemmConfig config{.dtype = bf16, .out_dtype = bf16, .tuning = {}, .target = target};
    GemmShape shape = plain_shape;
    change(config, shape);
    add_tunings(all, config, shape);
    if (target == Target::sm_90a) all.push_back({std::bind_front(combine_kernel, config)});
  };
  add([](GemmConfig&, GemmShape&) {});
  add([](GemmConfig& config, GemmShape& shape) {
    config.dtype = f16;
    config.out_dtype = f32;
    config.a_axis = config.b_axis = shape.a.axis = shape.b.axis = 0;
  });
  add([](GemmConfig& config, GemmShape& shape) {
    config.stores_by_tma = shape.stores_by_tma = false;
  });
  add([&](GemmConfig& config, GemmShape&) {
    config.adds_bias = true;
    config.input_count = 1;
    config.inputs = {per_column};
  });
  add([&](GemmConfig& config, GemmShape& shape) {
    config.scales = config.adds_c = config.adds_bias = true;
    config.input_count = 4;
    config.inputs = {number, number, matrix, per_column};
    shape.bytes_per_element = shape.bytes_per_column = held_bytes(bf16);
    shape.stageable_bytes = byte_width(bf16);
  });
  return all;
}

std::vector<Variant> gated_variants(Target target) {
  std::vector<Variant> all;
  for (const GateActivation gate : {GateActivation::silu, GateActivation::gelu}) {
    add_tunings(all,
                {.dtype = bf16, .out_dtype = bf16, .tuning = {}, .target = target, .gate = gate},
                gated_shape);
  }
  return all;
}

}  // namespace

Examples examples() {
  return {.types = {bf16, f16},
          .sizes = matrix_sizes(),
          .inputs = plain_inputs,
          .to_precompile = to_precompile,
          .samples = samples,
          .reference = expected,
          .variants = plain_variants,
          .further_calls = further_calls};
}

Examples swiglu_examples() {
  Examples gated = examples();
  gated.inputs = gated_inputs;
  gated.variants = gated_variants;
  return gated;
}

}  // namespace kernels::gemm

std::vector<GemmTuning> catalog::gemm_tunings(Target target) {
  std::vector<GemmTuning> tunings = kernels::gemm::tunings_on(target, kernels::gemm::plain_shape);
  // A caller may force any of these with no workspace.
  std::erase_if(tunings, [](const GemmTuning& tuning) { return tuning.splits > 1; });
  return tunings;
}

std::vector<GemmTuning> catalog::gemm_swiglu_tunings(Target target) {
  return kernels::gemm::tunings_on(target, kernels::gemm::gated_shape);
}

Kernel catalog::gemm(Target target, DType dtype, std::int64_t m, std::int64_t n, std::int64_t k) {
  return kernels::gemm::chosen_kernel("gemm", target, dtype,
                                      {.batches = 1, .m = m, .n = n, .k = k});
}

Kernel catalog::gemm_swiglu(Target target, DType dtype, std::int64_t m, std::int64_t n,
                            std::int64_t k) {
  return kernels::gemm::chosen_kernel("gemm_swiglu", target, dtype,
                                      {.batches = 1, .m = m, .n = n, .k = k, .b_count = 2});
}

}  // namespace lanewise::inline LANEWISE_ABI
