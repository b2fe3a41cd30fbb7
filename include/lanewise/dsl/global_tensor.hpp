#pragma once

#include <lanewise/dsl/math.hpp>
#include <lanewise/dsl/pointer.hpp>
#include <lanewise/layout/layout.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// One operand per axis.
using Coordinate = std::vector<Operand>;

namespace detail {

/// Gives a tensor with `at(Coordinate)` the short forms `x(i, j)` and `x[i]`.
template <class Tensor>
class Indexable {
 public:
  Pointer operator()(const Operand& i) const { return self().at({i}); }
  Pointer operator()(const Operand& i, const Operand& j) const { return self().at({i, j}); }
  Pointer operator()(const Operand& i, const Operand& j, const Operand& k) const {
    return self().at({i, j, k});
  }
  /// The view with its first axis fixed.
  Tensor operator[](const Operand& index) const { return self().select(0, index); }

 private:
  friend Tensor;
  Indexable() = default;
  [[nodiscard]] const Tensor& self() const { return static_cast<const Tensor&>(*this); }
};

/// A view that, like a Value, can be rebound only in the region where it was made.
template <class View>
class Rebindable {
 public:
  explicit Rebindable(View view) : view_(std::make_shared<const View>(std::move(view))) {}
  Rebindable(const Rebindable&) = default;
  ~Rebindable() = default;
  Rebindable& operator=(Rebindable other) {
    home_.check_assignment({}, "a view indexed by a Var");
    view_ = std::move(other.view_);
    return *this;
  }

  const View& operator*() const { return *view_; }
  const View* operator->() const { return view_.get(); }

 private:
  std::shared_ptr<const View> view_;
  Home home_;
};

inline void require_rank(const char* what, std::size_t given, int rank) {
  if (given != static_cast<std::size_t>(rank)) {
    trace_error(what, " has ", given, " axes but the tensor has ", rank);
  }
}

inline std::size_t checked_axis(int axis, int rank) {
  if (axis < 0 || axis >= rank) trace_error("a tensor of rank ", rank, " has no axis ", axis);
  return static_cast<std::size_t>(axis);
}

/// Any integer may index a tensor. Unless both it and the extents are i32, i64 is used.
inline Value as_index(const Operand& index, DType extent_type) {
  const Value value = index.value(index.is_host_number() ? extent_type : index.dtype());
  if (!is_integer(value.dtype())) trace_error("an index must be an integer, not ", value.dtype());
  const bool narrow = extent_type == i32 && (value.dtype() == i32 || bit_width(value.dtype()) < 32);
  return value.to(narrow ? i32 : i64);
}

/// One axis of a tensor argument, and where a view starts along it.
struct GlobalAxis {
  Value origin;
  Value extent;
  Value stride;
  bool is_clipped = false;

  [[nodiscard]] Value position(const Operand& index) const {
    const Value step = as_index(index, origin.dtype());
    return origin.to(step.dtype()) + step;
  }
  [[nodiscard]] GlobalAxis moved(const Operand& index) const {
    return {
        .origin = position(index), .extent = extent, .stride = stride, .is_clipped = is_clipped};
  }
  /// One unsigned comparison rules out both sides.
  [[nodiscard]] Value is_inside() const {
    const DType type = origin.dtype() == i32 ? u32 : u64;
    return origin.bitcast(type) < extent.to(type);
  }
};

struct GlobalView {
  int argument;  ///< Negative once the view has a base and edges of its own.
  DType type;
  Value base;
  std::vector<GlobalAxis> axes;      ///< Every axis of the argument.
  std::vector<std::size_t> visible;  ///< Those that the view still has, in its order.
  Shape window{};                    ///< Empty until `tile` or `window` gives one.
  bool is_clipped = false;           ///< It may end before the argument does.
  bool is_ragged = false;            ///< An edge can cut a vector, which copies then test for.

  [[nodiscard]] GlobalView moved(const Coordinate& by) const {
    require_rank("the coordinate", by.size(), static_cast<int>(visible.size()));
    GlobalView view{
        .argument = argument, .type = type, .base = base, .axes = {}, .visible = visible};
    view.is_clipped = is_clipped;
    view.is_ragged = is_ragged;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      const auto place =
          static_cast<std::size_t>(std::ranges::find(visible, axis) - visible.begin());
      view.axes.push_back(place < by.size() ? axes[axis].moved(by[place]) : axes[axis]);
    }
    return view;
  }

  /// In elements.
  [[nodiscard]] Value offset() const {
    Value elements = constant(i64, 0);
    for (const GlobalAxis& axis : axes) elements += axis.origin.to(i64) * axis.stride;
    return elements;
  }
  [[nodiscard]] Pointer pointer() const { return global_pointer(base, offset(), type); }
  [[nodiscard]] Value address() const { return pointer().address(); }

  void require_window(const Shape& shape) const {
    if (shape.size() != visible.size() || (!window.empty() && window != shape)) {
      trace_error("shapes differ: ", shape_text(shape), " and a global ",
                  window.empty() ? text("tensor of rank ", visible.size())
                                 : "window of " + shape_text(window));
    }
  }
};

}  // namespace detail

/// A view of a tensor argument in global memory. Offsets are 64-bit. Tile copies and TMA stop at
/// the argument's edges; access to a single element is not checked on the GPU.
class GlobalTensor : public detail::Indexable<GlobalTensor> {
 public:
  explicit GlobalTensor(detail::GlobalView view) : view_(std::move(view)) {}

  [[nodiscard]] DType dtype() const { return view_->type; }
  [[nodiscard]] int rank() const { return static_cast<int>(view_->visible.size()); }
  /// The argument's extent along this axis of the view, wherever the view starts; or where
  /// `clipped` ends it.
  [[nodiscard]] Value extent(int axis, CallSite site = {}) const { return of(axis, site).extent; }
  /// In elements, as an i64.
  [[nodiscard]] Value stride(int axis, CallSite site = {}) const { return of(axis, site).stride; }

  [[nodiscard]] Pointer at(const Coordinate& coordinate) const {
    if (!coordinate.empty()) detail::at(coordinate[0].site());
    return view_->moved(coordinate).pointer();
  }

  /// The view without `axis`, which is fixed at `index`.
  [[nodiscard]] GlobalTensor select(int axis, const Operand& index) const {
    detail::at(index.site());
    Coordinate by(view_->visible.size(), 0);
    by[detail::checked_axis(axis, rank())] = index;
    detail::GlobalView view = view_->moved(by);
    view.window = view_->window;
    view.visible.erase(view.visible.begin() + axis);
    if (!view.window.empty()) view.window.erase(view.window.begin() + axis);
    return GlobalTensor(std::move(view));
  }

  /// `shape` elements from `origin`.
  [[nodiscard]] GlobalTensor window(const Shape& shape, const Coordinate& origin,
                                    CallSite site = {}) const {
    detail::at(site);
    detail::require_rank("the shape", shape.size(), rank());
    detail::GlobalView view = view_->moved(origin);
    view.window = shape;
    return GlobalTensor(std::move(view));
  }

  /// Cuts the view into tiles of `shape`, and picks one.
  [[nodiscard]] GlobalTensor tile(const Shape& shape, const Coordinate& which,
                                  CallSite site = {}) const {
    detail::at(site);
    detail::require_rank("the shape", shape.size(), rank());
    detail::require_rank("the coordinate", which.size(), rank());
    Coordinate origin;
    for (std::size_t i = 0; i < shape.size(); ++i) {
      // The product could wrap in 32 bits, and land back inside the tensor.
      const Value wide = detail::as_index(which[i], i64) * shape[i];
      const std::optional<std::int64_t> fixed = detail::known(wide);
      origin.emplace_back(fixed && std::abs(*fixed) < 1 << 30 ? wide.to(i32) : wide);
    }
    return window(shape, origin);
  }

  /// The view with an edge `length` positions from its origin along `axis`, unless the tensor's
  /// own comes sooner. TMA cannot copy it.
  [[nodiscard]] GlobalTensor clipped(int axis, const Operand& length) const {
    const detail::GlobalAxis& along = of(axis, length.site());
    const Value extent = along.extent.to(i64);
    const Value end =
        along.origin.to(i64) + min(detail::as_index(length, i64), std::int64_t{1} << 62);
    detail::GlobalView view = *view_;
    detail::GlobalAxis& own = view.axes[view.visible[static_cast<std::size_t>(axis)]];
    own.extent = min(max(end, 0), extent).to(along.extent.dtype());
    own.is_clipped = view.is_clipped = view.is_ragged = true;
    return GlobalTensor(std::move(view));
  }

  [[nodiscard]] GlobalTensor transposed(CallSite site = {}) const {
    detail::at(site);
    detail::require_rank("a transpose", 2, rank());
    detail::GlobalView view = *view_;
    std::ranges::reverse(view.visible);
    std::ranges::reverse(view.window);
    return GlobalTensor(std::move(view));
  }

  friend const detail::GlobalView& view_of(const GlobalTensor& tensor) { return *tensor.view_; }

 private:
  [[nodiscard]] const detail::GlobalAxis& of(int axis, CallSite site) const {
    detail::at(site);
    return view_->axes[view_->visible[detail::checked_axis(axis, rank())]];
  }

  detail::Rebindable<detail::GlobalView> view_;
};

/// `count` elements of a contiguous line, from `first`, as a tensor with edges of its own. The
/// caller knows that they start and end at multiples of 16 bytes, so copies can use whole vectors;
/// otherwise both are rounded down. It is empty if the line lies outside its tensor.
inline GlobalTensor assume_vectors(const GlobalTensor& line, const Operand& first,
                                   const Operand& count) {
  detail::at(first.site());
  const detail::GlobalView& whole = view_of(line);
  if (line.rank() != 1 || detail::known(line.stride(0)) != 1) {
    detail::trace_error("assume_vectors needs a view with one axis, which is contiguous");
  }
  Value exists = constant(boolean, true);
  for (std::size_t axis = 0; axis < whole.axes.size(); ++axis) {
    if (axis != whole.visible[0]) exists &= whole.axes[axis].is_inside();
  }
  const DType index_type = line.extent(0).dtype();
  const Value extent =
      assume_multiple(where(exists, count.value(index_type), 0), elements_in(line.dtype(), 16));
  return GlobalTensor({.argument = -1,
                       .type = line.dtype(),
                       .base = assume_multiple(line(first).address(), 16),
                       .axes = {{constant(index_type, 0), extent, constant(i64, 1)}},
                       .visible = {0}});
}

}  // namespace lanewise::inline LANEWISE_ABI
