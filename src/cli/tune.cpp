#include "api/placed_call.hpp"
#include "commands.hpp"

#include <lanewise/runtime.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <random>

namespace lanewise::cli {
namespace {

/// Zeros would draw less power, and run faster, than real data.
DeviceTensor random_tensor(const Device& device, DType dtype, std::int64_t elements) {
  const DeviceTensor tensor(device, dtype, {elements});
  const DeviceTensor sample(device, dtype, {std::min<std::int64_t>(tensor.size(), 1'000'003)});
  std::mt19937 random(static_cast<unsigned>(tensor.size()));
  std::normal_distribution normal;
  std::vector<double> values(static_cast<std::size_t>(sample.size()));
  for (double& value : values) value = normal(random) / 4;
  sample.write(values);
  std::vector<std::byte> bytes(sample.buffer().size());
  sample.buffer().read(bytes);
  for (std::size_t at = 0; at < tensor.buffer().size(); at += bytes.size())
    tensor.buffer().write(
        std::span(bytes).first(std::min(bytes.size(), tensor.buffer().size() - at)), at);
  return tensor;
}

}  // namespace

void tune(const CallRequest& call, const std::string& device, const std::string& path) {
  const Device on = device == "gpu" ? Device::gpu() : Device::simulator(Target::sm_90a);
  // Learn of a file that cannot be used before the work, not after.
  on.tunings().clear();
  on.tunings().save(path);
  const api::PlacedCall placed(requested_call(call), on, std::bind_front(random_tensor, on));
  const TuningResult result = placed.arguments.op().tune(placed.arguments, on, {});
  on.tunings().save(path);
  fmt::print("{}\n", result.winner);
}

}  // namespace lanewise::cli
