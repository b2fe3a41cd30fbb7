// Checks a fused call, and hands it to what runs it.

#include "levels/tensor/derivation.hpp"
#include "levels/tensor/row_call.hpp"
#include "levels/tensor/shapes.hpp"
#include "levels/tensor/stages.hpp"

namespace lanewise::inline LANEWISE_ABI {
namespace levels {
namespace {

using support::Checks;

const TensorView* tensor_in(const LaunchArgument& argument) {
  return std::get_if<TensorView>(&argument.content());
}

/// Those that nothing uses become numbers.
std::vector<LaunchArgument> checked_inputs(const Graph& graph,
                                           const std::vector<LaunchArgument>& inputs,
                                           std::size_t outputs) {
  const Checks checks(graph.name);
  if (inputs.size() != graph.input_count() || outputs != graph.outputs.size()) {
    checks.refuse("it takes {} input(s) and {} output(s), but got {} and {}", graph.input_count(),
                  graph.outputs.size(), inputs.size(), outputs);
  }
  const auto check_exact = [&]<class T>(const T& number) {
    if constexpr (std::is_integral_v<T>) {
      if (static_cast<long double>(static_cast<float>(number)) != static_cast<long double>(number))
        checks.refuse(
            "numbers arrive as f32, which cannot hold {}; declare the parameter as "
            "TensorScalar<i64>",
            number);
    }
  };
  std::vector<LaunchArgument> used(inputs.size(), 0);
  for (const Graph::Node& node : graph.nodes) {
    if (node->kind != NodeKind::input) continue;
    const LaunchArgument& input = used[node->index] = inputs[node->index];
    if (graph.number_types[node->index] == f32) std::visit(check_exact, input.content());
    if (tensor_in(input) != nullptr && tensor_in(input)->dtype() == boolean)
      checks.refuse("'input {}' holds booleans; pass them as u8", node->index);
  }
  return used;
}

/// The view in this shape, from which it may lack axes of extent 1.
TensorView in_shape(const Checks& checks, support::Named tensor, const Shape& shape,
                    std::string_view whose) {
  Dims strides = shape;
  int given = 0;
  bool fits = true;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const std::int64_t extent = strides[axis];
    const bool is_given = given < tensor.view.rank() && tensor.view.extent(given) == extent;
    fits = fits && (is_given || extent == 1);
    strides[axis] = is_given ? tensor.view.stride(given++) : 0;
  }
  if (!fits || given < tensor.view.rank()) checks.shape(tensor, shape, whose);
  return {tensor.view.data(), tensor.view.dtype(), shape, strides};
}

TensorView checked_output(const Checks& checks, support::Named output, const Shape& result) {
  if (output.view.dtype() == boolean)
    checks.refuse("'{}' holds booleans; pass them as u8", output.name);
  const TensorView view = in_shape(checks, output, result, "the shape of its result");
  checks.writable({output.name, view});
  return view;
}

/// Whether one kernel that walks along the rows can do it all. Gives the shape that it walks.
std::optional<Shape> shape_of_one_walk(const Graph& graph, const Shapes& shapes,
                                       const std::vector<LaunchArgument>& inputs) {
  std::optional<Shape> all = graph.walks_rows() ? std::optional(Shape{1}) : std::nullopt;
  for (const LaunchArgument& input : inputs)
    all = all ? broadcast_shape(*all, shape_of(input)) : all;
  for (std::size_t i = 0; all && i < graph.outputs.size(); ++i) {
    const Shape& result = shapes[graph.outputs[i]];
    Shape rows = *all;
    rows.back() = result.back();
    if (broadcast_shape(result, Shape(rows.size(), 1)) != rows) return std::nullopt;
  }
  return all;
}

void plan_call(const std::shared_ptr<const detail::FusedDefinition>& definition,
               const std::vector<LaunchArgument>& inputs, const std::vector<TensorView>& outputs,
               const FusedOptions& options, Launches& launches,
               const std::vector<std::string>& names = {}) {
  const Graph& graph = definition->graph;
  const Checks checks(graph.name);
  std::vector<LaunchArgument> operands = checked_inputs(graph, inputs, outputs.size());
  const Shapes shapes(graph, operands);
  const std::optional<Shape> walked = shape_of_one_walk(graph, shapes, operands);
  const auto name_of = [&](std::size_t i) {
    if (!names.empty()) return names[i];
    return i < inputs.size() ? fmt::format("input {}", i)
                             : fmt::format("output {}", i - inputs.size());
  };
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Shape& result = shapes[graph.outputs[i]];
    const std::string name = name_of(operands.size());
    const TensorView output = checked_output(checks, {name, outputs[i]}, result);
    for (std::size_t other = 0; other < operands.size() && output.data() != nullptr; ++other) {
      if (tensor_in(operands[other]) == nullptr) continue;
      // All of a row's threads read what it has only one of.
      const bool may_be_same = walked && other < inputs.size() && result.back() == walked->back();
      const std::string theirs = name_of(other);
      may_be_same ? checks.same_or_apart({name, output}, {theirs, *tensor_in(operands[other])})
                  : checks.apart({name, output}, {theirs, *tensor_in(operands[other])});
    }
    operands.emplace_back(output);
  }
  if (walked) {
    launch_rows({definition, std::move(operands)}, launches, options.tuning);
  } else {
    launch_stages(*definition, shapes, operands, launches, options.tuning);
  }
}

/// With no axis of extent 1.
TensorView squeezed(const TensorView& view) {
  Shape shape;
  Shape strides;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.extent(axis) == 1) continue;
    shape.push_back(view.extent(axis));
    strides.push_back(view.stride(axis));
  }
  return {view.data(), view.dtype(), shape, strides};
}

void plan_backward(const detail::FusedDefinition& forward, std::vector<LaunchArgument> operands,
                   const std::vector<std::optional<LaunchArgument>>& output_gradients,
                   const std::vector<std::optional<TensorView>>& input_gradients,
                   const FusedOptions& options, Launches& launches) {
  const Graph& graph = forward.graph;
  const Checks checks(graph.name);
  const Shapes shapes(graph, checked_inputs(graph, operands, output_gradients.size()));
  if (input_gradients.size() != operands.size()) {
    checks.refuse("it takes {} input(s), but got gradients for {}; leave one out as {{}}",
                  operands.size(), input_gradients.size());
  }
  std::vector<std::string> names;
  names.reserve(2 * operands.size() + output_gradients.size());
  for (std::size_t i = 0; i < operands.size(); ++i) names.push_back(fmt::format("input {}", i));
  const auto checked = [&](const char* of, std::size_t i, const TensorView& view,
                           const Shape& shape) {
    const support::Named gradient{names.emplace_back(fmt::format("{} {}'s gradient", of, i)), view};
    checks.float_type(gradient);
    return in_shape(checks, gradient, shape, fmt::format("the shape of that {}", of));
  };
  std::vector<bool> has_gradient;
  for (const std::optional<LaunchArgument>& given : output_gradients) {
    const std::size_t i = has_gradient.size();
    has_gradient.push_back(given.has_value());
    if (!given) continue;
    const TensorView* view = tensor_in(*given);
    if (view == nullptr) names.emplace_back();
    operands.push_back(view != nullptr ? checked("output", i, *view, shapes[graph.outputs[i]])
                                       : *given);
  }
  std::vector<bool> wanted;
  std::vector<TensorView> outputs;
  for (const std::optional<TensorView>& given : input_gradients) {
    const std::size_t i = wanted.size();
    wanted.push_back(given.has_value());
    if (!given) continue;
    const TensorView* view = tensor_in(operands[i]);
    if (const DType type = view != nullptr ? view->dtype() : graph.number_types[i]; !is_float(type))
      checks.refuse("input {} is {}, and only a float has a gradient", i, to_string(type));
    outputs.push_back(squeezed(checked("input", i, *given, shape_of(operands[i]))));
  }
  const bool gives_outputs = !options.outputs.empty();
  if (gives_outputs && options.outputs.size() != graph.outputs.size())
    checks.refuse("it has {} output(s), but got {}", graph.outputs.size(), options.outputs.size());
  for (std::size_t i = 0; i < options.outputs.size(); ++i) {
    names.push_back(fmt::format("output {}", i));
    outputs.push_back(options.outputs[i]);
  }
  if (std::ranges::all_of(outputs, [](const TensorView& view) { return view.size() == 0; })) return;
  plan_call(backward_of(forward, shapes, operands, {has_gradient, wanted, gives_outputs}), operands,
            outputs, options, launches, names);
}

}  // namespace
}  // namespace levels

void Fused::backward(const std::vector<LaunchArgument>& inputs,
                     const std::vector<std::optional<LaunchArgument>>& output_gradients,
                     const std::vector<std::optional<TensorView>>& input_gradients,
                     const Stream& stream, const FusedOptions& options) const {
  levels::Launches launches(stream, lease_);
  levels::plan_backward(*definition_, inputs, output_gradients, input_gradients, options, launches);
  launches.run();
}

std::vector<Kernel> Fused::backward_kernels(
    Target target, const std::vector<LaunchArgument>& inputs,
    const std::vector<std::optional<LaunchArgument>>& output_gradients,
    const std::vector<std::optional<TensorView>>& input_gradients,
    const FusedOptions& options) const {
  levels::Launches launches(target);
  levels::plan_backward(*definition_, inputs, output_gradients, input_gradients, options, launches);
  return launches.traced;
}

void Fused::operator()(const std::vector<LaunchArgument>& inputs,
                       const std::vector<TensorView>& outputs, const Stream& stream,
                       const FusedOptions& options) const {
  const levels::Graph& graph = definition_->graph;
  if (!options.outputs.empty())
    support::Checks(graph.name).refuse("only `backward` takes outputs among its options");
  if (definition_->matmul)
    return definition_->matmul->run(
        graph.name, levels::checked_inputs(graph, inputs, outputs.size()), outputs, stream);
  levels::Launches launches(stream, lease_);
  levels::plan_call(definition_, inputs, outputs, options, launches);
  launches.run();
}

std::vector<Kernel> Fused::kernels(Target target, const std::vector<LaunchArgument>& inputs,
                                   const std::vector<TensorView>& outputs,
                                   const FusedOptions& options) const {
  if (definition_->matmul)
    support::Checks(definition_->graph.name)
        .refuse("it runs as the library's GEMM; see catalog::gemm");
  levels::Launches launches(target);
  levels::plan_call(definition_, inputs, outputs, options, launches);
  return launches.traced;
}

Kernel Fused::kernel(Target target, const std::vector<LaunchArgument>& inputs,
                     const std::vector<TensorView>& outputs, const FusedOptions& options) const {
  const std::vector<Kernel> traced = kernels(target, inputs, outputs, options);
  if (traced.size() == 1) return traced[0];
  // Rows that lie across memory are quicker in several kernels, but one will do.
  if (!options.tuning && definition_->graph.walks_rows())
    return kernel(target, inputs, outputs, {support::two_pass_tuning});
  support::Checks(definition_->graph.name)
      .refuse("this call runs {} kernels; ask for kernels()", traced.size());
}

}  // namespace lanewise::inline LANEWISE_ABI
