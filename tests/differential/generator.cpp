#include "differential/generator.hpp"

#include <lanewise/layout/layout.hpp>

#include <algorithm>
#include <numeric>

namespace lanewise::test::differential {

std::optional<Shape> broadcast(Shape a, Shape b) {
  if (a.size() < b.size()) a.swap(b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (std::size_t axis = 0; axis < a.size(); ++axis) {
    if (a[axis] != b[axis] && std::min(a[axis], b[axis]) != 1) return std::nullopt;
    a[axis] = std::max(a[axis], b[axis]);
  }
  return a;
}

DType Generator::any_type() {
  if (one_in(2)) return pick({f32, f32, f16, bf16, i32});
  return static_cast<DType>(1 + below(static_cast<int>(f32)));
}

double Generator::any_number(DType type) {
  if (type == boolean) return static_cast<double>(below(2));
  if (is_float(type)) return static_cast<double>(below(25) - 12) / 4;
  return static_cast<double>(below(100) - (is_signed_integer(type) ? 40 : 0));
}

Id Generator::new_view(DType type, const Shape& shape, Contents contents) {
  std::vector<std::size_t> inner_first(shape.size());
  std::iota(inner_first.rbegin(), inner_first.rend(), 0);
  if (shape.size() > 1 && one_in(4)) std::swap(inner_first[0], inner_first[1]);
  View view{program_.memories.size(), shape, shape, pick({0, 0, 0, 0, 16, 1, 3})};
  std::int64_t size = one_in(12) ? 2 : 1;
  for (const std::size_t axis : inner_first) {
    view.strides[axis] = size;
    size *= shape[axis];
    size += pick<std::int64_t>({0, 0, -size & 15, -size & 15, 1});
  }
  // With room for an overlapping view, and for a stray write to show.
  size = (view.offset + size + 48) / 16 * 16;
  Memory& memory = program_.memories.emplace_back(type);
  const bool has_specials = is_float(type) && one_in(10);
  const bool is_fine = type == f32 && one_in(3);
  for (std::int64_t i = 0; i < size * program_.blocks; ++i) {
    double value = any_number(type);
    if (is_fine) value += static_cast<double>(below(1 << 20)) * 0x1p-22;
    if (has_specials && one_in(16))
      value = pick<double>({NAN, HUGE_VAL, -HUGE_VAL, -0.0, 0x1p15, 0x1p-14});
    memory.values.push_back(contents == Contents::positive ? static_cast<double>(1 + below(50))
                                                           : value);
  }
  program_.views.push_back(view);
  return program_.views.size() - 1;
}

Generator::Result Generator::add(Statement statement) {
  statement.id = next_id_++;
  for (const Input& input : statement.inputs) {
    if (input.id) used_.insert(*input.id);
  }
  const bool widens = program_.level == Level::tensor && is_float(statement.type);
  Result result{statement.id, widens ? f32 : statement.type, statement.shape};
  body_->push_back(std::move(statement));
  return result;
}

std::optional<Generator::Result> Generator::earlier(
    const std::function<bool(const Result&)>& suits) {
  std::vector<Result> choices;
  for (const Result& each : in_sight_) {
    if (suits(each)) choices.insert(choices.end(), used_.contains(each.id) ? 1 : 4, each);
  }
  return choices.empty() ? std::nullopt : std::optional(pick(choices));
}

Generator::Result Generator::converted(const Result& x, DType type) {
  return x.type == type ? x : add({Verb::convert, type, x.shape, {{x.id}}});
}

Generator::Result Generator::apply(Elementwise function, const std::vector<Input>& inputs,
                                   DType type, const Shape& shape) {
  return add({Verb::elementwise, type, shape, inputs, function});
}

Generator::Result Generator::apply_any_function(const Result& first) {
  const Function* row = nullptr;
  do {
    row = &functions.at(
        static_cast<std::size_t>(one_in(4) ? below(4) : below(std::ssize(functions))));
  } while (!takes(*row, first.type));
  const bool divides = !is_float(first.type) && (row->function == Elementwise::divide ||
                                                 row->function == Elementwise::remainder);
  std::vector<Input> inputs{{first.id}};
  Shape shape = first.shape;
  const auto take = [&](const Result& other) {
    shape = broadcast(shape, other.shape).value();
    return Input{other.id};
  };
  const bool chooses = row->function == Elementwise::where;
  while (std::ssize(inputs) < row->operands - (chooses ? 1 : 0)) {
    inputs.push_back(divides                              ? take(positive(first.type, shape))
                     : first.type != boolean && one_in(4) ? Input{{}, any_number(first.type)}
                                                          : take(partner(first.type, shape)));
  }
  if (!divides && one_in(2)) std::ranges::reverse(inputs);
  if (chooses) inputs.insert(inputs.begin(), take(partner(boolean, shape)));
  return apply(row->function, inputs, row->compares ? boolean : first.type, shape);
}

Generator::Result Generator::reduced(const Result& x, Verb verb, int axis) {
  Statement statement{
      .verb = verb, .type = x.type, .shape = x.shape, .inputs = {{x.id}}, .axis = axis};
  statement.shape[static_cast<std::size_t>(axis)] = 1;
  if (verb == Verb::sum && bit_width(x.type) < 32) statement.type = is_float(x.type) ? f32 : i32;
  if (verb == Verb::mean) statement.type = f32;
  return add(statement);
}

Generator::Result Generator::along_axis(const Result& x, int axis) {
  const auto place = static_cast<std::size_t>(axis);
  // The interpreter's scans take the square of the length.
  const Verb verb = x.shape[place] > 2500
                        ? pick({Verb::argmax, Verb::argmin, Verb::map_three, Verb::random})
                        : static_cast<Verb>(static_cast<int>(Verb::map_three) + below(9));
  const bool needs_integers =
      verb == Verb::map_three || verb == Verb::recurrence || verb == Verb::random;
  const Result first = converted(x, needs_integers ? i32 : x.type == boolean ? u8 : x.type);
  Statement s{
      .verb = verb, .type = first.type, .shape = x.shape, .inputs = {{first.id}}, .axis = axis};
  s.is_reversed = verb >= Verb::cumsum && one_in(2);
  if (verb == Verb::argmax || verb == Verb::argmin) s.shape[place] = 1;
  if (verb == Verb::argmax || verb == Verb::argmin || verb == Verb::sort_indices) s.type = i32;
  if (verb == Verb::cumsum && bit_width(first.type) < 32) s.type = is_float(first.type) ? f32 : i32;
  if (verb >= Verb::sort_values && s.is_reversed && one_in(2))
    s.shape[place] = 1 + below(std::min<std::int64_t>(x.shape[place], 9));
  if (verb == Verb::random) {
    s.type = u32;
    s.number = static_cast<double>(below(std::int64_t{1} << 50));
  }
  for (int left = verb == Verb::map_three    ? 2
                  : verb == Verb::recurrence ? 1
                                             : 0;
       left > 0; --left) {
    const Result other = partner(i32, s.shape);
    s.inputs.insert(s.inputs.begin(),
                    {broadcast(s.shape, other.shape) == s.shape ? other.id : first.id});
  }
  return add(s);
}

Generator::Result Generator::sliced(const Result& x, int axis, std::int64_t start,
                                    std::int64_t extent) {
  Statement s{.verb = Verb::slice,
              .type = x.type,
              .shape = x.shape,
              .inputs = {{x.id}},
              .axis = axis,
              .start = start};
  s.shape[static_cast<std::size_t>(axis)] = extent;
  return add(s);
}

Generator::Result Generator::rotated(const Result& x, int axis) {
  const std::int64_t extent = x.shape[static_cast<std::size_t>(axis)];
  if (extent == 1) return sliced(x, axis, 0, 1);
  const std::int64_t cut = one_in(2) ? extent / 2 : 1 + below(extent - 1);
  const Result head = sliced(x, axis, 0, cut);
  const Result tail = sliced(x, axis, cut, extent - cut);
  return add({.verb = Verb::concatenate,
              .type = x.type,
              .shape = x.shape,
              .inputs = {{tail.id}, {head.id}},
              .axis = axis});
}

Generator::Result Generator::reshaped(const Result& x) {
  Shape shape{detail::element_count(x.shape)};
  for (std::int64_t cuts = below(3); cuts > 0; --cuts) {
    const std::int64_t factor = std::gcd(shape[0], pick({2, 3, 4, 8, 16, 35, 64}));
    shape[0] /= factor;
    shape.insert(shape.begin() + below(2), factor);
  }
  return add({Verb::reshape, x.type, shape, {{x.id}}});
}

}  // namespace lanewise::test::differential
