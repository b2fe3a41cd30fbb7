// One element at a time and in order, with no threads, layouts or padding.

#include "differential/interpreter.hpp"

#include "differential/array.hpp"
#include "differential/functions.hpp"
#include "differential/lines.hpp"

#include <lanewise/dsl/random.hpp>

#include <map>
#include <set>

namespace lanewise::test::differential {
namespace {

class Interpreter {
 public:
  explicit Interpreter(const Program& program) : program_(program) {
    for (const Memory& memory : program.memories) {
      std::vector<Number>& numbers = memories.emplace_back();
      for (const double value : memory.values) numbers.push_back({value});
    }
    for (block_ = 0; block_ < program.blocks; ++block_) run(program.body);
  }

  std::vector<std::vector<Number>> memories;

 private:
  /// The tensor level computes in f32.
  [[nodiscard]] DType held_as(DType type) const {
    return program_.level == Level::tensor && is_float(type) ? f32 : type;
  }
  [[nodiscard]] DType type_in(const Statement& s) const {
    return program_.memories[program_.views[s.view].memory].type;
  }
  [[nodiscard]] const Array& input(const Statement& s, std::size_t i) const {
    return values_.at(*s.inputs[i].id);
  }

  /// Null outside the argument.
  Number* element(const Statement& s, const Shape& at) {
    const View& view = program_.views[s.view];
    std::vector<Number>& memory = memories[view.memory];
    std::int64_t place =
        view.offset + (view.is_common ? 0 : std::ssize(memory) / program_.blocks * block_);
    for (std::size_t axis = 0; axis < at.size(); ++axis) {
      if (at[axis] < 0 || at[axis] >= view.shape[axis]) return nullptr;
      place += at[axis] * view.strides[axis];
    }
    return &memory.at(static_cast<std::size_t>(place));
  }

  /// Where in the argument this element of the statement is.
  [[nodiscard]] Shape position(const Statement& s, const Shape& at) const {
    Shape to(program_.views[s.view].shape.size());
    for (std::size_t axis = 0; axis < to.size(); ++axis) {
      if (s.origin.empty()) {
        to[axis] = as_index(input(s, axis)[at]);
        continue;
      }
      to[axis] = value_of(s.origin[axis]) + (at.empty() ? 0 : at[axis]);
    }
    return to;
  }

  [[nodiscard]] std::int64_t value_of(const Index& index) const {
    const std::int64_t scalar = index.scalar ? as_index(values_.at(*index.scalar)[{}]) : 0;
    return index.constant + (index.step == 0 ? scalar : index.step * (scalar & 3));
  }

  [[nodiscard]] bool is_clipped(const Statement& s, const Shape& at) const {
    return s.length && at[static_cast<std::size_t>(s.axis)] >= value_of(*s.length);
  }

  template <class Element>
  void define(const Statement& s, const Element& element_at) {
    Array result{held_as(s.type), s.shape};
    for_each_place(s.shape, [&](const Shape& at) { result.elements.push_back(element_at(at)); });
    values_.insert_or_assign(s.id, std::move(result));
  }

  void elementwise(const Statement& s) {
    DType type = f32;
    for (const Input& each : s.inputs) type = each.id ? values_.at(*each.id).type : type;
    if (s.function == Elementwise::where) type = held_as(s.type);
    std::vector<const Array*> arrays;
    std::vector<Number> x;
    const Array* product = nullptr;
    for (const Input& each : s.inputs) {
      arrays.push_back(each.id ? &values_.at(*each.id) : nullptr);
      x.push_back({each.number});
      if (each.id && !arrays.back()->sizes.empty()) product = arrays.back();
    }
    define(s, [&](const Shape& at) {
      for (std::size_t i = 0; i < x.size(); ++i)
        x[i] = arrays[i] != nullptr ? (*arrays[i])[at] : x[i];
      if (product == nullptr || s.function != Elementwise::add) return applied(s.function, type, x);
      const Number& size = product->sizes[product->place(at)];
      return total(std::array{x[0], x[1], size, Number{-size.value}}, f32, 16);
    });
  }

  void reduce(const Statement& s) {
    const Array& x = input(s, 0);
    const auto axis = static_cast<std::size_t>(s.axis);
    const DType type = held_as(s.type);
    define(s, [&](Shape at) {
      std::vector<Number> line;
      for (at[axis] = 0; at[axis] < x.shape[axis]; ++at[axis])
        line.push_back(converted(x[at], x.type, type));
      if (s.verb == Verb::sum) return total(line, type);
      if (s.verb == Verb::mean) {
        return applied_to(Elementwise::divide, f32,
                          {total(line, f32), {static_cast<long double>(line.size())}});
      }
      const Elementwise function = s.verb == Verb::max   ? Elementwise::max
                                   : s.verb == Verb::min ? Elementwise::min
                                                         : Elementwise::bit_xor;
      Number result = line[0];
      for (const Number& next : std::span(line).subspan(1))
        result = applied_to(function, type, {result, next});
      return result;
    });
  }

  void along_lines(const Statement& s) {
    const auto axis = static_cast<std::size_t>(s.axis);
    const DType type = held_as(s.type);
    std::map<Shape, Line> lines;
    define(s, [&](Shape at) {
      const auto place = static_cast<std::size_t>(std::exchange(at[axis], 0));
      Line& line = lines[at];
      if (!line.empty()) return line[place];
      std::vector<Line> inputs(s.inputs.size());
      for (const std::int64_t length = input(s, s.inputs.size() - 1).shape[axis]; at[axis] < length;
           ++at[axis]) {
        for (std::size_t i = 0; i < inputs.size(); ++i) {
          const Array& x = input(s, i);
          inputs[i].push_back(s.verb == Verb::cumsum ? converted(x[at], x.type, type) : x[at]);
        }
      }
      return (line = along_line(s, type, inputs))[place];
    });
  }

  /// The element of the result at this place, for a verb that only moves elements.
  [[nodiscard]] Number moved(const Statement& s, Shape at) const {
    const auto axis = static_cast<std::size_t>(s.axis);
    if (s.verb == Verb::reshape) return input(s, 0).elements[Array{s.type, s.shape}.place(at)];
    if (s.verb == Verb::transpose) std::swap(at[axis], at[static_cast<std::size_t>(s.start)]);
    if (s.verb == Verb::slice) at[axis] += s.start;
    if (s.verb == Verb::take) {
      const Number& index = input(s, 1)[at];
      if (!index.is_exact()) return unknown;
      at[axis] = as_index(index);
      const Shape& table = input(s, 0).shape;
      if (at[axis] < 0 || at[axis] >= table[axis + table.size() - at.size()]) return {};
    }
    std::size_t part = 0;
    while (s.verb == Verb::concatenate && at[axis] >= input(s, part).shape[axis])
      at[axis] -= input(s, part++).shape[axis];
    return input(s, part)[at];
  }

  [[nodiscard]] Number column_sum(const Statement& s, std::int64_t column) const {
    const Array& x = input(s, 0);
    Line terms;
    for (std::int64_t i = column; i < std::ssize(x.elements); i += x.shape.back())
      terms.push_back(converted(x.elements[static_cast<std::size_t>(i)], x.type, held_as(s.type)));
    return total(terms, held_as(s.type));
  }

  void multiply(const Statement& s) {
    const Array& a = input(s, 0);
    const Array& b = input(s, 1);
    std::vector<Number> terms(static_cast<std::size_t>(a.shape[1]));
    std::vector<Number> sizes;
    define(s, [&](const Shape& at) {
      double size = 0;
      for (std::size_t k = 0; k < terms.size(); ++k) {
        const Number& x = a.elements[static_cast<std::size_t>(at[0]) * terms.size() + k];
        const Number& y =
            b.elements[k * static_cast<std::size_t>(b.shape[1]) + static_cast<std::size_t>(at[1])];
        terms[k] = x.is_exact() && y.is_exact() ? Number{x.value * y.value}
                                                : applied_to(Elementwise::multiply, f32, {x, y});
        size += std::abs(static_cast<double>(terms[k].value));
      }
      sizes.push_back({std::isfinite(size) ? std::ceil(size) : 0});
      return total(terms, f32, 16);
    });
    values_.at(s.id).sizes = sizes;
  }

  void write(const Statement& s, std::size_t value, bool adds) {
    const Array& x = input(s, value);
    std::set<const Number*> written;
    std::map<Number*, std::vector<Number>> terms;
    for_each_place(s.shape, [&](const Shape& at) {
      Number* to = element(s, s.verb == Verb::output ? at : position(s, at));
      const Number mask = s.inputs.size() > value + 1 ? input(s, value + 1)[at] : Number{1};
      if (to == nullptr || is_clipped(s, at) || (mask.is_exact() && mask.value == 0)) return;
      const Number stored = mask.is_exact() ? converted(x[at], x.type, type_in(s)) : unknown;
      if (adds) {
        terms.try_emplace(to, 1, *to).first->second.push_back(stored);
      } else {
        if (s.verb == Verb::scatter && !written.insert(to).second) throw Undefined();
        *to = stored;
      }
    });
    for (const auto& [to, each] : terms) *to = after_atomics(s.function, each, type_in(s));
  }

  void read(const Statement& s) {
    define(s, [&](const Shape& at) {
      const Number* found = element(s, s.verb == Verb::input ? at : position(s, at));
      if (found == nullptr && s.verb == Verb::look_up) throw Undefined();
      const Number mask = s.verb == Verb::load && !s.inputs.empty() ? input(s, 0)[at] : Number{1};
      if (!mask.is_exact()) return unknown;
      return found != nullptr && mask.value != 0 && !is_clipped(s, at) ? *found : Number{s.number};
    });
  }

  void run(const std::vector<Statement>& body) {
    for (const Statement& s : body) run(s);
  }

  void run(const Statement& s) {
    const auto axis = static_cast<std::ptrdiff_t>(s.axis);
    // clang-format off
    switch (s.verb) {
      case Verb::elementwise: return elementwise(s);
      case Verb::convert:
        return define(s, [&, &x = input(s, 0)](const Shape& at) { return converted(x[at], x.type, s.type); });
      case Verb::sum: case Verb::mean: case Verb::max: case Verb::min: case Verb::reduce_by_xor:
        return reduce(s);
      case Verb::dot: return multiply(s);
      case Verb::checked_map:
        return define(s, [&, &x = input(s, 0)](const Shape& at) {
          if (as_index(x[at]) < 1) throw Undefined();
          return applied_to(Elementwise::divide, i32, {{1000}, x[at]});
        });
      case Verb::full: return define(s, [&](const Shape&) { return Number{s.number}; });
      case Verb::arange: case Verb::positions:
        return define(s, [](const Shape& at) { return Number{static_cast<long double>(at[0])}; });
      case Verb::map_three:
        return define(s, [&](const Shape& at) {
          const Number product = applied_to(Elementwise::multiply, s.type, {input(s, 0)[at], input(s, 1)[at]});
          return applied_to(Elementwise::add, s.type, {product, input(s, 2)[at]});
        });
      case Verb::random:
        return define(s, [&, &x = input(s, 0)](const Shape& at) {
          const auto index = static_cast<std::uint64_t>(static_cast<std::int64_t>(x[at].value));
          return x[at].is_exact() ? Number{static_cast<long double>(random_bits(static_cast<std::uint64_t>(s.number), index))} : unknown;
        });
      case Verb::argmax: case Verb::argmin: case Verb::cumsum: case Verb::running_max: case Verb::recurrence:
      case Verb::sort_values: case Verb::sort_indices:
        return along_lines(s);
      case Verb::transpose: case Verb::slice: case Verb::reshape: case Verb::concatenate: case Verb::take:
        return define(s, [&](const Shape& at) { return moved(s, at); });
      case Verb::sum_rows: return define(s, [&](const Shape& at) { return column_sum(s, at[0]); });
      case Verb::unsqueeze:
        return define(s, [&, &x = input(s, 0)](Shape at) { at.erase(at.begin() + axis); return x[at]; });
      case Verb::through_tile: case Verb::variable: case Verb::read:
        return define(s, [&x = input(s, 0)](const Shape& at) { return x[at]; });
      case Verb::item: return define(s, [&](const Shape&) { return input(s, 0).elements[0]; });
      case Verb::input: case Verb::look_up: case Verb::load: case Verb::gather: case Verb::load_scalar:
        return read(s);
      case Verb::output: case Verb::store: case Verb::store_scalar: return write(s, 0, false);
      case Verb::add: case Verb::add_scalar: return write(s, 0, true);
      case Verb::scatter: return write(s, s.inputs.size() - 1, false);
      case Verb::add_at: return write(s, s.inputs.size() - 1, true);
      case Verb::assign:
        define(s, [&x = input(s, 1)](const Shape& at) { return x[at]; });
        values_.at(*s.inputs[0].id) = values_.at(s.id);
        return;
      case Verb::loop:
        for (std::int64_t i = 0, count = s.inputs.empty() ? as_index({s.number}) : as_index(input(s, 0)[{}]) & 3; i < count; ++i) {
          define(s, [&](const Shape&) { return Number{static_cast<long double>(i * std::max<std::int64_t>(s.start, 1))}; });
          run(s.body);
        }
        return;
      case Verb::branch: return run((as_index(input(s, 0)[{}]) & 1) != 0 ? s.body : s.otherwise);
    }
    // clang-format on
  }

  const Program& program_;
  std::int64_t block_ = 0;
  std::map<Id, Array> values_;
};

}  // namespace

std::vector<std::vector<Number>> interpreted(const Program& program) {
  return Interpreter(program).memories;
}

}  // namespace lanewise::test::differential
