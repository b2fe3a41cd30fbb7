#pragma once

#include <lanewise/error.hpp>
#include <lanewise/layout/layout.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// Which thread holds which element of a register tile.
///
/// A thread's index, and a value's index within its thread, are each split into digits, fastest
/// first. Every digit moves along one axis of the tile. A thread digit with a step of 0 does not
/// move: those threads hold copies.
class TileLayout {
 public:
  struct Digit {
    std::int64_t extent;
    int axis;
    std::int64_t step;
    bool operator==(const Digit&) const = default;
  };
  using Digits = std::vector<Digit>;

  TileLayout(Shape shape, const Digits& threads, const Digits& values) : shape_(std::move(shape)) {
    threads_ = canonical(threads);
    values_ = canonical(values);
    std::erase_if(values_, [](const Digit& digit) { return digit.step == 0; });
    values_ = canonical(values_);
    for (const Digits* digits : {&threads_, &values_}) count(*digits);
    for (int axis = 0; axis < rank(); ++axis) require_exact_cover(axis);
  }

  /// Neighbouring threads hold neighbouring runs of `vector` elements along the last axis, which
  /// is what global memory wants. Threads that the tile has no room for hold copies.
  static TileLayout coalesced(const Shape& shape, std::int64_t threads, std::int64_t vector = 1) {
    if (shape.empty() || threads < 1 || vector < 1 || std::ranges::min(shape) < 1 ||
        shape.back() % vector != 0) {
      detail::fail(ErrorKind::layout, "cannot spread a tile of shape ", detail::shape_text(shape),
                   " over ", threads, " threads in vectors of ", vector,
                   "; all must be positive, and the last extent a multiple of the vector");
    }
    const int last = static_cast<int>(shape.size()) - 1;
    Digits thread_digits;
    Digits value_digits{{vector, last, 1}};
    for (int axis = last; axis >= 0; --axis) {
      const std::int64_t run = axis == last ? vector : 1;
      const std::int64_t runs = shape[static_cast<std::size_t>(axis)] / run;
      const std::int64_t across = std::gcd(threads, runs);
      thread_digits.push_back({across, axis, run});
      value_digits.push_back({runs / across, axis, across * run});
      threads /= across;
    }
    if (threads > 1 && count(value_digits) > vector) {
      detail::fail(ErrorKind::layout, "a tile of shape ", detail::shape_text(shape),
                   " in vectors of ", vector,
                   " does not divide among all its threads; round the shape up, since loads and "
                   "stores are masked");
    }
    thread_digits.push_back({threads, 0, 0});
    return {shape, thread_digits, value_digits};
  }

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] int rank() const { return static_cast<int>(shape_.size()); }
  [[nodiscard]] const Digits& thread_digits() const { return threads_; }
  [[nodiscard]] const Digits& value_digits() const { return values_; }
  [[nodiscard]] int thread_count() const { return count(threads_); }
  [[nodiscard]] int value_count() const { return count(values_); }

  /// An element's coordinate is its thread's part plus its value's part.
  [[nodiscard]] std::int64_t thread_coordinate(std::int64_t thread, int axis) const {
    return coordinate(threads_, thread, axis);
  }
  [[nodiscard]] std::int64_t value_coordinate(std::int64_t value, int axis) const {
    return coordinate(values_, value, axis);
  }

  /// CuTe's form: (thread, value) to the element's column-major index.
  [[nodiscard]] Layout thread_value() const {
    return Layout::of_modes({indices(threads_), indices(values_)});
  }

  /// The layout left by a reduction along `axis`: extent 1, and a copy in each thread involved.
  [[nodiscard]] TileLayout reduced(int axis) const {
    Shape shape = shape_;
    shape[checked(axis)] = 1;
    const auto stilled = [&](Digits digits) {
      for (Digit& digit : digits) digit.step = digit.axis == axis ? 0 : digit.step;
      return digits;
    };
    return {shape, stilled(threads_), stilled(values_)};
  }

  /// Where `sliced` can cut along `axis`: at multiples of this.
  [[nodiscard]] std::int64_t granule(int axis) const {
    const std::int64_t whole = shape_[checked(axis)];
    const auto top = std::ranges::find_if(values_, [&](const Digit& digit) {
      return digit.axis == axis && digit.extent * digit.step == whole;
    });
    return top == values_.end() ? whole : top->step;
  }

  /// The layout of `extent` positions from `start` along `axis`. No element changes thread, so the
  /// cut must fall between repeats of the threads' pattern.
  [[nodiscard]] TileLayout sliced(int axis, std::int64_t start, std::int64_t extent) const {
    const std::int64_t whole = shape_[checked(axis)];
    if (start == 0 && extent == whole) return *this;
    const std::int64_t unit = granule(axis);
    if (start < 0 || extent < 1 || start + extent > whole || start % unit != 0 ||
        extent % unit != 0) {
      detail::fail(ErrorKind::layout, "cannot take ", extent, " positions from ", start,
                   " along axis ", axis, " of ", *this, ": cuts must be multiples of ", unit,
                   " within the tile");
    }
    Digits values = values_;
    for (Digit& digit : values) {
      if (digit.axis == axis && digit.step == unit) digit.extent = extent / unit;
    }
    Shape shape = shape_;
    shape[checked(axis)] = extent;
    return {shape, threads_, values};
  }

  /// Of `count` such tiles side by side along `axis`, whose values follow one another.
  [[nodiscard]] TileLayout repeated(int axis, std::int64_t count) const {
    Shape shape = shape_;
    Digits values = values_;
    values.push_back({count, axis, shape[checked(axis)]});
    shape[checked(axis)] *= count;
    return {shape, threads_, values};
  }

  /// The same registers in row-major order under another shape, if its axes cut no digit unevenly.
  [[nodiscard]] std::optional<TileLayout> reshaped(const Shape& shape) const {
    if (shape.empty() || std::ranges::min(shape) < 1 ||
        detail::element_count(shape) != detail::element_count(shape_)) {
      detail::fail(ErrorKind::layout, "a tile of ", detail::shape_text(shape_),
                   " cannot be reshaped to ", detail::shape_text(shape));
    }
    const std::optional<Digits> threads = recut(threads_, shape);
    const std::optional<Digits> values = recut(values_, shape);
    if (!threads || !values) return std::nullopt;
    return TileLayout(shape, *threads, *values);
  }

  /// The same registers, with axes of extent 1 dropped, first to last, until `rank` remain.
  [[nodiscard]] TileLayout squeezed(int rank) const {
    const auto axis = static_cast<int>(std::ranges::find(shape_, 1) - shape_.begin());
    if (this->rank() <= rank || axis == this->rank()) return *this;
    Shape shape = shape_;
    shape.erase(shape.begin() + axis);
    const auto renumbered = [&](Digits digits) {
      for (Digit& digit : digits) digit.axis -= digit.axis > axis ? 1 : 0;
      return digits;
    };
    return TileLayout(shape, renumbered(threads_), renumbered(values_)).squeezed(rank);
  }

  /// The same registers, read with the two axes exchanged.
  [[nodiscard]] TileLayout transposed() const {
    if (rank() != 2) detail::fail(ErrorKind::layout, "only two axes can be transposed: ", *this);
    const auto swapped = [](Digits digits) {
      for (Digit& digit : digits) digit.axis = 1 - digit.axis;
      return digits;
    };
    return {{shape_[1], shape_[0]}, swapped(threads_), swapped(values_)};
  }

  bool operator==(const TileLayout&) const = default;
  friend std::string to_string(const TileLayout& layout) {
    return detail::text(detail::shape_text(layout.shape_), " as (thread,value) ",
                        layout.thread_value());
  }

 private:
  [[nodiscard]] std::size_t checked(int axis) const {
    if (axis < 0 || axis >= rank()) {
      detail::fail(ErrorKind::layout, "a tile of shape ", detail::shape_text(shape_),
                   " has no axis ", axis);
    }
    return static_cast<std::size_t>(axis);
  }

  [[nodiscard]] Digits canonical(const Digits& digits) const {
    Digits result;
    for (Digit digit : digits) {
      if (digit.extent < 1 || digit.step < 0) {
        detail::fail(ErrorKind::layout, "a digit needs a positive extent and a step of 0 or more, ",
                     "not ", digit.extent, " and ", digit.step);
      }
      if (digit.extent == 1) continue;
      digit.axis = digit.step == 0 ? 0 : static_cast<int>(checked(digit.axis));
      if (!result.empty() && result.back().axis == digit.axis &&
          result.back().extent * result.back().step == digit.step) {
        result.back().extent *= digit.extent;
      } else {
        result.push_back(digit);
      }
    }
    return result;
  }

  [[nodiscard]] std::optional<Digits> recut(const Digits& digits, const Shape& shape) const {
    Digits pieces;
    for (const Digit& digit : digits) {
      if (digit.step == 0) {
        pieces.push_back(digit);
        continue;
      }
      // Row-major distances: of one step, of all the digit's steps, and of the new axis's ends.
      std::int64_t from =
          digit.step * detail::element_count(Shape(shape_.begin() + digit.axis + 1, shape_.end()));
      const std::int64_t to = from * digit.extent;
      std::int64_t first = 1;
      for (std::size_t axis = shape.size(); axis-- > 0 && from < to; first *= shape[axis]) {
        const std::int64_t last = first * shape[axis];
        if (last <= from) continue;
        const std::int64_t end = std::min(to, last);
        if (from % first != 0 || end % from != 0 || last % end != 0) return std::nullopt;
        pieces.push_back({end / from, static_cast<int>(axis), from / first});
        from = end;
      }
    }
    return pieces;
  }

  void require_exact_cover(int axis) const {
    Digits moving = threads_;
    moving.insert(moving.end(), values_.begin(), values_.end());
    std::erase_if(moving, [&](const Digit& d) { return d.axis != axis || d.step == 0; });
    std::int64_t covered = 1;
    for (auto next = moving.begin();
         (next = std::ranges::find(moving, covered, &Digit::step)) != moving.end();
         moving.erase(next)) {
      covered *= next->extent;
    }
    if (!moving.empty() || covered != shape_[checked(axis)]) {
      detail::fail(ErrorKind::layout, "the digits of ", *this,
                   " must reach each position along axis ", axis, " exactly once");
    }
  }

  static int count(const Digits& digits) {
    std::int64_t product = 1;
    for (const Digit& digit : digits) product = detail::checked_product(product, digit.extent);
    constexpr std::int64_t most = 1 << 20;
    if (product > most) {
      detail::fail(ErrorKind::layout, "a tile cannot have ", product,
                   " threads, or as many values in each; walk through smaller ones in a loop");
    }
    return static_cast<int>(product);
  }

  static std::int64_t coordinate(const Digits& digits, std::int64_t index, int axis) {
    std::int64_t result = 0;
    for (const Digit& digit : digits) {
      if (digit.axis == axis) result += index % digit.extent * digit.step;
      index /= digit.extent;
    }
    return result;
  }

  [[nodiscard]] Layout indices(const Digits& digits) const {
    std::vector<Layout::Leaf> leaves;
    for (const Digit& digit : digits) {
      const Shape before(shape_.begin(), shape_.begin() + digit.axis);
      leaves.push_back({digit.extent, digit.step * detail::element_count(before)});
    }
    return Layout::of_leaves(leaves);
  }

  Shape shape_;
  Digits threads_;
  Digits values_;
};

}  // namespace lanewise::inline LANEWISE_ABI
