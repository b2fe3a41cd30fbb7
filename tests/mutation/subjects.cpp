#include "mutation/subjects.hpp"

#include "mutation/mutants.hpp"

#include <lanewise/ops.hpp>

#include <set>

namespace lanewise::test {
namespace {

using detail::ir::Argument;

std::string signature(const Kernel& kernel) {
  std::string ops;
  detail::ir::for_each_op(detail::module_of(kernel).body, [&](const detail::ir::Op& op) {
    if (!synchronises(op)) return;
    ops += to_string(op.location);
    for (const detail::ir::Attribute attribute : op.attributes)
      ops += detail::text(' ', attribute.value);
  });
  return ops.empty() ? ops
                     : detail::text(kernel.name(), kernel.threads(), ' ', kernel.cluster(), ops);
}

Dims shape_for(const std::string& kernel, const Argument& argument) {
  if (kernel == "softmax") return argument.name == "summaries" ? Dims{2, 2, 1} : Dims{2, 8192};
  if (kernel == "attention")
    return {1, 1, argument.name == "k" || argument.name == "v" ? 700 : 400, argument.extents[3]};
  const std::int64_t n = kernel == "gemm" ? 768 : 384;
  if (argument.name == "a") return {1, 256, 320};
  return argument.name == "b" || argument.name.starts_with("w_") ? Dims{1, n, 320}
                                                                 : Dims{1, 256, n};
}

}  // namespace

std::vector<Kernel> distinct_kernels() {
  std::vector<Kernel> kernels;
  std::set<std::string> seen{""};
  for (const auto& variant : catalog::variants(Target::sm_90a)) {
    const Kernel kernel = variant();
    if (seen.insert(signature(kernel)).second) kernels.push_back(kernel);
  }
  return kernels;
}

std::optional<std::string> simulate(const Kernel& kernel, std::uint64_t seed) {
  const Device device = Device::simulator(Target::sm_90a, {.seed = seed, .multiprocessors = 1});
  std::vector<DeviceTensor> tensors;
  std::vector<LaunchArgument> arguments;
  for (const Argument& argument : detail::module_of(kernel).arguments) {
    if (!argument.is_tensor) {
      arguments.emplace_back(1.0);
      continue;
    }
    const Dims shape = shape_for(kernel.name(), argument);
    const bool by_columns = argument.contiguous_axis == shape.size() - 2;
    const DeviceTensor& tensor = tensors.emplace_back(
        device, argument.type, by_columns ? Dims{1, shape[2], shape[1]} : shape);
    tensor.buffer().write(std::vector<std::byte>(tensor.buffer().size()));
    arguments.emplace_back(by_columns ? tensor.transposed()
                                      : TensorView(tensor.data(), argument.type, shape));
  }
  try {
    device.load(kernel).launch(device.stream(), kernel.cluster(), arguments);
    return std::nullopt;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::fault) throw;
    return error.what();
  }
}

}  // namespace lanewise::test
