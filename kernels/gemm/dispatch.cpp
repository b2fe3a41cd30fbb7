#include "gemm/call.hpp"

#include <lanewise/ops/catalog.hpp>

namespace lanewise {
namespace kernels {
namespace {

Kernel chosen_kernel(const char* op, Target target, DType dtype, GemmProblem problem) {
  Checks(op).half_type(dtype);
  problem.cores = preferred_cores(target, false);
  GemmConfig config{dtype, dtype, choose_tuning(problem, h100_multiprocessors), target};
  if (problem.weights == 2) config.gate = GateActivation::silu;
  return gemm_kernel(config);
}

std::vector<GemmTuning> tunings_on(Target target, GemmProblem problem) {
  problem.cores = best_of(target);
  return candidate_tunings(problem, h100_multiprocessors);
}

template <class Run>
TuningResult tune(const GemmCall& call, const Device& device,
                  const std::vector<TuningTensor>& tensors, const AutotuneOptions& tuner,
                  const Run& run) {
  std::vector<TuningCandidate> candidates;
  for (const GemmTuning& tuning : call.candidates())
    candidates.push_back({to_string(tuning), std::bind_front(run, tuning)});
  return autotune(device, std::string(call.name().text()), tensors, candidates, tuner);
}

std::int64_t rows_of_each(const TensorView& weights) {
  if (weights.rank() < 2 || weights.extent(-2) % 2 != 0) {
    Checks("GateAndUp")
        .refuse("the weights have shape {} but must be [2N,K]", to_string(weights.shape()));
  }
  return weights.extent(-2) / 2;
}

}  // namespace

void add_gemm_variants(Target target, Variants& variants) {
  const auto add_tunings = [&](GemmConfig config, const GemmProblem& problem) {
    config.target = target;
    std::vector<GemmTuning> tunings = tunings_on(target, problem);
    if (best_of(target) != TensorCores::mma_sync)
      std::ranges::copy(tunings_on(Target::sm_80, problem), std::back_inserter(tunings));
    for (const GemmTuning& tuning : tunings) {
      config.tuning = tuning;
      config.ragged = tuning.schedule == GemmSchedule::portable && !config.stores_by_tma;
      variants.emplace_back([=] { return gemm_kernel(config); });
    }
  };
  const InputKind matrix{bf16, true, true, true, true};
  const InputKind per_column{bf16, true, false, true, true};
  const GemmProblem plain{1, 1, 1, 1};
  const GemmProblem transposed{1, 1, 1, 1, 1, {0}, {0}};
  add_tunings({.dtype = bf16, .out_dtype = bf16, .tuning = {}}, plain);
  add_tunings({.dtype = f16, .out_dtype = f32, .tuning = {}, .a_axis = 0, .b_axis = 0}, transposed);
  add_tunings({.dtype = bf16, .out_dtype = bf16, .tuning = {}, .stores_by_tma = false},
              {.batches = 1, .m = 1, .n = 1, .k = 1, .stores_by_tma = false});
  for (const GateActivation gate : {GateActivation::silu, GateActivation::gelu})
    add_tunings({.dtype = bf16, .out_dtype = bf16, .tuning = {}, .gate = gate}, {1, 1, 1, 1, 2});
  add_tunings({.dtype = bf16,
               .out_dtype = bf16,
               .tuning = {},
               .adds_bias = true,
               .input_count = 1,
               .inputs = {per_column}},
              plain);
  add_tunings(
      {.dtype = bf16,
       .out_dtype = bf16,
       .tuning = {},
       .scales = true,
       .adds_c = true,
       .adds_bias = true,
       .input_count = 4,
       .inputs = {InputKind(), InputKind(), matrix, per_column}},
      {.batches = 1, .m = 1, .n = 1, .k = 1, .bytes_per_element = 2, .bytes_per_column = 2});
}

}  // namespace kernels

void gemm(const TensorView& a, const TensorView& b, const TensorView& out, const Stream& stream,
          const GemmOptions& options) {
  kernels::GemmCall(a, b, out, stream.device(), options).run(stream);
}

void gemm(const TensorView& a, const TensorView& b, const TensorView& out,
          const GemmEpilogue& epilogue, std::span<const LaunchArgument> inputs,
          const Stream& stream, const GemmOptions& options) {
  kernels::GemmCall(a, b, out, stream.device(), options, &epilogue, inputs).run(stream);
}

void dual_gemm(const TensorView& a, const TensorView& b, const TensorView& b2,
               const TensorView& out, const GemmEpilogue& epilogue,
               const std::vector<LaunchArgument>& inputs, const Stream& stream,
               const GemmOptions& options) {
  kernels::GemmCall(a, b, out, stream.device(), options, &epilogue, inputs, &b2).run(stream);
}

void gemm_swiglu(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                 const TensorView& out, const Stream& stream, const GatedOptions& options) {
  kernels::GemmCall(x, w_gate, w_up, out, stream.device(), options).run(stream);
}

GemmPlan plan_gemm(const TensorView& a, const TensorView& b, const TensorView& out,
                   const Device& device, const GemmOptions& options) {
  return kernels::GemmCall(a, b, out, device, options).plan();
}

GemmPlan plan_gemm_swiglu(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                          const TensorView& out, const Device& device,
                          const GatedOptions& options) {
  return kernels::GemmCall(x, w_gate, w_up, out, device, options).plan();
}

TuningResult tune_gemm(const TensorView& a, const TensorView& b, const TensorView& out,
                       const Device& device, const GemmOptions& options,
                       const AutotuneOptions& tuner) {
  std::vector<TuningTensor> tensors{{a}, {b}, {out, TuningTensor::Use::output}};
  const bool reads_c = options.beta != 0 && options.c;
  if (reads_c) tensors.push_back({*options.c});
  if (options.bias) tensors.push_back({*options.bias});
  return kernels::tune(
      kernels::GemmCall(a, b, out, device, options), device, tensors, tuner,
      [&](const GemmTuning& tuning, const std::vector<TensorView>& t, const Stream& stream) {
        GemmOptions forced{.alpha = options.alpha, .beta = options.beta, .tuning = tuning};
        if (reads_c) forced.c = t[3];
        if (options.bias) forced.bias = t.back();
        gemm(t[0], t[1], t[2], stream, forced);
      });
}

TuningResult tune_gemm_swiglu(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                              const TensorView& out, const Device& device,
                              const GatedOptions& options, const AutotuneOptions& tuner) {
  return kernels::tune(
      kernels::GemmCall(x, w_gate, w_up, out, device, options), device,
      {{x}, {w_gate}, {w_up}, {out, TuningTensor::Use::output}}, tuner,
      [&](const GemmTuning& tuning, const std::vector<TensorView>& t, const Stream& stream) {
        gemm_swiglu(t[0], t[1], t[2], t[3], stream,
                    {.activation = options.activation, .tuning = tuning});
      });
}

GateAndUp GateAndUp::halves(const TensorView& weights) {
  const std::int64_t rows = kernels::rows_of_each(weights);
  return {.gate = weights.slice(-2, 0, rows), .up = weights.slice(-2, rows, rows)};
}

GateAndUp GateAndUp::interleaved(const TensorView& weights) {
  kernels::rows_of_each(weights);
  return {.gate = weights.every(-2, 2), .up = weights.every(-2, 2, 1)};
}

std::vector<GemmTuning> catalog::gemm_tunings(Target target) {
  return kernels::tunings_on(target, {1, 1, 1, 1, 1});
}

std::vector<GemmTuning> catalog::gemm_swiglu_tunings(Target target) {
  return kernels::tunings_on(target, {1, 1, 1, 1, 2});
}

Kernel catalog::gemm(Target target, DType dtype, std::int64_t m, std::int64_t n, std::int64_t k) {
  return kernels::chosen_kernel("gemm", target, dtype, {1, m, n, k, 1});
}

Kernel catalog::gemm_swiglu(Target target, DType dtype, std::int64_t m, std::int64_t n,
                            std::int64_t k) {
  return kernels::chosen_kernel("gemm_swiglu", target, dtype, {1, m, n, k, 2});
}

}  // namespace lanewise
