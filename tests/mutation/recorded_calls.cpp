// These kernels need what earlier ones of their call wrote, so the call's launches are recorded,
// with the simulator's memory, and played back up to the one that is tried.

#include "mutation/recorded_calls.hpp"

#include "api/placed_call.hpp"
#include "support/training_calls.hpp"

#include <lanewise/runtime/ahead_of_time.hpp>

namespace lanewise::test {
namespace {

constexpr std::int64_t tokens = 400;
/// More than the block that cuts them into tiles has threads.
constexpr std::int64_t many_groups = 300;

struct Launch {
  Kernel kernel;
  Grid grid;
  std::vector<LaunchArgument> arguments;
};

class Recording {
 public:
  Recording(const api::OpArguments& example, const Device& device)
      : call_(example, device, [&](DType type, std::int64_t size) {
          // Offsets, a length, or anything else.
          api::Numbers numbers(static_cast<std::size_t>(size), 0);
          if (type == i32 && size == 3) numbers = {0, 70, tokens - 20};
          if (type == i32 && size == 5) numbers = {0, 512, 582, 892, 1404};
          for (std::size_t i = 0; type == i32 && size == many_groups + 1 && i < numbers.size(); ++i)
            numbers[i] = std::floor(static_cast<double>(i) / 64);
          if (type == i32 && size == 1) numbers = {tokens - 50};
          return DeviceTensor(device, type, {size}, numbers);
        }) {
    const auto keep = [&](const Kernel& kernel, Grid grid, std::span<const LaunchArgument> given) {
      launches.push_back({kernel, grid, {given.begin(), given.end()}});
    };
    const Device recorder = Device::precompiler(
        device.target(),
        {.folder = "", .multiprocessors = 1, .on_launch = keep, .cluster_blocks = 2});
    example.op().run(call_.arguments, recorder.stream(), std::nullopt, [&](std::size_t bytes) {
      return Workspace{scratch_.emplace_back(device, bytes).data(), bytes};
    });
  }

  std::vector<Launch> launches;

 private:
  api::PlacedCall call_;
  std::vector<Buffer> scratch_;
};

TensorView unplaced(DType type, const Dims& shape) { return {nullptr, type, shape}; }

/// Each has enough steps to go round its pipeline, and enough tiles for a block to take several.
std::vector<api::OpArguments> narrow_calls_on(Target target) {
  static constexpr std::int64_t n = 384;
  static constexpr std::int64_t k = 3328;
  const auto example = [](const char* op, DType type, std::int64_t m, std::int64_t depth) {
    return api::library_op(op).example(type, {{"groups", 2}, {"m", m}, {"n", n}, {"k", depth}});
  };
  const auto scaled = [&](std::int64_t m, DType type, std::int64_t columns,
                          std::int64_t rows_of_b) {
    return example("gemm", e4m3, m, k)
        .with("scale_a", unplaced(type, {m, k / columns}))
        .with("scale_b", unplaced(type, {k / columns, n / rows_of_b}));
  };
  if (target == Target::sm_100a) return {scaled(tokens, e8m0, 32, 1)};
  api::OpArguments decoding(api::library_op("attention"));
  decoding["q"] = decoding["out"] = unplaced(bf16, {1, 2, 1, 64});
  decoding["k"] = decoding["v"] = unplaced(e4m3, {1, 2, 800, 64});
  if (target != Target::sm_90a) return {decoding};
  const auto tuned = [](const api::OpArguments& call, const char* tuning) {
    return call.with("tuning", std::string(tuning));
  };
  const api::Sizes small_groups{{"groups", many_groups}, {"m", 8}, {"n", 8}, {"k", 8}};
  return {decoding,
          api::library_op("grouped_gemm").example(bf16, small_groups).with("portable", true),
          tuned(scaled(tokens, f32, 128, 128), "cooperative tile=128x256 cluster=2 axis=0"),
          tuned(scaled(16, f32, 128, 128), "split_k tile=16x64 cluster=1 axis=0 swapped"),
          tuned(example("gemm_4bit", bf16, 16, k), "split_k tile=16x128 cluster=1 axis=0 swapped"),
          tuned(example("grouped_gemm", bf16, tokens, 448).with("gather", unplaced(i32, {tokens})),
                "cooperative tile=128x128 cluster=2 axis=0"),
          // Whichever way it is walked, the last tile is whole.
          api::library_op("grouped_gemm_backward")
              .example(bf16, {{"groups", 4}, {"m", 1404}, {"n", n}, {"k", 512}})};
}

std::vector<api::OpArguments> calls_on(Target target) {
  using enum Masking;
  std::vector calls{attention_backward_call({tokens, 64, causal, false}),
                    attention_backward_call({tokens, 128, packed, true})};
  std::ranges::move(narrow_calls_on(target), std::back_inserter(calls));
  if (target != Target::sm_90a) return calls;
  // Hopper's takes one pass from 640 keys, and in order from 1100.
  for (const BackwardShape& shape : std::to_array<BackwardShape>({{tokens, 192, lengths, true},
                                                                  {tokens, 64, biased, false},
                                                                  {640, 64, none, false},
                                                                  {1100, 64, none, true}}))
    calls.push_back(attention_backward_call(shape));
  for (const auto& [rows, width] : {std::pair{70, 1024}, {6, 16384}})
    std::ranges::move(row_calls(rows, width), std::back_inserter(calls));
  for (const char* op : {"swiglu_mlp_backward", "linear_cross_entropy"})
    calls.push_back(
        api::library_op(op).example(bf16, {{"m", 256}, {"n", 768}, {"classes", 768}, {"k", 576}}));
  return calls;
}

}  // namespace

std::vector<Subject> recorded_subjects(Target target) {
  const auto open = [target](std::uint64_t seed) {
    return Device::simulator(target, {.seed = seed, .multiprocessors = 1});
  };
  std::vector<Subject> subjects;
  for (const api::OpArguments& call : calls_on(target)) {
    const std::vector<Launch> all = Recording(call, open(0)).launches;
    for (std::size_t tried = 0; tried < all.size(); ++tried) {
      if (all[tried].grid.x == 0) continue;
      const auto run = [=](const Kernel& kernel, std::uint64_t seed) {
        const Device device = open(seed);
        const Recording recording(call, device);
        for (std::size_t i = 0; i <= tried; ++i) {
          const Launch& launch = recording.launches[i];
          device.load(i == tried ? kernel : launch.kernel)
              .launch(device.stream(), launch.grid, launch.arguments);
        }
      };
      subjects.push_back({all[tried].kernel, run});
    }
  }
  return subjects;
}

}  // namespace lanewise::test
