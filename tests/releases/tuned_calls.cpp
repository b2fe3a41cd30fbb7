// Built against a release and given `write`, it tunes a call of each op into a file. Built against
// any later library and given `read`, it checks that each of them gets its winner from that file.
//
//   tuned_calls write|read FILE

#include <lanewise/ops.hpp>

#include <fstream>
#include <iostream>
#include <iterator>

using namespace lanewise;

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const Device device = Device::simulator(Target::sm_90a);
  const auto ones = [&](const Dims& shape) {
    const DeviceTensor tensor(device, bf16, shape);
    tensor.write(std::vector<double>(static_cast<std::size_t>(tensor.size()), 1));
    return tensor;
  };
  const DeviceTensor x = ones({24, 264});
  const DeviceTensor y = ones({24, 264});
  const DeviceTensor w = ones({40, 264});
  const DeviceTensor out = ones({24, 40});
  const DeviceTensor q = ones({1, 2, 100, 64});
  const DeviceTensor mixed = ones({1, 2, 100, 64});
  const GemmOptions portable{.bias = w.slice(1, 0, 1).transposed(), .portable = true};

  if (std::string_view(argv[1]) == "write") {
    tune_softmax(x, y, device);
    tune_gemm(x, w.transposed(), out, device);
    tune_gemm(x, w.transposed(), out, device, portable);
    tune_gemm_swiglu(x, w, w, out, device);
    tune_attention(q, q, q, mixed, device, {.causal = true});
    device.tunings().save(argv[2]);
    return 0;
  }

  const auto tunings = [&] {
    return std::vector{to_string(plan_softmax(x, y, device).tuning),
                       to_string(plan_gemm(x, w.transposed(), out, device).tuning),
                       to_string(plan_gemm(x, w.transposed(), out, device, portable).tuning),
                       to_string(plan_gemm_swiglu(x, w, w, out, device).tuning),
                       to_string(plan_attention(q, q, q, mixed, device, {.causal = true}).tuning)};
  };
  const std::vector<std::string> untuned = tunings();
  bool passed = device.tunings().load(argv[2]) == untuned.size();
  const std::vector<std::string> tuned = tunings();
  std::ifstream file(argv[2]);
  const std::string stored(std::istreambuf_iterator<char>(file), {});
  for (std::size_t i = 0; i < tuned.size(); ++i) {
    // A winner that is also the library's own choice would prove nothing.
    if (tuned[i] != untuned[i] && stored.find('"' + tuned[i] + '"') != std::string::npos) continue;
    std::cerr << "call " << i << " has '" << tuned[i] << "', and untuned '" << untuned[i] << "'\n";
    passed = false;
  }
  return passed ? 0 : 1;
}
