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
  return std::trunc(number) == number && std::isfinite(number) ? Any(static_cast<int>(number))
                                                               : Any(number);
}

[[noreturn]] void refuse_other_level() { throw std::logic_error("that is for the other level"); }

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

  [[nodiscard]] Coordinate origin(const Statement& s) const {
    Coordinate at;
    for (const Index& index : s.origin) {
      const Value scalar = index.scalar ? scalars_.at(*index.scalar) & 3 : constant(i32, 0);
      at.emplace_back(scalar * index.step + index.constant);
    }
    return at;
  }

  std::optional<Block> run(const Statement& s) {
    const GlobalTensor& argument = arguments_[s.view];
    const auto window = [&] { return argument.window(s.shape, origin(s)); };
    const auto fill = host_number<Operand>(s.number);
    // clang-format off
    switch (s.verb) {
      case Verb::elementwise:   return apply_elementwise(s.function, operands(s));
      case Verb::convert:       return block(s).to(s.type);
      case Verb::sum:           return block(s).sum(s.axis);
      case Verb::mean:          return block(s).mean(s.axis);
      case Verb::max:           return block(s).max(s.axis);
      case Verb::min:           return block(s).min(s.axis);
      case Verb::dot:           return dot(block(s), block(s, 1));
      case Verb::checked_map:   return block(s).map(checked_quotient);
      case Verb::full:          return full(s.shape, constant(s.type, fill));
      case Verb::arange:        return arange(s.shape[0]);
      case Verb::transpose:     return block(s).transposed();
      case Verb::unsqueeze:     return block(s).unsqueeze(s.axis);
      case Verb::reduce_by_xor: return block(s).reduce(s.axis, std::bit_xor());
      case Verb::through_tile:  return Block(block(s).tile());
      case Verb::look_up:       return block(s).map([&](const Value& i) { return load(argument(i)); });
      case Verb::load:          return load(window(), fill);
      case Verb::gather:        return gather(argument, operands(s), fill);
      case Verb::read:          return Block(variables_.at(*s.inputs[0].id));
      case Verb::item:          scalars_.emplace(s.id, block(s).item()); break;
      case Verb::load_scalar:   scalars_.emplace(s.id, load(argument.at(origin(s)))); break;
      case Verb::store:         s.inputs.size() == 1 ? store(window(), block(s)) : store(window(), block(s), block(s, 1)); break;
      case Verb::scatter:       scatter(argument, operands(s, 1), operands(s).back()); break;
      case Verb::add:           atomic::add(window(), block(s)); break;
      case Verb::add_at:        atomic::add(argument, operands(s, 1), operands(s).back()); break;
      case Verb::store_scalar:  when(thread::index() == s.axis, [&] { store(argument.at(origin(s)), scalar(s)); }); break;
      case Verb::add_scalar:    when(thread::index() == s.axis, [&] { atomic::add(argument.at(origin(s)), scalar(s)); }); break;
      case Verb::variable:      variables_.emplace(s.id, BlockVar(block(s))); break;
      case Verb::assign:        variables_.at(*s.inputs[0].id) = block(s, 1); break;
      case Verb::loop:          loop(s); break;
      case Verb::branch:        when((scalar(s) & 1) != 0, [&] { run(s.body); }, [&] { run(s.otherwise); }); break;
      case Verb::input: case Verb::positions: case Verb::output: refuse_other_level();
    }
    // clang-format on
    return std::nullopt;
  }

  void loop(const Statement& s) {
    const Loop<> plain =
        range(s.inputs.empty() ? constant(i32, static_cast<int>(s.number)) : scalar(s) & 3);
    for (const Value i : s.axis > 0 ? pipelined(plain, s.axis) : plain) {
      scalars_.emplace(s.id, i);
      run(s.body);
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
    for (const GlobalTensor& each : given)
      own.push_back(program.blocks > 1 ? each[block::index()] : each);
    BlockTracer(own).run(program.body);
  };
  arguments.resize(block_arguments, arguments[0]);
  BlockKernel("random", with_parameters<GlobalTensor, block_arguments>(body), {program.threads})
      .launch(stream, program.blocks, arguments);
}

Tensor traced(const Statement& s, const std::map<Id, Tensor>& values) {
  std::vector<TensorOperand> operands;
  operands.reserve(s.inputs.size());
  for (const Input& each : s.inputs)
    operands.push_back(each.id ? TensorOperand(values.at(*each.id))
                               : host_number<TensorOperand>(each.number));
  if (s.verb == Verb::elementwise) return apply_elementwise(s.function, operands);
  const Tensor& x = values.at(*s.inputs[0].id);
  // clang-format off
  switch (s.verb) {
    case Verb::convert:     return x.to(s.type);
    case Verb::sum:         return x.sum();
    case Verb::mean:        return x.mean();
    case Verb::max:         return x.max();
    case Verb::min:         return x.min();
    case Verb::dot:         return matmul(x, values.at(*s.inputs[1].id));
    case Verb::checked_map: return x.map(checked_quotient);
    case Verb::positions:   return x.positions();
    default:                refuse_other_level();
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

std::vector<std::vector<double>> launched(const Program& program, const Device& device) {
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
  std::vector<std::vector<double>> contents;
  contents.reserve(memories.size());
  for (const DeviceTensor& memory : memories) contents.push_back(memory.read());
  return contents;
}

}  // namespace lanewise::test::differential
