#include "attention/examples.hpp"

#include "attention/call.hpp"
#include "reference/reference.hpp"

#include <lanewise/ops/catalog.hpp>

#include <cmath>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::attention {
namespace {

using namespace api;

constexpr std::array tuned_head_dims{64, 96, 128, 192, 256};

std::vector<AttentionTuning> tunings_for(const AttentionConfig& config, TensorCores cores) {
  // Few enough queries for the decoding kernel to be among them.
  const AttentionShape shape{.sequences = 1,
                             .heads = 1,
                             .key_heads = 1,
                             .queries = 128,
                             .keys = 1,
                             .visible_keys = 1,
                             .cores = cores};
  return candidate_tunings(config, shape, h100_multiprocessors);
}

void inputs(OpArguments& arguments, DType dtype, const Sizes& sizes) {
  const auto size_or = [&](const char* name, const char* other) {
    return sizes.at(sizes.at(name) > 0 ? name : other);
  };
  const std::int64_t batch = sizes.at("batch");
  const std::int64_t head_dim = sizes.at("head-dim");
  arguments["q"] = unplaced(dtype, {batch, sizes.at("heads"), sizes.at("m"), head_dim});
  arguments["k"] = arguments["v"] =
      unplaced(dtype, {batch, size_or("kv-heads", "heads"), size_or("keys", "m"), head_dim});
}

/// Each of the usual ways to give sequences of different lengths.
std::vector<OpArguments> with_tables(const OpArguments& dense, std::int64_t page_keys) {
  if (page_keys < 1) checks.refuse("a page cannot have {} keys", page_keys);
  const TensorView& q = dense.tensor("q");
  const std::int64_t batch = q.extent(0);
  const TensorView lengths = unplaced(i32, {batch});
  const TensorView offsets = unplaced(i32, {batch + 1});
  const TensorView rows = unplaced(q.dtype(), {q.extent(2), q.extent(1), q.extent(3)});
  const TensorView pages = unplaced(q.dtype(), {batch, q.extent(1), page_keys, q.extent(3)});
  const OpArguments packed = dense.with("q", rows).with("out", rows).with("query_offsets", offsets);
  std::vector calls{packed.with("k", rows).with("v", rows).with("key_offsets", offsets)};
  for (const OpArguments& queries : {dense, packed}) {
    const OpArguments cached = queries.with("kv_lengths", lengths);
    calls.push_back(cached);
    calls.push_back(
        cached.with("k", pages).with("v", pages).with("page_table", unplaced(i32, {batch, 1})));
  }
  return calls;
}

std::vector<OpArguments> to_precompile(const Op& op, Target target, DType dtype,
                                       const Sizes& sizes) {
  check_head_dimension(sizes.at("head-dim"), "v", widest_values);
  std::vector<OpArguments> calls;
  const auto add = [&](const OpArguments& call, bool has_tables) {
    const AttentionConfig config{.dtype = dtype,
                                 .head_dim = tuned_head_dim(sizes.at("head-dim")),
                                 .value_dim = tuned_value_dim(sizes.at("head-dim")),
                                 .has_key_lengths = has_tables};
    for (const auto& tuning : texts_of(tunings_for_any_shape(config, best_tensor_cores(target)))) {
      for (const bool causal : {false, true})
        calls.push_back(call.with("tuning", tuning).with("causal", causal));
    }
  };
  const OpArguments dense = op.example(dtype, sizes);
  add(dense, false);
  for (const OpArguments& call : with_tables(dense, sizes.at("page-size"))) add(call, true);
  return calls;
}

std::vector<SampleGroup> samples(const Op& op, Target target, bool small) {
  std::vector<SampleGroup> groups;
  for (const Target family : families_on(target)) {
    for (const int head_dim : {64, 96, 128, 192, 256, widest_values}) {
      if (has_tensor_memory(family) && head_dim > widest_in_tensor_memory) continue;
      const Sizes sizes{{"batch", 1},
                        {"heads", small ? 1 : 80},
                        {"m", small ? 70 : 300},
                        {"keys", small ? 140 : 450},
                        {"head-dim", head_dim}};
      // Scores spread widely enough for the accumulator to be rescaled.
      const float scale = 3 / std::sqrt(static_cast<float>(head_dim));
      const OpArguments call = op.example(bf16, sizes)
                                   .with("causal", true)
                                   .with("scale", double{scale})
                                   .with("portable", family == Target::sm_80);
      groups.push_back(
          {name_in_family(family, fmt::format("attention D={}", head_dim)),
           {{call, texts_of(catalog::attention_tunings(family, head_dim)), 2 * bf16_tolerance}}});
    }
  }
  return groups;
}

std::vector<Numbers> expected(const OpArguments& call, const ReadTensor& read) {
  const TensorView& q = call.tensor("q");
  const TensorView& k = call.tensor("k");
  return {reference::reference_attention(read(q), read(k), read(call.tensor("v")),
                                         {.batch = q.extent(0),
                                          .heads = q.extent(1),
                                          .queries = q.extent(2),
                                          .keys = k.extent(2),
                                          .head_dim = q.extent(3)},
                                         std::get<bool>(call.at("causal")),
                                         std::get<double>(call.at("scale")))};
}

/// The plain form, and then every option that needs more registers.
std::vector<AttentionConfig> forms_of(Target target, int head_dim) {
  const AttentionConfig plain{
      .dtype = bf16, .head_dim = head_dim, .limits_right = true, .target = target};
  AttentionConfig windowed = plain;
  windowed.limits_left = windowed.writes_lse = true;

  AttentionConfig packed = windowed;
  packed.dtype = f16;
  packed.has_query_offsets = packed.has_key_offsets = true;

  AttentionConfig paged = windowed;
  paged.has_query_offsets = paged.has_key_lengths = paged.has_page_table = true;
  paged.modifiers[0] = {.modifier = soft_cap(1).without_inputs(), .input_count = 2};
  paged.modifiers[1] = {.modifier = alibi(unplaced(f32, {1})).without_inputs(),
                        .input_count = 1,
                        .inputs = {{{.dtype = f32, .rank = 1}}}};

  windowed.dtype = f16;
  windowed.top_left = true;
  return {plain, windowed, packed, paged};
}

/// Those that run on these tensor cores.
void add_tunings(std::vector<Variant>& variants, const AttentionConfig& form, TensorCores cores,
                 int page_keys) {
  for (const AttentionTuning& tuning : tunings_for(form, cores)) {
    AttentionConfig config = form;
    apply_tuning(config, tuning, cores, page_keys);
    // The balanced form of the decoding kernel has nearly all that the others have.
    const int splits = !config.decodes()     ? tuning.splits
                       : config.has_tables() ? AttentionTuning::balanced
                       : config.writes_lse   ? 2
                                             : 1;
    if (config.cores == cores && tuning.splits == splits)
      variants.push_back(
          {.trace = [=] { return attention_kernel(config); }, .uses_tensor_cores = true});
  }
}

/// For a server's usual batch, and then for one with every option that it reads.
void add_schedulers(std::vector<Variant>& variants, Target target) {
  AttentionConfig usual{.dtype = bf16,
                        .head_dim = 128,
                        .limits_right = true,
                        .has_query_offsets = true,
                        .has_key_lengths = true,
                        .has_page_table = true,
                        .target = target};
  AttentionConfig windowed = usual;
  windowed.limits_left = windowed.has_key_offsets = true;
  windowed.has_page_table = false;
  const TensorCores cores = best_tensor_cores(target);
  apply_tuning(usual, {mixed_queries, 128, AttentionTuning::balanced}, cores, 16);
  apply_tuning(windowed, {decoding_queries, 64, AttentionTuning::balanced}, cores, 16);
  for (const AttentionConfig& config : {usual, windowed})
    variants.push_back({[=] { return schedule_kernel(config); }});
}

/// What serving needs besides, for one pair of head dimensions.
std::vector<AttentionConfig> serving_forms(Target target, int head_dim, int value_dim) {
  const AttentionConfig biased{.dtype = bf16,
                               .head_dim = head_dim,
                               .value_dim = value_dim,
                               .bias = {{.dtype = bf16, .pairs = true}},
                               .mask = {{.dtype = u8, .pairs = true}},
                               .target = target};
  AttentionConfig paged = biased;
  paged.bias = paged.mask = std::nullopt;
  paged.limits_left = paged.limits_right = paged.writes_lse = true;
  paged.has_query_offsets = paged.has_key_lengths = paged.has_page_table = true;
  paged.sinks = f32;
  paged.values_in_keys = paged.is_wide() && value_dim < head_dim;
  return {biased, paged};
}

std::vector<Variant> variants(Target target) {
  std::vector<Variant> all;
  const auto add = [&](const AttentionConfig& form, int page_keys) {
    add_tunings(all, form, best_tensor_cores(target), page_keys);
    if (best_tensor_cores(target) != TensorCores::mma_sync)
      add_tunings(all, form, TensorCores::mma_sync, page_keys);
  };
  for (const auto& [head_dim, value_dim] :
       {std::pair{64, 64}, {128, 128}, {192, 128}, {320, 256}, {576, 512}}) {
    for (const AttentionConfig& form : serving_forms(target, head_dim, value_dim))
      add(form, head_dim == widest_keys ? 64 : 1);
  }
  for (const int head_dim : tuned_head_dims) {
    for (const AttentionConfig& form : forms_of(target, head_dim)) add(form, 16);
  }
  for (const int head_dim : {64, 128, 256}) {
    const AttentionConfig dropping{.dtype = bf16,
                                   .head_dim = head_dim,
                                   .limits_right = true,
                                   .writes_lse = true,
                                   .drops = true,
                                   .target = target};
    add_tunings(all, dropping, TensorCores::mma_sync, 16);
  }
  add_schedulers(all, target);
  for (const int value_dim : {64, 96, 128, 192, 256, widest_values}) {
    for (const bool balances : {false, true}) {
      const CombineConfig combine{.target = target,
                                  .dtype = bf16,
                                  .value_dim = value_dim,
                                  .writes_lse = true,
                                  .has_query_offsets = true,
                                  .sinks = bf16,
                                  .balances = balances};
      all.push_back({[=] { return combine_kernel(combine); }});
    }
  }
  return all;
}

std::vector<OpArguments> fp8_cache_calls(const Op& op) {
  std::vector<OpArguments> calls;
  for (const std::int64_t depth : {64, 128, 256}) {
    OpArguments call(op);
    call["q"] = call["out"] = unplaced(bf16, {4, 32, 1, depth});
    call["k"] = call["v"] = unplaced(e4m3, {4, 8, 4096, depth});
    call["k_scale"] = call["v_scale"] = unplaced(f32, {8});
    calls.insert(
        calls.end(),
        {call,
         call.with("kv_lengths", unplaced(i32, {4})).with("page_table", unplaced(i32, {4, 1}))});
  }
  return calls;
}

}  // namespace

Examples examples() {
  return {.types = {bf16, f16},
          .sizes = {{"batch", 8, "sequences"},
                    {"heads", 16, "heads of q"},
                    {"kv-heads", 0, "heads of k and v, by default as many"},
                    {"m", 4096, "queries in a sequence"},
                    {"keys", 0, "keys in a sequence, by default as many"},
                    {.name = "head-dim",
                     .fallback = 128,
                     .meaning = "head dimension",
                     .specialises = true},
                    {.name = "page-size",
                     .fallback = 16,
                     .meaning = "page size",
                     .specialises = true,
                     .only_to_precompile = true}},
          .inputs = inputs,
          .to_precompile = to_precompile,
          .samples = samples,
          .reference = expected,
          .variants = variants,
          .further_calls = fp8_cache_calls};
}

}  // namespace kernels::attention

std::vector<AttentionTuning> catalog::attention_tunings(Target target,
                                                        std::int64_t head_dimension) {
  using namespace kernels::attention;
  check_head_dimension(head_dimension, "v", widest_values);
  return tunings_for({.dtype = bf16,
                      .head_dim = tuned_head_dim(head_dimension),
                      .value_dim = tuned_value_dim(head_dimension),
                      .target = target},
                     best_tensor_cores(target));
}

Kernel catalog::attention(Target target, DType dtype, std::int64_t head_dimension,
                          const AttentionOptions& options) {
  // Views that are never read, and that lie apart.
  const Dims shape{8, 16, 4096, head_dimension};
  const TensorView inputs(nullptr, dtype, shape, {0, 0, 0, 1});
  const TensorView out(&shape, dtype, shape);
  const Device device = Device::simulator(target, {.multiprocessors = api::h100_multiprocessors});
  return kernels::attention::AttentionCall(inputs, inputs, inputs, out, device, options).kernel();
}

}  // namespace lanewise::inline LANEWISE_ABI
