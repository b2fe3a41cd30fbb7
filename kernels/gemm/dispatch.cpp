#include "common/staging.hpp"
#include "gemm/kernel.hpp"

#include <lanewise/layout/int_tuple.hpp>
#include <lanewise/ops/catalog.hpp>

#include <algorithm>
#include <array>

namespace lanewise {
namespace kernels {
namespace {

using enum GemmSchedule;

struct Problem {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  int weights;
};

struct Candidate {
  GemmTuning tuning;
  /// The share of the tensor cores' rate that its main loop reaches.
  double efficiency;
};

constexpr auto candidates = std::to_array<Candidate>({
    {{128, 256, cooperative, 2}, 1.0},
    {{128, 192, ping_pong, 2}, 0.98},
    {{128, 128, ping_pong, 1}, 0.9},
    {{64, 128, ping_pong, 1}, 0.6},
    {{64, 64, ping_pong, 1}, 0.4},
});

std::int64_t block_count(const GemmTuning& tuning, const Problem& problem) {
  return ceil_div(problem.m, std::int64_t{tuning.tile_m} * tuning.cluster) * tuning.cluster *
         ceil_div(problem.n, tuning.tile_n / problem.weights);
}

/// In multiply-adds of the busiest multiprocessor. An epilogue costs as much as 128 more steps
/// along K, and ping-pong hides all but the last.
double estimated_cost(const Candidate& candidate, const Problem& problem, int multiprocessors) {
  const GemmTuning& tuning = candidate.tuning;
  const auto waves = static_cast<double>(ceil_div(block_count(tuning, problem), multiprocessors));
  const double epilogues = tuning.schedule == ping_pong ? 2 : waves;
  return (waves * static_cast<double>(problem.k) / candidate.efficiency + epilogues * 128) *
         tuning.tile_m * tuning.tile_n;
}

GemmTuning choose_tuning(const Problem& problem, int multiprocessors) {
  return std::ranges::min(candidates, {},
                          [&](const Candidate& candidate) {
                            return estimated_cost(candidate, problem, multiprocessors);
                          })
      .tuning;
}

void check_tuning(const Checks& checks, const GemmTuning& tuning) {
  const int rows = tuning.schedule == ping_pong ? tuning.tile_m : tuning.tile_m / 2;
  if ((rows != 64 && rows != 128) || tuning.tile_m % 64 != 0 || tuning.tile_n < 64 ||
      tuning.tile_n % 64 != 0 || tuning.tile_n > (rows == 64 ? 256 : 192) || tuning.cluster < 1 ||
      tuning.cluster > 2) {
    checks.refuse(
        "tuning with a {} x {} tile and a cluster of {} is outside what GemmTuning allows",
        tuning.tile_m, tuning.tile_n, tuning.cluster);
  }
}

/// Axis 0 if TMA can read the matrix only that way round, otherwise axis 1.
int contiguous_axis(const TensorView& matrix) {
  return !tma_can_load(matrix, 1) && tma_can_load(matrix, 0) ? 0 : 1;
}

void launch(Kernel (*make)(const GemmConfig&), const GemmConfig& config, const Problem& problem,
            const Stream& stream, std::initializer_list<LaunchArgument> arguments) {
  const Function function = stream.device().load(make, config);
  function.launch(stream, std::min(function.resident_blocks(), block_count(config.tuning, problem)),
                  arguments);
}

GemmConfig configure(const Checks& checks, Target target, DType dtype, const Problem& problem,
                     const GemmOptions& options, int multiprocessors = 132) {
  checks.half_type(dtype);
  checks.hopper(target);
  const GemmTuning tuning = options.tuning.value_or(choose_tuning(problem, multiprocessors));
  check_tuning(checks, tuning);
  if (block_count(tuning, problem) > INT32_MAX) {
    checks.refuse("an output of {} x {} has more than 2^31 tiles", problem.m, problem.n);
  }
  return {.dtype = dtype, .tuning = tuning};
}

}  // namespace

void add_gemm_variants(Variants& variants) {
  for (const DType dtype : {bf16, f16}) {
    for (const Candidate& candidate : candidates) {
      for (const int a_axis : {1, 0}) {
        variants.emplace_back(
            [=] { return gemm_swiglu_kernel({dtype, candidate.tuning, a_axis, 1}); });
        for (const int b_axis : {1, 0}) {
          variants.emplace_back(
              [=] { return gemm_kernel({dtype, candidate.tuning, a_axis, b_axis}); });
        }
      }
    }
  }
}

}  // namespace kernels

void gemm(const TensorView& a, const TensorView& b, const TensorView& out, const Stream& stream,
          const GemmOptions& options) {
  using namespace kernels;
  const Checks checks("gemm");
  checks.rank({"a", a}, 2, "[M,K]");
  checks.rank({"b", b}, 2, "[K,N]");
  const Problem problem{.m = a.extent(0), .n = b.extent(1), .k = a.extent(1), .weights = 1};
  checks.shape({"b", b}, {problem.k, problem.n}, "[K,N]");
  checks.shape({"out", out}, {problem.m, problem.n}, "[M,N]");
  checks.operands({"out", out}, {{"a", a}, {"b", b}});
  const Device& device = stream.device();
  GemmConfig config =
      configure(checks, device.target(), out.dtype(), problem, options, device.multiprocessors());
  if (out.size() == 0) return;

  const TensorView weights = b.transposed();
  config.a_axis = contiguous_axis(a);
  config.b_axis = contiguous_axis(weights);
  const Staged left = Staged::input(a, tma_can_load(a, config.a_axis), stream);
  const Staged right = Staged::input(weights, tma_can_load(weights, config.b_axis), stream);
  const Staged result = Staged::output(out, tma_can_store(out), stream);
  launch(gemm_kernel, config, problem, stream, {left.view(), right.view(), result.padded_view()});
  result.finish(stream);
}

void gemm_swiglu(const TensorView& x, const TensorView& w_gate, const TensorView& w_up,
                 const TensorView& out, const Stream& stream, const GemmOptions& options) {
  using namespace kernels;
  const Checks checks("gemm_swiglu");
  checks.rank({"x", x}, 2, "[M,K]");
  checks.rank({"w_gate", w_gate}, 2, "[N,K]");
  const Problem problem{.m = x.extent(0), .n = w_gate.extent(0), .k = x.extent(1), .weights = 2};
  checks.shape({"w_gate", w_gate}, {problem.n, problem.k}, "[N,K]");
  checks.shape({"w_up", w_up}, {problem.n, problem.k}, "[N,K]");
  checks.shape({"out", out}, {problem.m, problem.n}, "[M,N]");
  checks.operands({"out", out}, {{"x", x}, {"w_gate", w_gate}, {"w_up", w_up}});
  const Device& device = stream.device();
  GemmConfig config =
      configure(checks, device.target(), out.dtype(), problem, options, device.multiprocessors());
  if (out.size() == 0) return;

  config.a_axis = contiguous_axis(x);
  const Staged input = Staged::input(x, tma_can_load(x, config.a_axis), stream);
  const Staged gate = Staged::input(w_gate, tma_can_load(w_gate), stream);
  const Staged up = Staged::input(w_up, tma_can_load(w_up), stream);
  const Staged result = Staged::output(out, tma_can_store(out), stream);
  launch(gemm_swiglu_kernel, config, problem, stream,
         {input.view(), gate.view(), up.view(), result.padded_view()});
  result.finish(stream);
}

Kernel catalog::gemm(Target target, DType dtype, std::int64_t m, std::int64_t n, std::int64_t k) {
  using namespace kernels;
  return gemm_kernel(configure(Checks("gemm"), target, dtype, {m, n, k, 1}, {}));
}

Kernel catalog::gemm_swiglu(Target target, DType dtype, std::int64_t m, std::int64_t n,
                            std::int64_t k) {
  using namespace kernels;
  return gemm_swiglu_kernel(configure(Checks("gemm_swiglu"), target, dtype, {m, n, k, 2}, {}));
}

}  // namespace lanewise
