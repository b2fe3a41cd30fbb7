// Checks a fused call, and puts its tensors in the terms of a kernel over rows.

#include "levels/tensor/row_kernel.hpp"
#include "support/checks.hpp"
#include "support/row_tuning.hpp"
#include "support/tensor_cores.hpp"

#include <bit>
#include <numeric>

namespace lanewise::inline LANEWISE_ABI {
namespace levels {
namespace {

using support::Checks;

/// What an element takes in shared memory, at least.
constexpr int narrowest_bytes = 2;

void check_inputs(const Graph& graph, const std::vector<LaunchArgument>& inputs,
                  std::size_t outputs) {
  const auto check_exact = [&]<class T>(const T& number) {
    if constexpr (std::is_integral_v<T>) {
      if (static_cast<long double>(static_cast<float>(number)) != static_cast<long double>(number))
        Checks(graph.name)
            .refuse(
                "numbers arrive as f32, which cannot hold {}; pass it in a tensor of one integer",
                number);
    }
  };
  for (const LaunchArgument& input : inputs) std::visit(check_exact, input.content());
  if (inputs.size() != graph.input_count || outputs != graph.outputs.size()) {
    Checks(graph.name)
        .refuse("it takes {} input(s) and {} output(s), but got {} and {}", graph.input_count,
                graph.outputs.size(), inputs.size(), outputs);
  }
}

/// By NumPy's rule, or none.
std::optional<Shape> broadcast_shape(Shape a, const Shape& b) {
  if (a.size() < b.size()) a.insert(a.begin(), b.size() - a.size(), 1);
  for (std::size_t i = 1; i <= b.size(); ++i) {
    std::int64_t& own = a[a.size() - i];
    const std::int64_t other = b[b.size() - i];
    if (own != 1 && other != 1 && own != other) return std::nullopt;
    own = own == 1 ? other : own;
  }
  return a;
}

class RowCall {
 public:
  RowCall(const std::shared_ptr<const detail::FusedDefinition>& definition,
          const support::RowRoom& room, const std::vector<LaunchArgument>& inputs,
          const std::vector<TensorView>& outputs, const FusedOptions& options)
      : graph_(definition->graph),
        checks_(graph_.name),
        room_(room),
        config_{definition, room.target},
        arguments_(inputs) {
    const std::vector<Shape> shapes = infer_shapes();
    for (std::size_t i = 0; i < outputs.size(); ++i)
      add_output(outputs[i], shapes[graph_.outputs[i]]);
    describe_operands();
    merge_axes();
    choose_vectors();
    choose_tuning(options.tuning);
  }

  [[nodiscard]] const RowConfig& config() const { return config_; }

  void run(const Stream& stream, const detail::Lease& lease) {
    config_.lease = lease;
    const std::int64_t rows =
        std::accumulate(shape_.begin(), shape_.end() - 1, std::int64_t{1}, std::multiplies());
    if (rows == 0) return;
    const std::int64_t blocks = ceil_div(rows, config_.rows_per_block()) * parts_;
    if (std::max({rows, blocks, width()}) > support::most_extent - (1 << 20))
      checks_.refuse("{} rows of {} are too many for one call", rows, width());
    arguments_.insert(arguments_.end(), {width(), parts_});
    stream.device().load(row_kernel, config_).launch(stream, blocks, arguments_);
  }

 private:
  [[nodiscard]] std::int64_t width() const { return shape_.back(); }
  [[nodiscard]] const TensorView* view(std::size_t i) const {
    return std::get_if<TensorView>(&arguments_[i].content());
  }
  [[nodiscard]] std::string name(std::size_t i) const {
    return i < graph_.input_count ? fmt::format("input {}", i)
                                  : fmt::format("output {}", i - graph_.input_count);
  }

  /// Of each node. Inputs that nothing uses become numbers.
  std::vector<Shape> infer_shapes() {
    std::vector<LaunchArgument> used(arguments_.size(), 0);
    std::vector<Shape> shapes;
    for (const Graph::Node& node : graph_.nodes) {
      Shape shape{1};
      if (node->kind == NodeKind::input) {
        used[node->input] = arguments_[node->input];
        const TensorView* given = view(node->input);
        if (given != nullptr && given->rank() > 0)
          shape.assign(given->shape().begin(), given->shape().end());
        const std::optional<Shape> all = broadcast_shape(shape_, shape);
        if (!all) {
          checks_.refuse(
              "'{}' has shape {}, which does not broadcast with the {} of the others; for one "
              "value in each row, pass view.unsqueeze(-1)",
              name(node->input), detail::shape_text(shape), detail::shape_text(shape_));
        }
        shape_ = *all;
      }
      for (const std::size_t operand : node.operands)
        shape = broadcast_shape(shape, shapes[operand]).value();
      if (node->reduces()) shape.back() = 1;
      if (node->kind == NodeKind::positions) shape = {shape.back()};
      shapes.push_back(node->kind == NodeKind::extent ? Shape{1} : shape);
    }
    arguments_ = std::move(used);
    return shapes;
  }

  void add_output(const TensorView& given, const Shape& result) {
    const std::string own = name(arguments_.size());
    Shape rows = shape_;
    rows.back() = result.back();
    if (broadcast_shape(result, Shape(rows.size(), 1)) != rows) {
      checks_.refuse(
          "'{}' cannot be fused: its shape {} lacks some of the rows of {}; compute it in a call "
          "of its own",
          own, detail::shape_text(result), detail::shape_text(shape_));
    }
    Shape shape(given.shape().begin(), given.shape().end());
    Shape strides(given.strides().begin(), given.strides().end());
    if (result.back() == 1 && shape.size() + 1 == result.size()) {
      shape.push_back(1);
      strides.push_back(0);
    }
    if (shape != result) checks_.shape({own, given}, result, "the shape of its result");
    const TensorView output(given.data(), given.dtype(), shape, strides);
    checks_.writable({own, output});
    for (std::size_t i = 0; i < arguments_.size() && output.data() != nullptr; ++i) {
      if (view(i) == nullptr) continue;
      // All of a row's threads read what it has only one of.
      const bool may_be_same = i < graph_.input_count && result.back() == width();
      const std::string other = name(i);
      may_be_same ? checks_.same_or_apart({own, output}, {other, *view(i)})
                  : checks_.apart({own, output}, {other, *view(i)});
    }
    arguments_.emplace_back(output);
  }

  void describe_operands() {
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      RowOperand& operand = config_.operands.emplace_back();
      if (view(i) == nullptr) continue;
      if (view(i)->dtype() == boolean)
        checks_.refuse("'{}' holds booleans; pass them as u8", name(i));
      operand = {.type = view(i)->dtype(),
                 .is_tensor = true,
                 .is_wide = view(i)->rank() > 0 && view(i)->extent(-1) != 1};
      arguments_[i] = support::broadcast(*view(i), shape_);
    }
  }

  /// Joins neighbouring axes that every tensor steps through evenly, leaving at least two.
  void merge_axes() {
    const bool keeps_rows =
        width() == 1 || graph_.has(NodeKind::positions) ||
        std::ranges::any_of(graph_.nodes, [](const auto& node) { return node->reduces(); });
    // Each is the innermost of the axes that it joins; from the last axis back.
    std::vector<int> kept{static_cast<int>(shape_.size()) - 1};
    Shape merged{width()};
    for (int axis = kept[0] - 1; axis >= 0; --axis) {
      const std::int64_t extent = shape_[static_cast<std::size_t>(axis)];
      bool joins = (kept.size() > 1 || !keeps_rows) && merged.back() > 0 &&
                   extent <= (1 << 30) / merged.back();
      for (std::size_t i = 0; i < arguments_.size(); ++i)
        joins = joins && (view(i) == nullptr ||
                          view(i)->stride(axis) == merged.back() * view(i)->stride(kept.back()));
      if (extent == 1 || joins) {
        merged.back() *= extent;
      } else {
        kept.push_back(axis);
        merged.push_back(extent);
      }
    }
    if (merged.size() == 1) merged.push_back(1);
    shape_.assign(merged.rbegin(), merged.rend());
    config_.row_axes = static_cast<int>(shape_.size()) - 1;
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      if (view(i) == nullptr) continue;
      RowOperand& operand = config_.operands[i];
      Shape strides(shape_.size(), 0);
      std::ranges::transform(kept, strides.rbegin(),
                             [&](int axis) { return view(i)->stride(axis); });
      Shape shape = shape_;
      if (!operand.is_wide) shape.back() = 1;
      operand.is_contiguous = operand.is_wide && strides.back() == 1;
      operand.varies_by_row = kept.size() == 1 || std::any_of(strides.begin(), strides.end() - 1,
                                                              [](auto s) { return s != 0; });
      arguments_[i] = TensorView(view(i)->data(), operand.type, shape, strides);
    }
  }

  /// Whether each row of this operand is as far from a whole vector as that of the other, or with
  /// none, starts on one.
  [[nodiscard]] bool is_aligned(std::size_t i, std::optional<std::size_t> like) const {
    const auto offset = [&](std::optional<std::size_t> of, int axis) -> std::int64_t {
      if (!of) return 0;
      const TensorView& tensor = *view(*of);
      return axis < 0 ? std::bit_cast<std::int64_t>(tensor.data()) / byte_width(tensor.dtype())
                      : tensor.stride(axis);
    };
    for (int axis = -1; axis < config_.row_axes; ++axis) {
      if ((offset(i, axis) - offset(like, axis)) % config_.vector != 0) return false;
    }
    return config_.operands[i].is_contiguous &&
           (!like || config_.vector * byte_width(view(i)->dtype()) >= 16);
  }

  void choose_vectors() {
    // The last operand that is read or written in full decides, so an output if there is one.
    std::optional<std::size_t> leader;
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      const RowOperand& operand = config_.operands[i];
      if (!operand.is_contiguous || !operand.varies_by_row) continue;
      leader = i;
      config_.vector = std::max(config_.vector, byte_width(operand.type) <= 2 ? 8 : 4);
    }
    if (!leader) return;
    if (width() % config_.vector != 0 || !is_aligned(*leader, {})) config_.ragged_like = leader;
    bool is_possible = !config_.ragged_like || width() >= 256;
    for (std::size_t i = 0; i < arguments_.size(); ++i) {
      RowOperand& operand = config_.operands[i];
      operand.has_vectors = operand.is_tensor && is_aligned(i, config_.ragged_like);
      // Only a body with edges of its own keeps a store from running into the last edge.
      if (config_.ragged_like && (i >= graph_.input_count || i == leader) && operand.is_wide &&
          !operand.has_vectors)
        is_possible = false;
    }
    if (!is_possible) use_elements();
  }

  void use_elements() {
    config_.vector = 1;
    config_.ragged_like.reset();
    for (RowOperand& operand : config_.operands) operand.has_vectors = false;
  }

  /// A row that several passes read must wait on the chip, so the bytes for each element decide.
  [[nodiscard]] RowTuning tuning_to_reduce(const Passes& passes) const {
    int bytes = 0;
    int inputs = 0;
    bool has_vectors = true;
    for (std::size_t i = 0; i < graph_.input_count; ++i) {
      const RowOperand& operand = config_.operands[i];
      if (!operand.is_wide || !operand.varies_by_row || passes.reads[i] == 0) continue;
      bytes += std::max(narrowest_bytes, byte_width(operand.type));
      has_vectors = has_vectors && operand.has_vectors;
      ++inputs;
    }
    // Past this, several inputs in registers would leave room for too few blocks.
    if (inputs > 1 && has_vectors && width() > 32768) {
      const int values = bytes <= 4 ? 64 : chunk_values;
      for (const int threads : {128, 256, 512}) {
        const auto cluster = static_cast<int>(
            std::min<std::int64_t>(ceil_div(width(), std::int64_t{threads} * values), 17));
        if (support::is_allowed({threads, values * bytes / narrowest_bytes, cluster, true}, room_,
                                narrowest_bytes))
          return {threads, values, cluster, true};
      }
    }
    const std::int64_t weight = std::max<std::int64_t>(ceil_div(bytes, 4), 1);
    RowTuning tuning =
        support::choose_row_tuning(room_, bytes <= 2 ? 2 : 4, width() * weight, has_vectors);
    if (support::capacity(tuning) < width() * weight)
      return {.threads = 256, .values = chunk_values, .cluster = std::min(room_.cluster_blocks, 8)};
    const std::int64_t step = tuning.shared ? chunk_values : 8;
    tuning.values = static_cast<int>(ceil_div(ceil_div(tuning.values, weight), step) * step);
    return tuning;
  }

  void choose_tuning(const std::optional<RowTuning>& forced) {
    const Passes passes(graph_, config_.operands);
    RowTuning& tuning = config_.tuning;
    if (forced) {
      support::check_row_tuning(checks_, tuning = *forced, room_, narrowest_bytes);
    } else if (passes.reducing > 0) {
      tuning = tuning_to_reduce(passes);
    } else {
      const auto vectors = static_cast<std::uint64_t>(ceil_div(width(), 8));
      tuning = {static_cast<int>(std::min<std::uint64_t>(std::bit_ceil(vectors), 256)), 8, 1};
    }
    // One thread writes what all of a row's threads read, and here the output may be an input.
    if (width() == 1) tuning = {.threads = 1, .values = 8, .cluster = 1};
    if (config_.ragged_like && tuning.threads < 16) use_elements();
    if (passes.reducing == 0) tuning.cluster = 1;
    config_.streams = passes.reducing > 0 && support::capacity(tuning) < width();
    parts_ = passes.reducing > 0
                 ? tuning.cluster
                 : std::max<std::int64_t>(ceil_div(width(), support::capacity(tuning)), 1);
  }

  const Graph& graph_;
  Checks checks_;
  support::RowRoom room_;
  RowConfig config_;
  /// The inputs, and then the outputs.
  std::vector<LaunchArgument> arguments_;
  /// That all the operands broadcast to.
  Shape shape_{1};
  std::int64_t parts_ = 1;
};

}  // namespace
}  // namespace levels

void Fused::operator()(const std::vector<LaunchArgument>& inputs,
                       const std::vector<TensorView>& outputs, const Stream& stream,
                       const FusedOptions& options) const {
  levels::check_inputs(definition_->graph, inputs, outputs.size());
  if (definition_->matmul) {
    definition_->matmul->run(definition_->graph.name, inputs, outputs[0], stream);
  } else {
    levels::RowCall(definition_, stream.device(), inputs, outputs, options).run(stream, lease_);
  }
}

Kernel Fused::kernel(Target target, const std::vector<LaunchArgument>& inputs,
                     const std::vector<TensorView>& outputs, const FusedOptions& options) const {
  levels::check_inputs(definition_->graph, inputs, outputs.size());
  if (definition_->matmul)
    support::Checks(definition_->graph.name)
        .refuse("it runs as the library's GEMM; see catalog::gemm");
  return levels::row_kernel(
      levels::RowCall(definition_, target, inputs, outputs, options).config());
}

}  // namespace lanewise::inline LANEWISE_ABI
