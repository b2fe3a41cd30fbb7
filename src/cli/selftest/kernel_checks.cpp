#include "api/placed_call.hpp"
#include "api/registry.hpp"
#include "check.hpp"

namespace lanewise::selftest {
namespace {

void check_sample(Trial& trial, const api::Sample& sample) {
  const api::Op& op = sample.arguments.op();
  const api::PlacedCall call(sample.arguments, trial.device(), [&](DType dtype, std::int64_t size) {
    if (is_float(dtype)) return trial.random(dtype, {size});
    // They serve as labels.
    Numbers few;
    while (std::ssize(few) < size) few.push_back(static_cast<double>(few.size() * 3 % 7));
    return DeviceTensor(trial.device(), dtype, {size}, few);
  });
  for (const auto& [name, numbers] : sample.inputs)
    call.memory.at(op.find(name).value()).write(numbers);
  const std::vector<Numbers> expected = op.examples.reference(
      call.arguments, [&](const TensorView& view) { return call.read(view); });
  const auto check = [&](const std::string& name, const api::OpArguments& arguments) {
    std::size_t outputs = 0;
    for (const auto& [parameter, memory] : call.memory) {
      if (op.parameters[parameter].kind != api::ParameterKind::output) continue;
      const std::string which =
          outputs == 0 ? "" : ", " + std::string(op.parameters[parameter].name);
      trial.expect(detail::text(name, sample.note, which), memory, expected.at(outputs++),
                   sample.tolerance, [&](const Device& on) { op.run(arguments, on.stream()); });
    }
  };
  if (sample.tunings.empty()) check(std::string(op.name), call.arguments);
  for (const std::string& tuning : sample.tunings)
    check(tuning, call.arguments.with("tuning", tuning));
}

}  // namespace

std::vector<Check> kernel_checks(Target target, bool small) {
  std::vector<Check> checks;
  for (const api::Op* op : api::library_ops()) {
    for (const api::SampleGroup& group : op->examples.samples(*op, target, small)) {
      checks.push_back({group.name, [group](Trial& trial) {
                          for (const api::Sample& sample : group.samples)
                            check_sample(trial, sample);
                        }});
    }
  }
  return checks;
}

}  // namespace lanewise::selftest
