#include "api/op.hpp"

#include "api/placed_call.hpp"
#include "support/checks.hpp"
#include "support/staging.hpp"

#include <lanewise/layout/int_tuple.hpp>
#include <lanewise/runtime/ahead_of_time.hpp>

#include <fmt/format.h>

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI::api {
namespace {

constexpr char any_axes = '*';
constexpr char batch_axis = '?';

std::span<const std::int64_t> extents_of(const OpArguments& arguments, std::size_t input) {
  return std::get<TensorView>(arguments[input]).shape();
}

void check_rank(const Op& op, const Parameter& input, std::span<const std::int64_t> shape) {
  const support::Checks checks(op.name);
  const bool takes_any = input.axes.starts_with(any_axes);
  const bool takes_batch = input.axes.starts_with(batch_axis);
  const std::string_view named = input.axes.substr(takes_any || takes_batch ? 1 : 0);
  if (shape.size() == named.size() || (takes_any && shape.size() > named.size()) ||
      (takes_batch && shape.size() == named.size() + 1))
    return;
  checks.refuse("'{}' has {} axes but must have {} axes, [{}]{}", input.name, shape.size(),
                named.size(), fmt::join(named, ","),
                takes_any     ? ", or more before them"
                : takes_batch ? ", or a batch axis before them"
                              : "");
}

/// Appends the axes that one letter of an output stands for.
void append_sources(const OpArguments& arguments, char letter, OutputForm& axes) {
  const Op& op = arguments.op();
  std::optional<AxisSource> batch;
  for (std::size_t i = 0; i < op.parameters.size(); ++i) {
    const Parameter& input = op.parameters[i];
    const std::size_t place = input.axes.find(letter);
    if (input.kind != ParameterKind::input || place == std::string_view::npos) continue;
    const std::span<const std::int64_t> shape = extents_of(arguments, i);
    const std::size_t end = shape.size() - (input.axes.size() - place - 1);
    if (letter != batch_axis) {
      for (std::size_t axis = letter == any_axes ? 0 : end - 1; axis < end; ++axis)
        axes.sources.at(axes.rank++) = {i, axis};
      return;
    }
    if (end == 1 && (!batch || extents_of(arguments, batch->parameter)[0] == 1)) batch = {i, 0};
  }
  if (batch) axes.sources.at(axes.rank++) = *batch;
}

std::size_t index_of(const Op& op, std::string_view name) {
  const std::optional<std::size_t> found = op.find(name);
  if (!found) support::Checks(op.name).refuse("it has no parameter '{}'", name);
  return *found;
}

}  // namespace

Given& OpArguments::operator[](std::string_view name) { return values_.at(index_of(*op_, name)); }

const Given& OpArguments::at(std::string_view name) const {
  const std::size_t i = index_of(*op_, name);
  return std::holds_alternative<std::monostate>(values_.at(i)) ? op_->parameters[i].fallback
                                                               : values_.at(i);
}

OpArguments OpArguments::with(std::string_view name, Given value) const {
  OpArguments changed = *this;
  changed[name] = std::move(value);
  return changed;
}

Op::Op(OpDescription description) : OpDescription(std::move(description)) {
  const auto require = [&](bool holds, std::string_view rule) {
    if (!holds) throw Error(ErrorKind::internal, fmt::format("the op {}: {}", name, rule));
  };
  require(parameters.size() <= OpArguments::most_parameters, "it has too many parameters");
  require(parameters.at(0).kind == ParameterKind::input, "its first parameter must be an input");
  std::string letters(same_axes);
  for (const Parameter& row : parameters) {
    require(&parameters[*find(row.name)] == &row, "two parameters have one name");
    if (row.kind == ParameterKind::input) letters += row.axes;
  }
  for (const Parameter& row : parameters) {
    require(row.axes.find_first_not_of(letters) == std::string_view::npos,
            "an output has an axis that no input has");
  }
}

void Op::with_scratch_from(const AllocateWorkspace& allocate, const std::function<void()>& call) {
  const support::Temporaries::Source source(allocate);
  call();
}

std::optional<std::size_t> Op::find(std::string_view parameter) const {
  const auto found = std::ranges::find(parameters, parameter, &Parameter::name);
  if (found == parameters.end()) return std::nullopt;
  return found - parameters.begin();
}

std::size_t Op::model_of(std::size_t output) const {
  return parameters[output].like.empty() ? 0 : index_of(*this, parameters[output].like);
}

OutputForm Op::form_of(std::size_t output, const OpArguments& arguments) const {
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].kind == ParameterKind::input && !parameters[i].axes.empty())
      check_rank(*this, parameters[i], extents_of(arguments, i));
  }
  const Parameter& row = parameters[output];
  OutputForm form{.dtype = row.dtype};
  if (row.axes == same_axes) {
    const std::size_t model = model_of(output);
    for (; form.rank < extents_of(arguments, model).size(); ++form.rank)
      form.sources.at(form.rank) = {model, form.rank};
  } else if (row.reduced_by.empty() ||
             std::get<std::string>(arguments.at(row.reduced_by)) == "none") {
    for (const char letter : row.axes) append_sources(arguments, letter, form);
  }
  if (row.adjust != nullptr) row.adjust(arguments, form);
  return form;
}

Dims Op::shape_of(const OutputForm& form, const OpArguments& arguments) {
  std::array<std::int64_t, Dims::max_rank> extents{};
  for (std::size_t i = 0; i < form.rank; ++i) {
    const AxisSource& source = form.sources.at(i);
    extents.at(i) = source.extent.value_or(0);
    for (std::size_t j = 0; !source.extent && j < source.inputs; ++j)
      extents.at(i) +=
          ceil_div(extents_of(arguments, source.parameter + j)[source.axis], source.divisor);
  }
  return {std::span(extents).first(form.rank)};
}

std::vector<Kernel> Op::launched_by(const OpArguments& arguments, Target target) const {
  std::vector<Kernel> kernels;
  const auto keep = [&](const Kernel& kernel, Grid, auto) { kernels.push_back(kernel); };
  const Device device = Device::precompiler(target, {.folder = "", .on_launch = keep});
  run(PlacedCall(arguments, device).arguments, device.stream());
  return kernels;
}

void Op::add_output(OpArguments& arguments, std::size_t output) const {
  const OutputForm form = form_of(output, arguments);
  const DType own = std::get<TensorView>(arguments[model_of(output)]).dtype();
  arguments[output] = TensorView(nullptr, form.dtype.value_or(own), shape_of(form, arguments));
}

OpArguments Op::example(DType dtype, Sizes sizes) const {
  for (const Size& size : examples.sizes) sizes.emplace(size.name, size.fallback);
  OpArguments arguments(*this);
  examples.inputs(arguments, dtype, sizes);
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const Parameter& row = parameters[i];
    const bool is_gradient = row.kind == ParameterKind::output && row.axes == same_axes &&
                             std::holds_alternative<TensorView>(arguments[model_of(i)]);
    if (row.is_result() || is_gradient) add_output(arguments, i);
  }
  return arguments;
}

}  // namespace lanewise::inline LANEWISE_ABI::api
