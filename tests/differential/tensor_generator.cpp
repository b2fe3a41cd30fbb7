#include "differential/generator.hpp"

namespace lanewise::test::differential {
namespace {

class TensorGenerator : Generator {
 public:
  explicit TensorGenerator(std::uint64_t seed) : Generator(Level::tensor, seed) {}

  Program generate() {
    multiplies_ = one_in(8);
    has_stages_ = !multiplies_ && one_in(2);
    in_sight_.push_back(multiplies_ ? product() : rows());
    for (std::int64_t left = 1 + below(12); left > 0; --left) in_sight_.push_back(next());
    const auto has_rows = [&](const Result& x) {
      return has_stages_ || (x.shape.size() == shape_.size() &&
                             std::equal(shape_.begin(), shape_.end() - 1, x.shape.begin()));
    };
    if (multiplies_) {
      const Result last = converted(in_sight_.back(), f32);
      output(apply(Elementwise::subtract, {{last.id}, {in_sight_[0].id}}, f32, shape_));
      const Result both = apply(Elementwise::add, {{last.id}, {in_sight_[0].id}}, f32, shape_);
      if (one_in(3)) output(both);
      if (one_in(3)) output(reduced(both, Verb::sum, 1));
      return program_;
    }
    for (std::int64_t left = 1 + below(3); left > 0; --left) output(*earlier(has_rows));
    return program_;
  }

 private:
  Result input(DType type, const Shape& shape, Contents contents = Contents::any) {
    ++inputs_;
    return add({.verb = Verb::input,
                .type = type,
                .shape = shape,
                .view = new_view(type, shape, contents)});
  }

  Result rows() {
    const auto width =
        one_in(25)
            ? pick<std::int64_t>({8192, 20001, 33000})
            : pick<std::int64_t>({1, 2, 5, 8, 9, 15, 32, 33, 100, 256, 257, 1001, 1024, 2500});
    shape_ = {width};
    for (std::int64_t left = below(3); left > 0; --left)
      shape_.insert(shape_.begin(), width > 5000  ? 1 + below(2)
                                    : width > 500 ? 1 + below(3)
                                                  : 1 + below(9));
    if (has_stages_ && width <= 100 && one_in(3))
      shape_.insert(shape_.begin(), pick({17, 64, 130}));
    if (one_in(5)) program_.tuning = {pick({1, 8, 32, 128, 256}), pick({8, 16, 32}), 1};
    if (program_.tuning && width > 5000) program_.tuning = {128, 32, 1, one_in(2)};
    return input(any_type(), shape_);
  }

  Result product() {
    const DType type = pick({f16, bf16});
    const std::vector<std::int64_t> extents{1, 7, 16, 24, 40, 65, 130};
    shape_ = {pick(extents), pick(extents)};
    const std::int64_t k = pick(extents);
    const Result a = input(type, {shape_[0], k});
    const Result b = input(type, {k, shape_[1]});
    return add({Verb::dot, f32, shape_, {{a.id}, {b.id}}});
  }

  Shape narrower() {
    Shape shape(shape_.begin() + below(std::ssize(shape_)), shape_.end());
    for (std::int64_t& extent : shape) extent = one_in(4) ? 1 : extent;
    return shape;
  }

  Result any_value() {
    return *earlier([](const Result&) { return true; });
  }

  Result partner(DType type, const Shape& /*shape*/) override {
    const bool is_new = inputs_ < tensor_inputs && type != boolean && one_in(2);
    if (!is_new) return converted(any_value(), type);
    const DType stored = is_float(type) ? pick({f32, f16, bf16}) : type;
    return input(stored, narrower());
  }

  Result positive(DType type, const Shape& shape) override {
    if (inputs_ < tensor_inputs) return input(type, narrower(), Contents::positive);
    const Result any = partner(type, shape);
    return apply(Elementwise::max, {{any.id}, {{}, 1}}, type, any.shape);
  }

  Result transposed(const Result& x, int axis) {
    Statement s{.verb = Verb::transpose,
                .type = x.type,
                .shape = x.shape,
                .inputs = {{x.id}},
                .start = axis};
    std::swap(s.shape[0], s.shape[static_cast<std::size_t>(axis)]);
    return add(s);
  }

  Result taken(const Result& table, int axis) {
    const std::int64_t extent = table.shape[static_cast<std::size_t>(axis)];
    const Result any = partner(i32, shape_);
    const Result index = apply(Elementwise::remainder,
                               {{any.id}, {{}, static_cast<double>(extent + 1)}}, i32, any.shape);
    Shape shape = table.shape;
    shape[static_cast<std::size_t>(axis)] = 1;
    shape = broadcast(shape, index.shape).value();
    return add({.verb = Verb::take,
                .type = table.type,
                .shape = shape,
                .inputs = {{table.id}, {index.id}},
                .axis = axis + static_cast<int>(shape.size() - table.shape.size())});
  }

  /// What one walk along the rows cannot do. The result still broadcasts with the rest.
  Result staged(const Result& x) {
    const auto axis = static_cast<int>(below(std::ssize(x.shape)));
    const std::int64_t choice = below(10);
    if (choice < 2) return reduced(x, pick({Verb::sum, Verb::mean, Verb::max, Verb::min}), axis);
    if (choice < 4 && x.shape.size() > 1) {
      const DType type = x.type == boolean || bit_width(x.type) < 32 ? i32 : x.type;
      return add({Verb::sum_rows, type, {x.shape.back()}, {{x.id}}});
    }
    if (choice == 4) return taken(x, axis);
    if (choice == 5) return rotated(x, axis);
    if (choice == 6) return transposed(converted(transposed(x, axis), i32), axis);
    if (choice == 7) {
      const Result other = converted(reshaped(x), f32);
      return add({Verb::reshape, f32, x.shape, {{other.id}}});
    }
    const Result result = along_axis(x, axis);
    return broadcast(result.shape, x.shape) == x.shape ? result : reduced(result, Verb::max, axis);
  }

  Result next() {
    const Result x = any_value();
    if (has_stages_ && one_in(2)) return staged(x);
    const std::int64_t choice = below(12);
    if (choice == 0)
      return add({Verb::convert, one_in(8) ? boolean : any_type(), x.shape, {{x.id}}});
    if (choice == 1) return add({Verb::positions, i32, {shape_.back()}, {{in_sight_[0].id}}});
    if (choice == 2) {
      const Result divisor = positive(i32, x.shape);
      return add({Verb::checked_map, i32, divisor.shape, {{divisor.id}}});
    }
    if (choice > 5 || multiplies_) return apply_any_function(x);
    return reduced(x, pick({Verb::sum, Verb::mean, Verb::max, Verb::min}),
                   static_cast<int>(x.shape.size()) - 1);
  }

  void output(const Result& x) {
    const DType type = is_float(x.type) ? pick({f32, f16, bf16}) : x.type == boolean ? u8 : x.type;
    const bool in_place = !multiplies_ && !has_stages_ && x.shape == shape_ &&
                          type == program_.memories[0].type &&
                          !std::exchange(wrote_in_place_, true);
    add({.verb = Verb::output,
         .type = type,
         .shape = x.shape,
         .inputs = {{x.id}},
         .view = in_place ? 0 : new_view(type, x.shape)});
  }

  Shape shape_;
  std::size_t inputs_ = 0;
  bool multiplies_ = false;
  bool has_stages_ = false;
  bool wrote_in_place_ = false;
};

}  // namespace

Program random_tensor_program(std::uint64_t seed) { return TensorGenerator(seed).generate(); }

}  // namespace lanewise::test::differential
