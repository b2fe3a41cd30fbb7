// A tensor-parallel MLP, with a rank on each GPU. Each holds a slice of the hidden units, so it
// computes a part of every output, and NCCL adds the parts. Runs on all the GPUs that it can see.

#include <lanewise/ops.hpp>

#include <nccl.h>

#include <cmath>
#include <cstdio>
#include <random>
#include <stdexcept>

using namespace lanewise;
using Numbers = std::vector<double>;

namespace {

constexpr std::int64_t tokens = 64;
constexpr std::int64_t width = 512;
constexpr std::int64_t units_on_each = 768;

void check(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetErrorString(result));
}

/// Multiples of 1/256, which bf16 holds exactly.
Numbers random_numbers(std::int64_t count, int seed) {
  std::mt19937 random(static_cast<unsigned>(seed));
  Numbers numbers(static_cast<std::size_t>(count));
  for (double& number : numbers) number = std::uniform_int_distribution(-64, 64)(random) / 256.0;
  return numbers;
}

struct Rank {
  explicit Rank(int ordinal) : number(ordinal) {}

  void queue_part() const {
    gemm_swiglu(x, gate, up, hidden, stream);
    gemm(hidden, down, out, stream);
  }

  /// The same on the host, in float64.
  void add_part(Numbers& sums) const {
    const Numbers in = x.read(), g = gate.read(), u = up.read(), d = down.read();
    for (std::size_t token = 0; token < tokens; ++token) {
      for (std::size_t unit = 0; unit < units_on_each; ++unit) {
        double a = 0, b = 0;
        for (std::size_t i = 0; i < width; ++i) {
          a += in[token * width + i] * g[unit * width + i];
          b += in[token * width + i] * u[unit * width + i];
        }
        const double activated = a / (1 + std::exp(-a)) * b;
        for (std::size_t i = 0; i < width; ++i)
          sums[token * width + i] += activated * d[unit * width + i];
      }
    }
  }

  [[nodiscard]] DeviceTensor weights(int which) const {
    return {device,
            bf16,
            {units_on_each, width},
            random_numbers(units_on_each * width, 3 * number + which)};
  }

  int number;
  Device device = Device::gpu(number);
  Stream stream = device.create_stream();
  DeviceTensor x{device, bf16, {tokens, width}, random_numbers(tokens * width, 0)};
  DeviceTensor gate = weights(1), up = weights(2), down = weights(3);
  DeviceTensor hidden{device, bf16, {tokens, units_on_each}};
  /// In f32, so that the parts are rounded only once they have been added.
  DeviceTensor out{device, f32, {tokens, width}};
};

bool run(int gpus) {
  std::vector<ncclComm_t> communicators(static_cast<std::size_t>(gpus));
  check(ncclCommInitAll(communicators.data(), gpus, nullptr));
  std::vector<Rank> ranks;
  ranks.reserve(communicators.size());
  for (int i = 0; i < gpus; ++i) ranks.emplace_back(i);

  // Every part is queued first, since loading a kernel can wait for a collective that has begun.
  for (const Rank& rank : ranks) rank.queue_part();
  check(ncclGroupStart());
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    void* sums = ranks[i].out.data();
    check(ncclAllReduce(sums, sums, tokens * width, ncclFloat, ncclSum, communicators[i],
                        static_cast<cudaStream_t>(ranks[i].stream.handle())));
  }
  check(ncclGroupEnd());

  Numbers expected(tokens * width);
  for (const Rank& rank : ranks) rank.add_part(expected);
  double wrong = 0, size = 0;
  for (const Rank& rank : ranks) {
    const Numbers actual = rank.out.read();
    for (std::size_t i = 0; i < actual.size(); ++i) {
      wrong += std::pow(actual[i] - expected[i], 2);
      size += std::pow(expected[i], 2);
    }
  }
  for (ncclComm_t communicator : communicators) check(ncclCommDestroy(communicator));
  std::printf("%d GPU(s): relative error %.1e\n", gpus, std::sqrt(wrong / size));
  return std::sqrt(wrong / size) < 0x1p-8;
}

}  // namespace

int main() {
  if (Device::gpu_count() > 0) return run(Device::gpu_count()) ? 0 : 1;
  std::puts("This example needs a GPU.");
  return 77;
}
