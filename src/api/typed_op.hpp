#pragma once

// An Op made from a Call, the class that checks and plans one call of it:
//
//   Call(the required tensors in their rows' order..., device, options)
//   plan().workspace_bytes, run(stream), and kernel() unless the largest will do
//   name() and candidates(), if it can be tuned, and the options have a `tuning`

#include "api/op.hpp"
#include "api/parameter_rows.hpp"

#include <utility>

namespace lanewise::inline LANEWISE_ABI::api {

template <class Struct>
std::vector<std::byte> c_bytes_of(const Struct& defaults) {
  const auto* first = reinterpret_cast<const std::byte*>(&defaults);
  return {first, first + sizeof(Struct)};
}

/// Runs a call with one tuning, on the tuner's copies of its tensors.
using RunTuning = std::function<void(const std::string& tuning,
                                     const std::vector<TensorView>& tensors, const Stream& stream)>;

inline TuningResult tune_call(const auto& call, const Device& device,
                              const std::vector<TuningTensor>& tensors, const RunTuning& run,
                              const AutotuneOptions& tuner) {
  std::vector<TuningCandidate> candidates;
  for (const auto& tuning : call.candidates()) {
    const std::string text = support::tuning_text(tuning);
    candidates.push_back({text, std::bind_front(run, text)});
  }
  return autotune(device, std::string(call.name().text()), tensors, candidates, tuner);
}

template <class Call, class Options, std::size_t RequiredTensors>
class TypedOp final : public Op {
 public:
  using Tensors = std::array<TensorView, RequiredTensors>;
  using Op::run;

  explicit TypedOp(OpDescription description) : Op(std::move(description)) {
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].is_required) required_.push_back(i);
    }
    if (required_.size() != RequiredTensors)
      throw Error(ErrorKind::internal, fmt::format("{}: its rows and its Call disagree", name));
  }

  [[nodiscard]] std::size_t workspace_bytes(const OpArguments& arguments,
                                            const Device& device) const override {
    return prepare(tensors_of(arguments), device, options_of(arguments)).plan().workspace_bytes;
  }

  void run(const OpArguments& arguments, const Stream& stream,
           const std::optional<Workspace>& workspace,
           const AllocateWorkspace& allocate) const override {
    const Tensors tensors = tensors_of(arguments);
    Options options = options_of(arguments);
    if constexpr (requires { options.workspace; }) options.workspace = workspace;
    Call call = prepare(tensors, stream.device(), options);
    if constexpr (requires { options.workspace; }) {
      if (const std::size_t bytes = allocate && !workspace ? call.plan().workspace_bytes : 0) {
        options.workspace = allocate(bytes);
        prepare(tensors, stream.device(), options).run(stream);
        return;
      }
    }
    with_scratch_from(allocate, [&] { call.run(stream); });
  }

  [[nodiscard]] Kernel kernel(const OpArguments& arguments, const Device& device) const override {
    if constexpr (requires(Call call) { call.kernel(); }) {
      return prepare(tensors_of(arguments), device, options_of(arguments)).kernel();
    } else {
      return std::ranges::max(launched_by(arguments, device.target()), {}, [](const Kernel& each) {
        return detail::module_of(each).values.size();
      });
    }
  }

  [[nodiscard]] TuningResult tune(const OpArguments& arguments, const Device& device,
                                  const AutotuneOptions& tuner) const override {
    if constexpr (requires(Call call) { call.candidates(); }) {
      return tune(tensors_of(arguments), device, options_of(arguments), tuner);
    } else {
      support::Checks(name).refuse("it has nothing to tune");
    }
  }

  [[nodiscard]] TuningResult tune(const Tensors& given, const Device& device,
                                  const Options& options, AutotuneOptions tuner) const {
    if (tuning_roundings && !tuner.tolerance && is_float(given[0].dtype()))
      tuner.tolerance = *tuning_roundings * unit_roundoff(given[0].dtype());
    const auto run = [&](const std::string& tuning, const std::vector<TensorView>& copies,
                         const Stream& stream) {
      const Tensors tensors = gathered([&](std::size_t i) { return copies[i]; });
      prepare(tensors, stream.device(), retargeted(options, tuning, copies)).run(stream);
    };
    return tune_call(prepare(given, device, options), device, tuning_tensors(given, options), run,
                     tuner);
  }

  /// The required tensors, and then those among the options.
  [[nodiscard]] std::vector<TuningTensor> tuning_tensors(const Tensors& given,
                                                         const Options& options) const {
    std::vector<TuningTensor> tensors;
    const auto add = [&](const Parameter& row, const TensorView& view) {
      using enum TuningTensor::Use;
      tensors.push_back({view, row.kind == ParameterKind::output ? output : input});
    };
    for (std::size_t i = 0; i < RequiredTensors; ++i) add(parameters[required_[i]], given.at(i));
    for (const Parameter& row : parameters) {
      if (has_tensor(row, options)) add(row, std::get<TensorView>(row.get(&options)));
    }
    return tensors;
  }

  /// The options with this tuning, on the tuner's copies of `tuning_tensors`.
  [[nodiscard]] Options retargeted(Options options, const std::string& tuning,
                                   const std::vector<TensorView>& copies) const {
    if constexpr (requires { options.workspace; }) options.workspace.reset();
    parameters[find("tuning").value()].set(&options, tuning, name);
    std::size_t next = RequiredTensors;
    for (const Parameter& row : parameters) {
      if (has_tensor(row, options)) row.set(&options, copies[next++], name);
    }
    return options;
  }

 private:
  /// The call may refer to all three.
  static Call prepare(const Tensors& tensors, const Device& device, const Options& options) {
    return std::apply([&](const auto&... each) { return Call(each..., device, options); }, tensors);
  }

  static Tensors gathered(const auto& tensor) {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return Tensors{tensor(I)...};
    }(std::make_index_sequence<RequiredTensors>());
  }

  static bool has_tensor(const Parameter& row, const Options& options) {
    return row.is_tensor() && row.get != nullptr &&
           std::holds_alternative<TensorView>(row.get(&options));
  }

  [[nodiscard]] Tensors tensors_of(const OpArguments& arguments) const {
    return gathered([&](std::size_t i) { return std::get<TensorView>(arguments[required_[i]]); });
  }

  [[nodiscard]] Options options_of(const OpArguments& arguments) const {
    Options options;
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      if (parameters[i].set != nullptr && !std::holds_alternative<std::monostate>(arguments[i]))
        parameters[i].set(&options, arguments[i], name);
    }
    return options;
  }

  std::vector<std::size_t> required_;
};

}  // namespace lanewise::inline LANEWISE_ABI::api
