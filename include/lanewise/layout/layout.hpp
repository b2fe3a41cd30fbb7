#pragma once

#include <lanewise/error.hpp>
#include <lanewise/layout/int_tuple.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// The extent of each axis of a tile or tensor.
using Shape = std::vector<std::int64_t>;

/// A function from coordinates to offsets, written shape:stride with CuTe's meaning. An integer
/// given for a nested mode is split with the first sub-mode changing fastest.
class Layout {
 public:
  struct Leaf {
    std::int64_t extent;
    std::int64_t stride;
  };

  Layout(IntTuple shape, IntTuple stride) : shape_(std::move(shape)), stride_(std::move(stride)) {
    if (!detail::congruent(shape_, stride_)) {
      detail::fail(ErrorKind::layout, "shape ", shape_, " and stride ", stride_,
                   " must nest in the same way");
    }
    collect_leaves(shape_, stride_);
  }

  /// The layout whose modes are these layouts.
  static Layout of_modes(const std::vector<Layout>& modes) {
    std::vector<IntTuple> shape;
    std::vector<IntTuple> stride;
    for (const Layout& mode : modes) {
      shape.push_back(mode.shape_);
      stride.push_back(mode.stride_);
    }
    return {IntTuple(std::move(shape)), IntTuple(std::move(stride))};
  }

  /// The unnested layout with these leaves; `1:0` if there are none.
  static Layout of_leaves(const std::vector<Leaf>& leaves) {
    if (leaves.empty()) return {1, 0};
    std::vector<Layout> modes;
    modes.reserve(leaves.size());
    for (const Leaf& leaf : leaves) modes.emplace_back(leaf.extent, leaf.stride);
    return modes.size() == 1 ? modes[0] : of_modes(modes);
  }

  static Layout column_major(const IntTuple& shape) { return compact(shape, false); }
  static Layout row_major(const IntTuple& shape) { return compact(shape, true); }

  [[nodiscard]] const IntTuple& shape() const { return shape_; }
  [[nodiscard]] const IntTuple& stride() const { return stride_; }
  [[nodiscard]] const std::vector<Leaf>& leaves() const { return leaves_; }
  [[nodiscard]] int rank() const { return shape_.rank(); }
  [[nodiscard]] Layout mode(int index) const { return {shape_[index], stride_[index]}; }
  [[nodiscard]] std::vector<Layout> modes() const {
    std::vector<Layout> result;
    result.reserve(static_cast<std::size_t>(rank()));
    for (int i = 0; i < rank(); ++i) result.push_back(mode(i));
    return result;
  }
  /// The number of coordinates.
  [[nodiscard]] std::int64_t size() const { return size_; }
  /// The distance from the lowest offset to one past the highest.
  [[nodiscard]] std::int64_t cosize() const { return cosize_; }

  /// The offset of a coordinate. An index past the end continues along the last leaf.
  std::int64_t operator()(const IntTuple& coordinate) const {
    std::int64_t offset = 0;
    if (coordinate.is_integer()) {
      std::int64_t rest = coordinate.value();
      for (std::size_t i = 0; i + 1 < leaves_.size(); ++i) {
        offset += rest % leaves_[i].extent * leaves_[i].stride;
        rest /= leaves_[i].extent;
      }
      return detail::checked_sum(offset, detail::checked_product(rest, leaves_.back().stride));
    }
    if (coordinate.rank() != rank()) {
      detail::fail(ErrorKind::layout, "coordinate ", coordinate, " does not match shape ", shape_);
    }
    for (int i = 0; i < rank(); ++i) offset = detail::checked_sum(offset, mode(i)(coordinate[i]));
    return offset;
  }

  bool operator==(const Layout& other) const {
    return shape_ == other.shape_ && stride_ == other.stride_;
  }
  friend std::string to_string(const Layout& layout) {
    return detail::text(layout.shape_, ':', layout.stride_);
  }

 private:
  void collect_leaves(const IntTuple& shape, const IntTuple& stride) {
    if (!shape.is_integer()) {
      for (int i = 0; i < shape.rank(); ++i) collect_leaves(shape[i], stride[i]);
      return;
    }
    const Leaf leaf{.extent = shape.value(), .stride = stride.value()};
    if (leaf.extent < 1 || leaf.stride == all) {
      detail::fail(ErrorKind::layout, "layout ", *this,
                   " needs positive extents and integer strides");
    }
    leaves_.push_back(leaf);
    size_ = detail::checked_product(size_, leaf.extent);
    const std::int64_t step = leaf.stride < 0 ? -leaf.stride : leaf.stride;
    cosize_ = detail::checked_sum(cosize_, detail::checked_product(leaf.extent - 1, step));
  }

  static IntTuple compact_strides(const IntTuple& shape, bool reversed, std::int64_t& next) {
    if (shape.is_integer())
      return std::exchange(next, detail::checked_product(next, shape.value()));
    std::vector<IntTuple> strides(static_cast<std::size_t>(shape.rank()), IntTuple(0));
    for (int i = 0; i < shape.rank(); ++i) {
      const int mode = reversed ? shape.rank() - 1 - i : i;
      strides[static_cast<std::size_t>(mode)] = compact_strides(shape[mode], reversed, next);
    }
    return IntTuple(std::move(strides));
  }

  static Layout compact(const IntTuple& shape, bool reversed) {
    std::int64_t next = 1;
    return {shape, compact_strides(shape, reversed, next)};
  }

  IntTuple shape_;
  IntTuple stride_;
  std::vector<Leaf> leaves_;
  std::int64_t size_ = 1;
  std::int64_t cosize_ = 1;
};

namespace detail {

inline std::string shape_text(const Shape& shape) { return "[" + joined(shape, ", ") + "]"; }

inline std::int64_t element_count(const Shape& shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count = checked_product(count, extent);
  return count;
}

inline IntTuple as_tuple(const Shape& shape) {
  return IntTuple(std::vector<IntTuple>(shape.begin(), shape.end()));
}

}  // namespace detail
}  // namespace lanewise::inline LANEWISE_ABI
