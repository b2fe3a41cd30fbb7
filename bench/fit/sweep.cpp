#include "../case_parts.hpp"
#include "plan.hpp"

#include <lanewise/ops.hpp>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <thread>

namespace lanewise::bench {
namespace {

class Product {
 public:
  Product(const Problem& problem, const Stream& stream, std::size_t sets)
      : problem_(problem), stream_(stream) {
    // One allocation for all the sets: hundreds would take longer than the trials.
    const auto matrices = [&](std::int64_t rows, std::int64_t columns, bool transposed) {
      const auto count = static_cast<std::int64_t>(sets) * problem.batches;
      const TensorView all = memory_.emplace_back(random_normal(
          stream, bf16, {count, transposed ? columns : rows, transposed ? rows : columns},
          static_cast<std::uint32_t>(memory_.size())));
      Views views;
      for (std::int64_t first = 0; first < count; first += problem.batches)
        views.push_back(all.slice(0, first, problem.batches));
      return views;
    };
    a_ = matrices(problem.m, problem.k, problem.transposes_a);
    w_ = matrices(problem.n * (problem.gated ? 2 : 1), problem.k, problem.transposes_w);
    out_ = matrices(problem.m, problem.n, false);
    if (problem.adds_c) c_ = matrices(problem.m, problem.n, false);
    if (problem.adds_bias) bias_ = random_normal(stream, bf16, {problem.n}, 1);
  }

  void run(const GemmTuning& tuning, std::size_t set) const {
    if (problem_.gated) {
      const auto [gate, up] = GateAndUp::halves(w_[set]);
      gemm_swiglu(a_[set], gate, up, out_[set], stream_, {.tuning = tuning});
      return;
    }
    GemmOptions options{.beta = problem_.adds_c ? 1.0F : 0.0F, .bias = bias_, .tuning = tuning};
    if (problem_.adds_c) options.c = c_[set];
    gemm(problem_.transposes_a ? a_[set].transposed() : a_[set],
         problem_.transposes_w ? w_[set] : w_[set].transposed(), out_[set], stream_, options);
  }

 private:
  Problem problem_;
  Stream stream_;
  std::vector<DeviceTensor> memory_;
  Views a_;
  Views w_;
  Views out_;
  Views c_;
  std::optional<DeviceTensor> bias_;
};

/// Small problems of the same kinds need the same kernels.
void compile(const std::vector<Timings>& plan, const Stream& stream) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::jthread> threads(std::thread::hardware_concurrency());
  std::vector<Problem> kinds;
  std::vector<Product> products;
  std::vector<std::pair<std::size_t, GemmTuning>> kernels;
  for (auto [small, trials] : plan) {
    small.batches = 1;
    small.m = small.k = 64;
    small.n = small.n % 8 == 0 ? 64 : 63;
    const auto kind = static_cast<std::size_t>(std::ranges::find(kinds, small) - kinds.begin());
    if (kind == kinds.size()) products.emplace_back(kinds.emplace_back(small), stream, 1);
    for (Trial& trial : trials) {
      trial.tuning.splits = std::min(trial.tuning.splits, 2);
      const std::pair kernel(kind, trial.tuning);
      if (std::ranges::find(kernels, kernel) == kernels.end()) kernels.push_back(kernel);
    }
  }
  fmt::print(stderr, "compiling {} kernels\n", kernels.size());
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (std::size_t i = next++; i < kernels.size(); i = next++)
        products[kernels[i].first].run(kernels[i].second, 0);
    });
  }
  threads.clear();
  stream.synchronize();
}

}  // namespace

void run_sweep(std::vector<Timings> plan) {
  // Busy about as much of the time as in the benchmarks, since power sets the clock.
  constexpr double burst_seconds = 0.0015;
  constexpr std::chrono::milliseconds pause(1);
  const Device device = Device::gpu();
  const Stream stream = device.create_stream();
  compile(plan, stream);
  fmt::print("# {}\n", device.name());
  for (Timings& timings : plan) {
    const kernels::gemm::GemmShape shape = timings.problem.shape();
    const std::int64_t elements = (shape.m + shape.n * shape.b_count) * shape.k + shape.m * shape.n;
    const std::size_t sets = rotating_sets(static_cast<double>(2 * shape.batches * elements));
    const Product product(timings.problem, stream, sets);
    for (Trial& trial : timings.trials) {
      const Graph graph(
          stream, [&](std::size_t set) { product.run(trial.tuning, set); }, sets, burst_seconds);
      std::this_thread::sleep_for(pause);
      trial.microseconds = 1e6 * graph.time();
    }
    fmt::print("{}", to_text(timings));
    (void)std::fflush(stdout);
  }
}

}  // namespace lanewise::bench
