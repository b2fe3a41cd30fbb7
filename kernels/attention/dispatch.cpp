#include "attention/call.hpp"

#include <lanewise/ops/catalog.hpp>

namespace lanewise {
namespace kernels {
namespace {

/// The kinds of input that soft_cap and alibi have.
void add_modifiers(AttentionConfig& config) {
  config.modifiers[0] = {soft_cap(1).without_inputs(), 2, {}};
  config.modifiers[1] = {alibi({nullptr, f32, {1}}).without_inputs(), 1, {{{f32, 1}}}};
}

std::vector<AttentionTuning> tunings_for(const AttentionConfig& config) {
  return candidate_tunings(config, {1, 1, 1, 128, 1, 1}, h100_multiprocessors);
}

/// Those that run on these tensor cores.
void add_tunings(AttentionConfig config, TensorCores cores, Variants& variants) {
  config.cores = cores;
  for (const AttentionTuning& tuning : tunings_for(config)) {
    config.tuning = tuning;
    // The split form of the decoding kernel has all that the whole one has.
    if (cores_of(tuning, cores) == cores &&
        tuning.splits == (config.decodes() && config.writes_lse ? 2 : 1))
      variants.emplace_back([=] { return attention_kernel(config); });
  }
}

}  // namespace

void add_attention_variants(Target target, Variants& variants) {
  // Every tuning in its plain form, and again with every option that needs more registers.
  for (const int depth : {64, 96, 128, 192, 256}) {
    AttentionConfig plain{.dtype = bf16, .depth = depth, .tuning = {}, .limits_right = true};
    AttentionConfig windowed{f16, depth, {}, true, true, true, true};
    AttentionConfig packed{f16, depth, {}, true, true, false, true, true, true};
    AttentionConfig paged{bf16, depth, {}, true, true, false, true, true, false, true, 16};
    add_modifiers(paged);
    for (AttentionConfig config : {plain, windowed, packed, paged}) {
      config.target = target;
      add_tunings(config, best_of(target), variants);
      if (best_of(target) != TensorCores::mma_sync)
        add_tunings(config, TensorCores::mma_sync, variants);
    }
    variants.emplace_back([=] { return join_kernel({target, bf16, depth, true, true}); });
  }
}

}  // namespace kernels

void attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& out,
               const Stream& stream, const AttentionOptions& options) {
  kernels::AttentionCall(q, k, v, out, stream.device(), options).run(stream);
}

AttentionPlan plan_attention(const TensorView& q, const TensorView& k, const TensorView& v,
                             const TensorView& out, const Device& device,
                             const AttentionOptions& options) {
  return kernels::AttentionCall(q, k, v, out, device, options).plan();
}

TuningResult tune_attention(const TensorView& q, const TensorView& k, const TensorView& v,
                            const TensorView& out, const Device& device,
                            const AttentionOptions& options, const AutotuneOptions& tuner) {
  const kernels::AttentionCall call(q, k, v, out, device, options);
  std::vector<TuningTensor> tensors{{q}, {k}, {v}, {out, TuningTensor::Use::output}};
  if (options.lse) tensors.push_back({*options.lse, TuningTensor::Use::output});
  std::vector<TuningCandidate> candidates;
  for (const AttentionTuning& tuning : call.candidates()) {
    candidates.push_back(
        {to_string(tuning), [&, tuning](const std::vector<TensorView>& t, const Stream& stream) {
           AttentionOptions forced = options;
           forced.tuning = tuning;
           forced.workspace.reset();
           if (options.lse) forced.lse = t[4];
           attention(t[0], t[1], t[2], t[3], stream, forced);
         }});
  }
  // The weights are rounded as well as the output, and differently for each tile size.
  AutotuneOptions lenient = tuner;
  if (!lenient.tolerance) lenient.tolerance = q.dtype() == f16 ? 0x1p-7 : 0x1p-4;
  return autotune(device, std::string(call.name().text()), tensors, candidates, lenient);
}

std::vector<AttentionTuning> catalog::attention_tunings(Target target,
                                                        std::int64_t head_dimension) {
  kernels::check_head_dimension(head_dimension);
  return kernels::tunings_for({.dtype = bf16,
                               .depth = kernels::tuned_depth(head_dimension),
                               .tuning = {},
                               .target = target,
                               .cores = kernels::best_of(target)});
}

Kernel catalog::attention(Target target, DType dtype, std::int64_t head_dimension,
                          const AttentionOptions& options) {
  // Views that are never read, and that lie apart.
  const Dims shape{8, 16, 4096, head_dimension};
  const TensorView inputs(nullptr, dtype, shape, {0, 0, 0, 1});
  const TensorView out(&shape, dtype, shape);
  const Device device =
      Device::simulator(target, {.multiprocessors = kernels::h100_multiprocessors});
  return kernels::AttentionCall(inputs, inputs, inputs, out, device, options).kernel();
}

}  // namespace lanewise
