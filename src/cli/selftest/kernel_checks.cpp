#include "check.hpp"

#include <lanewise/ops.hpp>

#include <fmt/format.h>

#include <cmath>
#include <cstdlib>

namespace lanewise::selftest {
namespace {

/// A few roundings of bf16.
constexpr double tolerance = 0x1p-6;

void check_softmax(Trial& trial, DType dtype) {
  for (const SoftmaxTuning& tuning : catalog::softmax_tunings(trial.device().target(), dtype)) {
    const std::int64_t width = std::int64_t{tuning.threads} * tuning.values * tuning.cluster - 3;
    if (trial.device().is_simulator() && width > 1 << 15) continue;
    const DeviceTensor x = trial.random(dtype, {3, width});
    const DeviceTensor y(trial.device(), dtype, x.shape());
    trial.expect(to_string(tuning), y, reference_softmax(x.read(), static_cast<std::size_t>(width)),
                 dtype == f32 ? 1e-5 : tolerance,
                 [&](const Device& on) { softmax(x, y, on.stream(), {.tuning = tuning}); });
  }
}

/// On a GPU there are enough tiles for each block to take several.
void check_gemm(Trial& trial, Target family, bool gated) {
  const bool is_small = trial.device().is_simulator();
  const std::int64_t m = is_small ? 136 : 2104;
  const std::int64_t n = is_small ? 72 : 4200;
  const std::int64_t k = is_small ? 72 : 200;
  const DeviceTensor a = trial.random(bf16, {m, k});
  const DeviceTensor w = trial.random(bf16, {n, k});
  const DeviceTensor up = trial.random(bf16, {n, k});
  const DeviceTensor out(trial.device(), bf16, {m, n});
  const auto rows = static_cast<std::size_t>(m);
  const auto columns = static_cast<std::size_t>(n);
  if (gated) {
    const Numbers expected = reference_swiglu(a.read(), w.read(), up.read(), rows, columns);
    for (const GemmTuning& tuning : catalog::gemm_swiglu_tunings(family)) {
      trial.expect(to_string(tuning), out, expected, tolerance, [&](const Device& on) {
        gemm_swiglu(a, w, up, out, on.stream(), {.tuning = tuning});
      });
    }
    return;
  }
  const Numbers expected = reference_product(a.read(), w.read(), rows, columns);
  const auto by_columns = [&](const DeviceTensor& matrix) {
    const Numbers values = matrix.read();
    const auto length = static_cast<std::size_t>(matrix.extent(0));
    Numbers moved(values.size());
    for (std::size_t i = 0; i < moved.size(); ++i)
      moved[i] = values[i % length * static_cast<std::size_t>(k) + i / length];
    return DeviceTensor(trial.device(), bf16, {k, matrix.extent(0)}, moved);
  };
  const DeviceTensor a_by_columns = by_columns(a);
  const DeviceTensor b = by_columns(w);
  for (const GemmTuning& tuning : catalog::gemm_tunings(family)) {
    trial.expect(to_string(tuning), out, expected, tolerance, [&](const Device& on) {
      gemm(a, w.transposed(), out, on.stream(), {.tuning = tuning});
    });
    trial.expect(to_string(tuning) + ", transposed", out, expected, tolerance,
                 [&](const Device& on) {
                   gemm(a_by_columns.transposed(), b, out, on.stream(), {.tuning = tuning});
                 });
  }
}

void check_attention(Trial& trial, Target family, std::int64_t depth) {
  const bool is_small = trial.device().is_simulator();
  const AttentionProblem problem{1, is_small ? 1 : 80, is_small ? 70 : 300, is_small ? 140 : 450,
                                 depth};
  const DeviceTensor q = trial.random(bf16, {1, problem.heads, problem.queries, depth});
  const DeviceTensor k = trial.random(bf16, {1, problem.heads, problem.keys, depth});
  const DeviceTensor v = trial.random(bf16, k.shape());
  const DeviceTensor out(trial.device(), bf16, q.shape());
  // Scores spread widely enough for the sums to be rescaled.
  const float scale = 3 / std::sqrt(static_cast<float>(depth));
  const Numbers expected = reference_attention(q.read(), k.read(), v.read(), problem, true, scale);
  for (const AttentionTuning& tuning : catalog::attention_tunings(family, depth)) {
    trial.expect(to_string(tuning), out, expected, 2 * tolerance, [&](const Device& on) {
      attention(
          q, k, v, out, on.stream(),
          {.causal = true, .scale = scale, .tuning = tuning, .portable = family == Target::sm_80});
    });
  }
}

}  // namespace

std::vector<Check> kernel_checks(Target target) {
  std::vector<Check> checks;
  for (const DType dtype : {bf16, f32})
    checks.push_back(
        {"softmax " + to_string(dtype), [=](Trial& trial) { check_softmax(trial, dtype); }});
  std::vector families{Target::sm_80};
  const char* portable = std::getenv("LANEWISE_PORTABLE");
  if (target != Target::sm_80 && target != Target::sm_120 &&
      (portable == nullptr || std::string_view(portable) != "1"))
    families.insert(families.begin(), target);
  for (const Target family : families) {
    const std::string kind = family == Target::sm_80 ? "portable " : "";
    checks.push_back({kind + "gemm", [=](Trial& trial) { check_gemm(trial, family, false); }});
    checks.push_back(
        {kind + "gemm_swiglu", [=](Trial& trial) { check_gemm(trial, family, true); }});
    for (const std::int64_t depth : {64, 96, 128, 192, 256}) {
      if (has_tensor_memory(family) && depth > 128) continue;
      checks.push_back({fmt::format("{}attention D={}", kind, depth),
                        [=](Trial& trial) { check_attention(trial, family, depth); }});
    }
  }
  return checks;
}

}  // namespace lanewise::selftest
