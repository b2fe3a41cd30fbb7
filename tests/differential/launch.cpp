#include "differential/launch.hpp"

#include <lanewise/dsl/debug.hpp>
#include <lanewise/levels.hpp>
#include <lanewise/runtime/buffer.hpp>

#include <map>

namespace lanewise::test::differential {
namespace {

Value checked_quotient(const Value& x) {
  device_assert(x > 0, "the element is padding");
  return 1000 / x;
}

/// An integer suits any type, and a double only a float.
template <class Any>
Any host_number(double number) {
  return std::trunc(number) == number && std::abs(number) <= INT32_MAX
             ? Any(static_cast<int>(number))
             : Any(number);
}

[[noreturn]] void refuse_other_level() { throw std::logic_error("that is for the other level"); }

/// The verbs that the two levels spell alike. `axis` is the statement's, perhaps from the end.
template <class T>
T traced_at_either_level(const Statement& s, const std::vector<T>& x, int axis) {
  const ScanDirection direction = s.is_reversed ? ScanDirection::backward : ScanDirection::forward;
  const std::int64_t extent = s.shape[static_cast<std::size_t>(s.axis)];
  const auto sorted = [&] { return s.is_reversed ? x[0].top_k(axis, extent) : x[0].sort(axis); };
  const auto next = [](const ValueTuple& a, const ValueTuple& b) {
    return ValueTuple{a[0] * b[0], a[1] * b[0] + b[1]};
  };
  const auto multiply_add = [](const Value& a, const Value& b, const Value& c) {
    return a * b + c;
  };
  // clang-format off
  switch (s.verb) {
    case Verb::convert:      return x[0].to(s.type);
    case Verb::sum:          return x[0].sum(axis);
    case Verb::mean:         return x[0].mean(axis);
    case Verb::max:          return x[0].max(axis);
    case Verb::min:          return x[0].min(axis);
    case Verb::checked_map:  return x[0].map(checked_quotient);
    case Verb::map_three:    return map(multiply_add, x[0], x[1], x[2]);
    case Verb::random:       return random_bits(static_cast<std::uint64_t>(s.number), x[0]);
    case Verb::argmax:       return x[0].argmax(axis);
    case Verb::argmin:       return x[0].argmin(axis);
    case Verb::cumsum:       return x[0].cumsum(axis, direction);
    case Verb::running_max:  return x[0].scan(axis, combine::max, direction);
    case Verb::recurrence:   return scan(x, axis, next, direction)[1];
    case Verb::sort_values:  return sorted().values;
    case Verb::sort_indices: return sorted().indices;
    case Verb::slice:        return x[0].slice(axis, s.start, extent);
    case Verb::reshape:      return x[0].reshaped(s.shape);
    case Verb::concatenate:  return concatenate(x, axis);
    default:                 refuse_other_level();
  }
  // clang-format on
}

class BlockTracer {
 public:
  explicit BlockTracer(std::vector<GlobalTensor> arguments) : arguments_(std::move(arguments)) {}

  void run(const std::vector<Statement>& body) {
    for (const Statement& s : body) {
      if (const std::optional<Block> result = run(s)) blocks_.emplace(s.id, *result);
    }
  }

 private:
  [[nodiscard]] const Block& block(const Statement& s, std::size_t i = 0) const {
    return blocks_.at(*s.inputs[i].id);
  }
  [[nodiscard]] const Value& scalar(const Statement& s) const {
    return scalars_.at(*s.inputs[0].id);
  }

  [[nodiscard]] std::vector<BlockOperand> operands(const Statement& s,
                                                   std::size_t spare = 0) const {
    std::vector<BlockOperand> all;
    for (const Input& each : std::span(s.inputs).first(s.inputs.size() - spare)) {
      all.push_back(!each.id                      ? host_number<BlockOperand>(each.number)
                    : scalars_.contains(*each.id) ? BlockOperand(scalars_.at(*each.id))
                                                  : BlockOperand(blocks_.at(*each.id)));
    }
    return all;
  }

  [[nodiscard]] Value value_of(const Index& index) const {
    const Value scalar = index.scalar ? scalars_.at(*index.scalar) : constant(i32, 0);
    return (index.step == 0 ? scalar : (scalar & 3) * index.step) + index.constant;
  }

  [[nodiscard]] Coordinate origin(const Statement& s) const {
    Coordinate at;
    for (const Index& index : s.origin) at.emplace_back(value_of(index));
    return at;
  }

  [[nodiscard]] std::vector<Block> blocks(const Statement& s) const {
    std::vector<Block> all;
    all.reserve(s.inputs.size());
    for (const Input& each : s.inputs)
      all.push_back(scalars_.contains(*each.id) ? full({1}, scalars_.at(*each.id))
                                                : blocks_.at(*each.id));
    return all;
  }

  template <class... Place>
  static void update(const Statement& s, const BlockOperand& value, const Place&... place) {
    if (s.function == Elementwise::add) return atomic::add(place..., value);
    s.function == Elementwise::min ? atomic::min(place..., value) : atomic::max(place..., value);
  }

  std::optional<Block> run(const Statement& s) {
    const GlobalTensor& argument = arguments_[s.view];
    const auto window = [&] {
      const GlobalTensor whole = argument.window(s.shape, origin(s));
      return s.length ? whole.clipped(s.axis, value_of(*s.length)) : whole;
    };
    const auto fill = host_number<Operand>(s.number);
    // clang-format off
    switch (s.verb) {
      case Verb::elementwise:   return apply_elementwise(s.function, operands(s));
      case Verb::convert: case Verb::sum: case Verb::mean: case Verb::max: case Verb::min:
      case Verb::checked_map: case Verb::map_three: case Verb::random: case Verb::argmax: case Verb::argmin:
      case Verb::cumsum: case Verb::running_max: case Verb::recurrence: case Verb::sort_values:
      case Verb::sort_indices: case Verb::slice: case Verb::reshape: case Verb::concatenate:
        return traced_at_either_level(s, blocks(s), s.axis);
      case Verb::dot:           return dot(block(s), block(s, 1));
      case Verb::full:          return full(s.shape, constant(s.type, fill));
      case Verb::arange:        return arange(s.shape[0]);
      case Verb::transpose:     return block(s).transposed();
      case Verb::unsqueeze:     return block(s).unsqueeze(s.axis);
      case Verb::reduce_by_xor: return block(s).reduce(s.axis, std::bit_xor());
      case Verb::through_tile:  return Block(block(s).tile());
      case Verb::look_up:       return block(s).map([&](const Value& i) { return load(argument(i)); });
      case Verb::load:          return s.inputs.empty() ? load(window(), fill) : load(window(), block(s), fill);
      case Verb::gather:        return gather(argument, operands(s), fill);
      case Verb::read:          return Block(variables_.at(*s.inputs[0].id));
      case Verb::item:          scalars_.emplace(s.id, block(s).item()); break;
      case Verb::load_scalar:   scalars_.emplace(s.id, load(argument.at(origin(s)))); break;
      case Verb::store:         s.inputs.size() == 1 ? store(window(), block(s)) : store(window(), block(s), block(s, 1)); break;
      case Verb::scatter:       scatter(argument, operands(s, 1), operands(s).back()); break;
      case Verb::add:           update(s, block(s), window()); break;
      case Verb::add_at:        update(s, operands(s).back(), argument, operands(s, 1)); break;
      case Verb::store_scalar:  when(thread::index() == s.axis, [&] { store(argument.at(origin(s)), scalar(s)); }); break;
      case Verb::add_scalar:    when(thread::index() == s.axis, [&] { atomic::add(argument.at(origin(s)), scalar(s)); }); break;
      case Verb::variable:      variables_.emplace(s.id, BlockVar(block(s))); break;
      case Verb::assign:        variables_.at(*s.inputs[0].id) = block(s, 1); break;
      case Verb::loop:          loop(s); break;
      case Verb::branch:        when((scalar(s) & 1) != 0, [&] { run(s.body); }, [&] { run(s.otherwise); }); break;
      case Verb::sum_rows: case Verb::take: case Verb::input: case Verb::positions: case Verb::output: refuse_other_level();
    }
    // clang-format on
    return std::nullopt;
  }

  void loop(const Statement& s) {
    const Loop<> plain =
        range(s.inputs.empty() ? constant(i32, static_cast<int>(s.number)) : scalar(s) & 3);
    Var carried(0);
    for (const Value i : s.axis > 0 ? pipelined(plain, s.axis) : plain) {
      scalars_.emplace(s.id, s.start == 0 ? i : carried.get());
      run(s.body);
      carried += s.start;
    }
  }

  std::vector<GlobalTensor> arguments_;
  std::map<Id, Block> blocks_;
  std::map<Id, Value> scalars_;
  std::map<Id, BlockVar> variables_;
};

template <class T, std::size_t>
using Each = const T&;

/// A function of `Count` Ts, from one of a vector of them.
template <class T, std::size_t Count>
auto with_parameters(const auto& function) {
  return [&]<std::size_t... I>(std::index_sequence<I...>) {
    return [function](Each<T, I>... each) { return function(std::vector<T>{each...}); };
  }(std::make_index_sequence<Count>());
}

void launch_blocks(const Program& program, std::vector<LaunchArgument> arguments,
                   const Stream& stream) {
  const auto body = [&](const std::vector<GlobalTensor>& given) {
    std::vector<GlobalTensor> own;
    own.reserve(given.size());
    for (const GlobalTensor& each : given) {
      const bool is_common =
          own.size() < program.views.size() && program.views[own.size()].is_common;
      own.push_back(program.blocks == 1 ? each
                                        : each[is_common ? constant(i32, 0) : block::index()]);
    }
    BlockTracer(own).run(program.body);
  };
  arguments.resize(block_arguments, arguments[0]);
  BlockKernel("random", with_parameters<GlobalTensor, block_arguments>(body),
              {program.threads, program.cluster})
      .launch(stream, program.blocks, arguments);
}

Tensor traced(const Statement& s, const std::map<Id, Tensor>& values) {
  std::vector<TensorOperand> operands;
  operands.reserve(s.inputs.size());
  for (const Input& each : s.inputs)
    operands.push_back(each.id ? TensorOperand(values.at(*each.id))
                               : host_number<TensorOperand>(each.number));
  if (s.verb == Verb::elementwise) return apply_elementwise(s.function, operands);
  std::vector<Tensor> x;
  x.reserve(s.inputs.size());
  for (const Input& each : s.inputs) x.push_back(values.at(*each.id));
  const int rank = static_cast<int>(s.shape.size());
  // clang-format off
  switch (s.verb) {
    case Verb::dot:       return matmul(x[0], x[1]);
    case Verb::positions: return x[0].positions();
    case Verb::transpose: return x[0].transposed(s.axis, static_cast<int>(s.start));
    case Verb::sum_rows:  return x[0].sum_rows();
    case Verb::take:      return x[0].take(x[1], s.axis - rank);
    default:              return traced_at_either_level(s, x, s.axis - rank);
  }
  // clang-format on
}

void launch_fused(const Program& program, const std::vector<LaunchArgument>& views,
                  const Stream& stream) {
  std::vector<LaunchArgument> inputs;
  std::vector<TensorView> outputs;
  const auto body = [&](const std::vector<Tensor>& given) {
    std::map<Id, Tensor> values;
    std::vector<Tensor> results;
    for (const Statement& s : program.body) {
      if (s.verb == Verb::input) {
        values.emplace(s.id, given.at(inputs.size()));
        inputs.push_back(views[s.view]);
      } else if (s.verb == Verb::output) {
        results.push_back(values.at(*s.inputs[0].id));
        outputs.push_back(std::get<TensorView>(views[s.view].content()));
      } else {
        values.emplace(s.id, traced(s, values));
      }
    }
    return results;
  };
  const Fused fused("random", with_parameters<Tensor, tensor_inputs>(body));
  inputs.resize(tensor_inputs, 0);
  fused(inputs, outputs, stream, {program.tuning});
}

}  // namespace

std::vector<DeviceTensor> launched(const Program& program, const Device& device) {
  std::vector<DeviceTensor> memories;
  memories.reserve(program.memories.size());
  for (const Memory& memory : program.memories)
    memories.emplace_back(device, memory.type, Dims{std::ssize(memory.values)}, memory.values);
  std::vector<LaunchArgument> arguments;
  for (View view : program.views) {
    const DeviceTensor& memory = memories[view.memory];
    if (program.blocks > 1) {
      view.shape.insert(view.shape.begin(), program.blocks);
      view.strides.insert(view.strides.begin(), memory.size() / program.blocks);
    }
    arguments.emplace_back(TensorView(memory.slice(0, view.offset, 1).data(), memory.dtype(),
                                      view.shape, view.strides));
  }
  program.level == Level::block ? launch_blocks(program, arguments, device.stream())
                                : launch_fused(program, arguments, device.stream());
  return memories;
}

}  // namespace lanewise::test::differential
