#include "differential/generator.hpp"

#include <lanewise/layout/layout.hpp>

#include <bit>

namespace lanewise::test::differential {
namespace {

constexpr std::int64_t most_elements = 4096;

bool is_never_padded(std::int64_t extent) {
  return (extent % 16 == 0 && extent <= 256) ||
         extent >> std::countr_zero(static_cast<std::uint64_t>(extent)) <= 7;
}

class BlockGenerator : Generator {
 public:
  explicit BlockGenerator(std::uint64_t seed) : Generator(Level::block, seed) {}

  Program generate() {
    multiplies_ = one_in(3);
    program_.blocks = one_in(5) ? 2 : 1;
    program_.cluster = one_in(3) ? 1 : static_cast<int>(program_.blocks);
    if (one_in(4)) program_.threads = pick({32, 64, 96, 128, 256});
    for (int i = 0; i < 3; ++i) {
      extents_.push_back(multiplies_ ? pick({16, 16, 32, 32, 48, 64, 64, 80, 112, 128})
                                     : pick({1,  2,  3,  4,  5,  7,  8,   9,   14,  16,
                                             17, 24, 32, 33, 50, 64, 100, 128, 300, 1001}));
    }
    if (multiplies_ && program_.threads) program_.threads = pick({128, 256});
    region(program_.body, 2 + below(12));
    return program_;
  }

 private:
  // Values

  Shape any_shape() {
    Shape shape(
        static_cast<std::size_t>(multiplies_ ? pick({1, 2, 2, 2}) : pick({1, 1, 2, 2, 2, 3, 4})));
    do {
      for (std::int64_t& extent : shape) extent = one_in(6) ? 1 : pick(extents_);
    } while (detail::element_count(shape) > most_elements);
    return shape;
  }

  Shape narrower(const Shape& whole) {
    Shape shape(whole.begin() + (one_in(2) ? 0 : below(std::ssize(whole))), whole.end());
    for (std::int64_t& extent : shape) extent = one_in(5) ? 1 : extent;
    return shape;
  }

  Result any_block() {
    const std::optional<Result> found = earlier([](const Result& x) { return !x.shape.empty(); });
    if (found && !one_in(6)) return *found;
    const DType type = any_type();
    return fresh(type, any_shape());
  }

  Result fresh(DType type, const Shape& shape) {
    if (type == boolean)
      return apply(Elementwise::less, {{fresh(i32, shape).id}, {{}, 3}}, boolean, shape);
    const std::optional<Id> view = one_in(6) ? std::nullopt : view_for(type, shape);
    if (view) return load(*view, shape);
    if (one_in(2))
      return add({.verb = Verb::full, .type = type, .shape = shape, .number = any_number(type)});
    Result sum = positions(shape, 0);
    for (std::size_t axis = 1; axis < shape.size(); ++axis)
      sum = apply(Elementwise::bit_xor, {{sum.id}, {positions(shape, axis).id}}, i32,
                  broadcast(sum.shape, along(shape, axis)).value());
    return converted(sum, type);
  }

  static Shape along(const Shape& shape, std::size_t axis) {
    Shape line(shape.size() - axis, 1);
    line[0] = shape[axis];
    return line;
  }

  Result positions(const Shape& shape, std::size_t axis) {
    Result line = add({Verb::arange, i32, {shape[axis]}});
    while (line.shape.size() < shape.size() - axis)
      line = unsqueezed(line, static_cast<int>(line.shape.size()));
    return line;
  }

  Result unsqueezed(const Result& x, int axis) {
    Shape shape = x.shape;
    shape.insert(shape.begin() + axis, 1);
    return add({.verb = Verb::unsqueeze,
                .type = x.type,
                .shape = shape,
                .inputs = {{x.id}},
                .axis = axis});
  }

  Result transposed(const Result& x) {
    return add({.verb = Verb::transpose,
                .type = x.type,
                .shape = {x.shape[1], x.shape[0]},
                .inputs = {{x.id}},
                .axis = 1});
  }

  /// A Block that broadcasts to exactly this shape.
  Result within(DType type, const Shape& shape) {
    const auto found = earlier(
        [&](const Result& x) { return !x.shape.empty() && broadcast(x.shape, shape) == shape; });
    return found && !one_in(4) ? converted(*found, type) : fresh(type, narrower(shape));
  }

  Result partner(DType type, const Shape& shape) override {
    const auto found = earlier([&](const Result& x) {
      const std::optional<Shape> both = broadcast(x.shape, shape);
      return both && x.type == type &&
             (*both == shape || detail::element_count(*both) <= most_elements);
    });
    return found && one_in(2) ? *found : within(type, shape);
  }

  /// All of a new tensor that nothing writes.
  Result whole(DType type, const Shape& shape, Contents contents = Contents::any) {
    const Id view = new_view(type, shape, contents);
    read_only_.insert(view);
    return add({.verb = Verb::load,
                .type = type,
                .shape = shape,
                .view = view,
                .origin = std::vector<Index>(shape.size())});
  }

  Result positive(DType type, const Shape& shape) override {
    const Shape own = narrower(shape);
    if (has_room()) return whole(type, own, Contents::positive);
    const Result any = fresh(type, own);
    return apply(Elementwise::max, {{any.id}, {{}, 1}}, type, own);
  }

  /// An i32 that steers, so it comes from nothing inexact.
  Id steering() {
    if (!counters_.empty() && !one_in(3)) return pick(counters_);
    if (one_in(2) && has_room()) return load_scalar(new_view(i32, {4})).id;
    const Result block = fresh(i32, {pick(extents_)});
    return add({Verb::item, i32, {}, {{reduced(block, Verb::sum, 0).id}}}).id;
  }

  // Memory

  [[nodiscard]] bool has_room(std::size_t spare = 3) const {
    return program_.views.size() + spare < block_arguments;
  }
  [[nodiscard]] DType type_of(Id view) const {
    return program_.memories[program_.views[view].memory].type;
  }

  /// Often one that is in use already, or that overlaps one.
  std::optional<Id> view_for(DType type, const Shape& tile, std::size_t spare = 3) {
    std::vector<Id> alike;
    for (Id view = 0; view < program_.views.size(); ++view) {
      if (type_of(view) == type && program_.views[view].shape.size() == tile.size() &&
          !read_only_.contains(view))
        alike.push_back(view);
    }
    if (!alike.empty() && (!has_room(spare) || (spare > 0 && one_in(multiplies_ ? 4 : 2)))) {
      const Id view = pick(alike);
      if (!has_room() || !one_in(4)) return view;
      program_.views.push_back(program_.views[view]);
      program_.views.back().offset += pick({0, 1, 16});
      return program_.views.size() - 1;
    }
    if (!has_room(spare)) return std::nullopt;
    Shape shape = tile;
    for (std::int64_t& extent : shape)
      extent = std::max<std::int64_t>(extent + pick({0, 0, 0, 0, 1, -1, 8, -8}), 1);
    if (!counters_.empty()) shape[static_cast<std::size_t>(below(std::ssize(shape)))] *= 2;
    return new_view(type, shape);
  }

  std::vector<Index> origin_for(const Shape& tile) {
    std::vector<Index> origin(tile.size());
    for (std::size_t axis = 0; axis < tile.size(); ++axis) {
      if (one_in(5)) origin[axis].constant = pick({1, -1, 8, -8, 16}) % tile[axis];
      if (!one_in(counters_.empty() ? 16 : 2)) continue;
      origin[axis].scalar = counters_.empty() ? steering() : pick(counters_);
      origin[axis].step =
          pick<std::int64_t>({tile[axis], (tile[axis] + 1) / 2, 16 % tile[axis], 1, 0});
    }
    return origin;
  }

  double any_fill(DType type) {
    if (!one_in(3)) return 0;
    return is_float(type) && one_in(6) ? -HUGE_VAL : any_number(type);
  }

  Result load(Id view, const Shape& shape) {
    const DType type = type_of(view);
    Statement statement{.verb = Verb::load,
                        .type = type,
                        .shape = shape,
                        .view = view,
                        .origin = origin_for(shape),
                        .number = any_fill(type)};
    if (one_in(10)) statement.inputs = {{within(boolean, shape).id}};
    return add(perhaps_clipped(statement));
  }

  Statement perhaps_clipped(Statement statement) {
    if (!one_in(8)) return statement;
    statement.axis = static_cast<int>(below(std::ssize(statement.shape)));
    statement.length = {below(statement.shape[static_cast<std::size_t>(statement.axis)] + 4) - 2};
    if (one_in(2)) statement.length = {statement.length->constant, steering(), pick({-1, 1, 8})};
    return statement;
  }

  Elementwise any_atomic() {
    return pick({Elementwise::add, Elementwise::add, Elementwise::min, Elementwise::max});
  }

  std::vector<Index> any_element(Id view) {
    std::vector<Index> at;
    for (const std::int64_t extent : program_.views[view].shape)
      at.push_back({one_in(2) ? 0 : below(extent)});
    return at;
  }

  Result load_scalar(Id view) {
    return add({.verb = Verb::load_scalar,
                .type = type_of(view),
                .view = view,
                .origin = any_element(view)});
  }

  std::optional<Id> any_view() {
    if (program_.views.empty()) return std::nullopt;
    const auto view = static_cast<Id>(below(std::ssize(program_.views)));
    return read_only_.contains(view) ? std::nullopt : std::optional(view);
  }

  static bool is_atomic(DType type) { return bit_width(type) >= 32 || is_half(type); }

  /// With no `spare`, to a new argument if there can be one, so that nothing hides it.
  void store(Result x, std::size_t spare) {
    if (x.type == boolean) x = converted(x, u8);
    const DType type = is_float(x.type) && one_in(3) ? pick({f32, f16, bf16}) : x.type;
    const std::optional<Id> view = view_for(type, x.shape, spare);
    if (!view) return;
    const bool adds = is_atomic(type) && one_in(6);
    Statement statement{.verb = adds ? Verb::add : Verb::store,
                        .type = type,
                        .shape = x.shape,
                        .inputs = {{x.id}},
                        .function = any_atomic(),
                        .view = *view,
                        .origin = origin_for(x.shape)};
    if (!adds && one_in(5)) statement.inputs.push_back({within(boolean, x.shape).id});
    add(perhaps_clipped(statement));
  }

  Result counting(std::int64_t count) {
    return apply(Elementwise::add,
                 {{positions({count}, 0).id}, {{}, pick({0.0, 0.0, 8.0, -16.0, 2.0, 1.0})}}, i32,
                 {count});
  }

  Result mirrored(const Result& x, double extent) {
    return apply(Elementwise::subtract, {{{}, extent}, {x.id}}, i32, x.shape);
  }

  Result any_below(double limit, const Shape& whole, bool is_same_along_last) {
    Shape shape = narrower(whole);
    if (is_same_along_last) shape.back() = 1;
    const Result source = fresh(i32, shape);
    return apply(Elementwise::remainder, {{source.id}, {{}, limit}}, i32, source.shape);
  }

  void access_by_coordinates(Id view) {
    const Shape extents = program_.views[view].shape;
    Statement statement{.verb = pick({Verb::gather, Verb::gather, Verb::scatter, Verb::add_at}),
                        .type = type_of(view),
                        .shape = {1},
                        .function = any_atomic(),
                        .view = view};
    if (statement.verb == Verb::add_at && !is_atomic(statement.type)) statement.verb = Verb::gather;
    const bool differ = statement.verb == Verb::scatter;
    const Shape shape = differ ? extents : any_shape();
    if (detail::element_count(shape) > most_elements) return;
    // Then the last coordinate alone varies along the last axis, and counts up.
    const bool has_runs = one_in(2);
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      const auto extent = static_cast<double>(extents[axis]);
      const Result at = has_runs && axis + 1 == extents.size() ? counting(shape.back())
                        : differ ? mirrored(positions(shape, axis), extent)
                                 : any_below(extent + 1, shape, has_runs);
      statement.inputs.push_back({converted(at, pick({i32, i32, i64, i16})).id});
      statement.shape = broadcast(statement.shape, at.shape).value();
    }
    if (statement.verb == Verb::gather) {
      statement.number = any_fill(statement.type);
      in_sight_.push_back(add(statement));
      return;
    }
    statement.inputs.push_back({within(statement.type, statement.shape).id});
    add(statement);
  }

  void access_scalar(Id view) {
    const DType type = type_of(view);
    const auto value = earlier([&](const Result& x) { return x.shape.empty() && x.type == type; });
    const Result loaded = value && one_in(2) ? *value : load_scalar(view);
    if (one_in(2)) {
      const Result other = within(type, any_shape());
      in_sight_.push_back(loaded);
      in_sight_.push_back(apply(Elementwise::add, {{loaded.id}, {other.id}}, type, other.shape));
      return;
    }
    add({.verb = is_atomic(type) && one_in(3) ? Verb::add_scalar : Verb::store_scalar,
         .type = type,
         .inputs = {{loaded.id}},
         .view = view,
         .origin = any_element(view),
         .axis = pick({0, 0, 31})});
  }

  /// Its index would leave the table on padding.
  Result look_up() {
    const std::int64_t length = pick(extents_);
    const DType type = any_type();
    const Result index = add({Verb::arange, i32, {length}});
    return add({.verb = Verb::look_up,
                .type = type,
                .shape = {length},
                .inputs = {{index.id}},
                .view = new_view(type, {length})});
  }

  // Products

  /// From a tensor that nothing writes: rows that a table picks, or a tile that all blocks load.
  Result fetchable(DType type, const Shape& shape) {
    const Id view = new_view(type, {shape[0] + pick({0, 8, 64}), shape[1] + pick({0, 0, 16})});
    read_only_.insert(view);
    program_.views[view].is_common = true;
    if (one_in(2)) return load(view, shape);
    const Result any = fresh(i32, {shape[0]});
    const Result rows = unsqueezed(any, 1);
    const Result columns = counting(shape[1]);
    return add({.verb = Verb::gather,
                .type = type,
                .shape = shape,
                .inputs = {{rows.id}, {columns.id}},
                .view = view,
                .number = any_fill(type)});
  }

  Result factor(DType type, const Shape& shape) {
    if (has_room() && one_in(4)) return fetchable(type, shape);
    const Shape turned{shape[1], shape[0]};
    const auto found =
        earlier([&](const Result& x) { return x.shape == shape || x.shape == turned; });
    const Result x =
        found && one_in(2) ? converted(*found, type) : fresh(type, one_in(3) ? turned : shape);
    if (one_in(4)) in_sight_.push_back(x);
    return x.shape == shape && (shape != turned || !one_in(3)) ? x : transposed(x);
  }

  Result product(const Shape& shape) {
    const DType type = pick({f16, bf16});
    const bool is_long =
        depth_ == 0 && has_room(5) && shape[0] + shape[1] >= 96 && shape[0] <= 64 && one_in(8);
    const std::int64_t k = is_long ? 1024 : std::min<std::int64_t>(pick(extents_), 64);
    const Result a = is_long ? whole(type, {shape[0], k}) : factor(type, {shape[0], k});
    const Result b = is_long ? whole(type, {k, shape[1]}) : factor(type, {k, shape[1]});
    return add({Verb::dot, f32, shape, {{a.id}, {b.id}}});
  }

  Shape product_shape() {
    return {pick(extents_), one_in(8) ? pick({8, 24}) : std::min<std::int64_t>(pick(extents_), 64)};
  }

  Result product_and_more() {
    Result sums = product(product_shape());
    if (one_in(3)) return sums;
    std::vector<Input> both{{sums.id}, {within(f32, sums.shape).id}};
    if (one_in(2)) std::swap(both[0], both[1]);
    return apply(Elementwise::add, both, f32, sums.shape);
  }

  // Control

  Result read(const Result& variable) {
    return add({Verb::read, variable.type, variable.shape, {{variable.id}}});
  }

  void assign(const Result& variable) {
    const Shape& shape = variable.shape;
    const bool accumulates = multiplies_ && variable.type == f32 && shape.size() == 2 &&
                             shape[0] % 16 == 0 && shape[1] % 8 == 0;
    Result value = accumulates && !one_in(4) ? product(shape) : within(variable.type, shape);
    if (!one_in(4)) {
      const Elementwise function =
          variable.type == boolean
              ? Elementwise::bit_xor
              : pick({Elementwise::add, Elementwise::add, Elementwise::add, Elementwise::max});
      value = apply(function, {{read(variable).id}, {value.id}}, variable.type, shape);
    }
    add({Verb::assign, variable.type, shape, {{variable.id}, {value.id}}});
  }

  void nest() {
    const Result initial = multiplies_ && !one_in(3) ? fresh(f32, product_shape()) : any_block();
    variables_.push_back(add({Verb::variable, initial.type, initial.shape, {{initial.id}}}));
    const bool loops = !one_in(3);
    Statement statement{.verb = loops ? Verb::loop : Verb::branch,
                        .type = i32,
                        .axis = pick({0, 1, 2, 4}),
                        .number = pick({0.0, 1.0, 2.0, 3.0, 3.0, 5.0}),
                        .start = pick({0, 0, 0, 16, 8, 3})};
    if (!loops || one_in(4)) statement.inputs = {{steering()}};
    add(statement);
    Statement& placed = body_->back();
    if (loops) counters_.push_back(placed.id);
    ++depth_;
    region(placed.body, below(4));
    if (!loops && one_in(2)) region(placed.otherwise, below(3));
    --depth_;
    if (loops) counters_.pop_back();
    in_sight_.push_back(read(variables_.back()));
  }

  void region(std::vector<Statement>& body, std::int64_t count) {
    std::vector<Statement>* outer = std::exchange(body_, &body);
    const std::size_t seen = in_sight_.size();
    const std::size_t declared = variables_.size();
    while (count-- > 0) statement();
    if (declared > 0) assign(variables_[declared - 1]);
    for (std::size_t i = in_sight_.size(); i-- > seen;) {
      if (!used_.contains(in_sight_[i].id) && !in_sight_[i].shape.empty())
        store(in_sight_[i], depth_ > 0 ? 3 : 0);
    }
    in_sight_.resize(seen);
    variables_.resize(declared);
    body_ = outer;
  }

  Result derived(const Result& x) {
    const auto rank = std::ssize(x.shape);
    const auto axis = static_cast<int>(below(rank));
    const std::int64_t choice = below(27);
    if (choice >= 23) return along_axis(x, axis);
    if (choice == 22) return rotated(x, axis);
    if (choice == 21) return reshaped(x);
    if (choice == 20) {
      const std::int64_t extent = x.shape[static_cast<std::size_t>(axis)];
      const std::int64_t start = one_in(2) ? extent / 2 : below(extent);
      return sliced(x, axis, start, one_in(2) ? extent - start : 1 + below(extent - start));
    }
    if (choice < 2) return converted(x, one_in(8) ? boolean : any_type());
    if (choice < 5) return reduced(x, pick({Verb::sum, Verb::mean, Verb::max, Verb::min}), axis);
    if (choice < 7 && rank == 2) return transposed(x);
    if (choice == 7 && rank < 4) return unsqueezed(x, static_cast<int>(below(rank + 1)));
    if (choice == 8 && !is_float(x.type) && one_in(2)) return reduced(x, Verb::reduce_by_xor, axis);
    if (choice == 8 && std::ranges::all_of(x.shape, is_never_padded))
      return add({Verb::through_tile, x.type, x.shape, {{x.id}}});
    if (choice == 9 && one_in(2)) {
      const Result divisor = positive(i32, x.shape);
      return add({Verb::checked_map, i32, divisor.shape, {{divisor.id}}});
    }
    if (choice == 10 && has_room() && one_in(2)) return look_up();
    return apply_any_function(x);
  }

  void statement() {
    const std::int64_t choice = below(20);
    const std::optional<Id> view = any_view();
    if (choice < 2 && depth_ < 2) {
      nest();
    } else if (choice < 4) {
      store(any_block(), 3);
    } else if (choice == 4 && view) {
      access_by_coordinates(*view);
    } else if (choice < 7 && view) {
      access_scalar(*view);
    } else if (choice == 7 && !variables_.empty()) {
      assign(pick(variables_));
    } else {
      in_sight_.push_back(choice < 11 && multiplies_ ? product_and_more() : derived(any_block()));
    }
  }

  bool multiplies_ = false;
  std::vector<std::int64_t> extents_;
  std::vector<Id> counters_;
  std::vector<Result> variables_;
  std::set<Id> read_only_;
  int depth_ = 0;
};

}  // namespace

Program random_block_program(std::uint64_t seed) { return BlockGenerator(seed).generate(); }

}  // namespace lanewise::test::differential
