#pragma once

#include <lanewise/dtype.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// Up to eight extents or strides, held without allocating.
class LANEWISE_API Dims {
 public:
  static constexpr int max_rank = 8;

  Dims() = default;
  Dims(std::span<const std::int64_t> values);
  Dims(std::initializer_list<std::int64_t> values)
      : Dims(std::span(values.begin(), values.end())) {}
  Dims(const std::vector<std::int64_t>& values) : Dims(std::span(values)) {}

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] const std::int64_t* begin() const { return values_.data(); }
  [[nodiscard]] const std::int64_t* end() const { return values_.data() + size_; }
  std::int64_t operator[](int axis) const { return values_.at(static_cast<std::size_t>(axis)); }
  std::int64_t& operator[](int axis) { return values_.at(static_cast<std::size_t>(axis)); }

  bool operator==(const Dims&) const = default;
  friend LANEWISE_API std::string to_string(const Dims& dims);

 private:
  std::array<std::int64_t, max_rank> values_{};
  int size_ = 0;
};

/// A tensor in device memory that someone else owns. Strides count elements. As in DLPack, a view
/// does not say whether it may be written.
class LANEWISE_API TensorView {
 public:
  /// Row-major.
  TensorView(const void* data, DType dtype, const Dims& shape);
  TensorView(const void* data, DType dtype, const Dims& shape, const Dims& strides);

  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] int rank() const { return shape_.size(); }
  [[nodiscard]] const Dims& shape() const { return shape_; }
  [[nodiscard]] const Dims& strides() const { return strides_; }
  /// Here and below, a negative axis counts from the end.
  [[nodiscard]] std::int64_t extent(int axis) const { return shape_[checked(axis)]; }
  [[nodiscard]] std::int64_t stride(int axis) const { return strides_[checked(axis)]; }
  /// The number of elements.
  [[nodiscard]] std::int64_t size() const { return size_; }

  [[nodiscard]] TensorView transposed(int first = -2, int second = -1) const;
  [[nodiscard]] TensorView slice(int axis, std::int64_t start, std::int64_t count) const;
  /// Every `step`th position along the axis, from `start`.
  [[nodiscard]] TensorView every(int axis, std::int64_t step, std::int64_t start = 0) const;
  /// With a new axis of extent 1 at this position.
  [[nodiscard]] TensorView unsqueeze(int axis) const;

  struct AddressRange {
    std::uintptr_t begin;
    std::uintptr_t end;
  };
  /// From the lowest element's address to just past the highest; empty for an empty view.
  [[nodiscard]] AddressRange addresses() const;

  /// Whether `axis` has stride 1, and every line along it starts at a multiple of `bytes`, a
  /// power of two. An axis of extent 1 may have any stride.
  [[nodiscard]] bool has_aligned_lines(int axis, int bytes) const;

  friend LANEWISE_API std::string to_string(const TensorView& view);

 private:
  [[nodiscard]] int checked(int axis) const {
    if (axis < -rank() || axis >= rank()) refuse_axis(axis);
    return axis < 0 ? axis + rank() : axis;
  }
  [[noreturn]] void refuse_axis(int axis) const;

  void* data_;
  DType dtype_;
  Dims shape_;
  Dims strides_;
  std::int64_t size_ = 1;
};

}  // namespace lanewise::inline LANEWISE_ABI
