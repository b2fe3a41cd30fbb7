// How long the simulator takes, with its checks on. It needs no GPU, and uses one core.

#include <lanewise/ops.hpp>

#include <benchmark/benchmark.h>

#include <random>

namespace {

using namespace lanewise;

DeviceTensor random_tensor(const Device& device, const Dims& shape) {
  const DeviceTensor tensor(device, bf16, shape);
  std::mt19937 random(static_cast<unsigned>(tensor.size()));
  std::normal_distribution normal;
  std::vector<double> values(static_cast<std::size_t>(tensor.size()));
  for (double& value : values) value = normal(random);
  tensor.write(values);
  return tensor;
}

void gemm_of_size(benchmark::State& state) {
  const Device device = Device::simulator(Target::sm_90a);
  const DeviceTensor a = random_tensor(device, {state.range(0), state.range(2)});
  const DeviceTensor w = random_tensor(device, {state.range(1), state.range(2)});
  const DeviceTensor out(device, bf16, {state.range(0), state.range(1)});
  while (state.KeepRunning()) gemm(a, w.transposed(), out, device.stream());
}

void attention_of_size(benchmark::State& state) {
  const Device device = Device::simulator(Target::sm_90a);
  const DeviceTensor x = random_tensor(device, {1, state.range(0), state.range(1), 128});
  const DeviceTensor out(device, bf16, x.shape());
  while (state.KeepRunning()) attention(x, x, x, out, device.stream());
}

}  // namespace

// After the first of each, ten times the work, grown in different directions.
int main(int argc, char** argv) {
  benchmark::RegisterBenchmark("gemm", gemm_of_size)
      ->ArgNames({"m", "n", "k"})
      ->Args({512, 512, 512})
      ->Args({5120, 512, 512})
      ->Args({512, 512, 5120})
      ->Unit(benchmark::kSecond);
  benchmark::RegisterBenchmark("attention", attention_of_size)
      ->ArgNames({"heads", "length"})
      ->Args({1, 512})
      ->Args({10, 512})
      ->Args({1, 1619})
      ->Unit(benchmark::kSecond);
  benchmark::Initialize(&argc, argv);
  return !benchmark::ReportUnrecognizedArguments(argc, argv) &&
                 benchmark::RunSpecifiedBenchmarks() > 0
             ? 0
             : 1;
}
