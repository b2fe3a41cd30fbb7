#pragma once

// A library op with its types erased. Its planning and tuning, the tool's commands, the self-test,
// and its C, Python and PyTorch entries all follow from this.

#include "api/parameter.hpp"
#include "support/allocate_workspace.hpp"

#include <lanewise/ops/workspace.hpp>
#include <lanewise/runtime/autotune.hpp>

#include <array>
#include <functional>
#include <map>
#include <span>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::api {

class Op;

/// The arguments of one call, by name. It allocates nothing.
class LANEWISE_API OpArguments {
 public:
  static constexpr std::size_t most_parameters = 34;

  explicit OpArguments(const Op& op) : op_(&op) {}

  [[nodiscard]] const Op& op() const { return *op_; }
  Given& operator[](std::size_t parameter) { return values_.at(parameter); }
  const Given& operator[](std::size_t parameter) const { return values_.at(parameter); }
  Given& operator[](std::string_view name);

  /// What was given, or else the default.
  [[nodiscard]] const Given& at(std::string_view name) const;
  [[nodiscard]] const TensorView& tensor(std::string_view name) const {
    return std::get<TensorView>(at(name));
  }
  [[nodiscard]] OpArguments with(std::string_view name, Given value) const;

 private:
  const Op* op_;
  std::array<Given, most_parameters> values_;
};

/// An extent of an example, which the tool takes as an option.
struct Size {
  std::string_view name;
  std::int64_t fallback;
  std::string_view meaning;
  /// Whether kernels are compiled for each value, so that `precompile` takes a list.
  bool specialises = false;
  /// A plain call does not have it.
  bool only_to_precompile = false;
};
using Sizes = std::map<std::string_view, std::int64_t>;

using Numbers = std::vector<double>;
/// A tensor's elements, in row-major order.
using ReadTensor = std::function<Numbers(const TensorView&)>;

/// A call for the self-test to check with each of these tunings, or with none.
struct Sample {
  OpArguments arguments;
  std::vector<std::string> tunings;
  /// Relative to each element's size plus the typical one.
  double tolerance;
  std::string note{};
  /// Inputs that cannot be random, by name.
  std::map<std::string_view, Numbers> inputs{};
};
struct SampleGroup {
  std::string name;
  std::vector<Sample> samples;
};

struct Variant {
  std::function<Kernel()> trace;
  bool uses_tensor_cores = false;
};

/// Calls that need no user. Their tensors are dense, and have no memory yet.
struct Examples {
  /// Of the first input.
  std::vector<DType> types;
  std::vector<Size> sizes;
  /// Gives a plain call its inputs.
  void (*inputs)(OpArguments& arguments, DType dtype, const Sizes& sizes);
  /// Calls that between them need every kernel that plain calls of any size do.
  std::vector<OpArguments> (*to_precompile)(const Op& op, Target target, DType dtype,
                                            const Sizes& sizes);
  /// They are small for a simulator.
  std::vector<SampleGroup> (*samples)(const Op& op, Target target, bool small);
  /// Each output that the call has, in float64.
  std::vector<Numbers> (*reference)(const OpArguments& arguments, const ReadTensor& read);
  /// Every tuning that the op can choose, under a spread of types and options. Without this, they
  /// are the kernels of the calls to precompile.
  std::vector<Variant> (*variants)(Target target) = nullptr;

  /// Calls with other types than a plain one has. Their kernels are variants too.
  std::vector<OpArguments> (*further_calls)(const Op& op) = nullptr;

  /// Otherwise the calls to precompile have only the sizes that they were asked for.
  [[nodiscard]] bool covers_any_size() const { return variants != nullptr; }
};

struct OpDescription {
  std::string_view name;
  /// Python's docstring.
  std::string_view summary;
  /// In the order of PyTorch's schema, so a new one goes last.
  std::vector<Parameter> parameters;
  /// How many of them Python takes by position.
  std::size_t positional;
  /// The C options struct as its DEFAULTS make it.
  std::vector<std::byte> c_defaults;
  /// By how many roundings of the first input's type its tunings may differ, if not the tuner's
  /// own.
  std::optional<double> tuning_roundings{};
  /// An option with which a call leaves part of its outputs as they were, or adds to them.
  std::string_view writes_part_with{};
  Examples examples;
};

using support::AllocateWorkspace;

class LANEWISE_API Op : public OpDescription {
 public:
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;
  virtual ~Op() = default;

  [[nodiscard]] std::optional<std::size_t> find(std::string_view parameter) const;
  /// The input whose type and device a new output has.
  [[nodiscard]] std::size_t model_of(std::size_t output) const;
  /// It looks only at the inputs' types and ranks, and which extents are 1, so it serves symbolic
  /// shapes too.
  [[nodiscard]] OutputForm form_of(std::size_t output, const OpArguments& arguments) const;
  [[nodiscard]] static Dims shape_of(const OutputForm& form, const OpArguments& arguments);

  /// A plain call with its required outputs, and each gradient that it can give. Sizes that are
  /// left out have their defaults.
  [[nodiscard]] OpArguments example(DType dtype, Sizes sizes = {}) const;
  /// Gives the call this output, with no memory yet.
  void add_output(OpArguments& arguments, std::size_t output) const;

  [[nodiscard]] virtual std::size_t workspace_bytes(const OpArguments& arguments,
                                                    const Device& device) const = 0;
  virtual void run(const OpArguments& arguments, const Stream& stream,
                   const std::optional<Workspace>& workspace,
                   const AllocateWorkspace& allocate) const = 0;
  void run(const OpArguments& arguments, const Stream& stream) const {
    run(arguments, stream, std::nullopt, {});
  }
  /// The one that does most of the call's work.
  [[nodiscard]] virtual Kernel kernel(const OpArguments& arguments, const Device& device) const = 0;
  [[nodiscard]] virtual TuningResult tune(const OpArguments& arguments, const Device& device,
                                          const AutotuneOptions& tuner) const = 0;
  /// All that a call like this one would launch, in order. Its tensors need no memory.
  [[nodiscard]] std::vector<Kernel> launched_by(const OpArguments& arguments, Target target) const;

  /// With no `allocate`, it comes from the stream's pool.
  static void with_scratch_from(const AllocateWorkspace& allocate,
                                const std::function<void()>& call);

 protected:
  explicit Op(OpDescription description);
};

}  // namespace lanewise::inline LANEWISE_ABI::api
