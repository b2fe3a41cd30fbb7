#include "commands.hpp"

#include <lanewise/ops.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <random>

namespace lanewise::cli {
namespace {

/// Zeros would draw less power, and run faster, than real data.
DeviceTensor random_matrix(const Device& device, DType dtype, std::int64_t rows,
                           std::int64_t columns) {
  const DeviceTensor matrix(device, dtype, {rows, columns});
  const DeviceTensor sample(device, dtype, {std::min<std::int64_t>(matrix.size(), 1'000'003)});
  std::mt19937 random(static_cast<unsigned>(matrix.size()));
  std::normal_distribution normal;
  std::vector<double> values(static_cast<std::size_t>(sample.size()));
  for (double& value : values) value = normal(random) / 4;
  sample.write(values);
  std::vector<std::byte> bytes(sample.buffer().size());
  sample.buffer().read(bytes);
  for (std::size_t at = 0; at < matrix.buffer().size(); at += bytes.size())
    matrix.buffer().write(
        std::span(bytes).first(std::min(bytes.size(), matrix.buffer().size() - at)), at);
  return matrix;
}

TuningResult tune_op(const EmitRequest& request, const Device& device) {
  const DType dtype = requested_type(request);
  if (request.op == "softmax") {
    const DeviceTensor x = random_matrix(device, dtype, request.m, request.width);
    return tune_softmax(x, x, device);
  }
  const bool gated = request.op == "gemm_swiglu";
  const DeviceTensor x = random_matrix(device, dtype, request.m, request.k);
  const DeviceTensor w = random_matrix(device, dtype, request.n * (gated ? 2 : 1), request.k);
  const DeviceTensor out(device, dtype, {request.m, request.n});
  if (!gated) return tune_gemm(x, w.transposed(), out, device);
  const GateAndUp weights = GateAndUp::halves(w);
  return tune_gemm_swiglu(x, weights.gate, weights.up, out, device);
}

}  // namespace

void tune(const EmitRequest& request, const std::string& device) {
  const Device on = device == "gpu" ? Device::gpu() : Device::simulator(Target::sm_90a);
  // Learn of a file that cannot be used before the work, not after.
  on.tunings().clear();
  on.tunings().save(request.output);
  const TuningResult result = tune_op(request, on);
  on.tunings().save(request.output);
  fmt::print("{}\n", result.winner);
}

}  // namespace lanewise::cli
