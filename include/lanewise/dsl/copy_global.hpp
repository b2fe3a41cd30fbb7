#pragma once

// Tiles to and from global memory. Each access is as wide as the layout and what is known of the
// tensor's alignment allow, and elements outside the tensor are masked.

#include <lanewise/dsl/global_tensor.hpp>
#include <lanewise/dsl/tile.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {

/// This thread's accesses to a global tensor under a tile layout.
class GlobalAccess {
 public:
  GlobalAccess(const GlobalTensor& tensor, const TileLayout& layout)
      : layout_(layout.squeezed(tensor.rank())),
        view_(at_thread(view_of(tensor), layout_)),
        address_(view_.address()) {}

  /// The most consecutive values, in a power of two, that one access can move.
  /// With `may_straddle`, the last of a line can lie partly outside the tensor.
  [[nodiscard]] int vector(bool may_straddle = false) const {
    if (layout_.value_digits().empty()) return 1;
    const TileLayout::Digit run = layout_.value_digits()[0];
    const GlobalAxis& along = view_.axes[view_.visible[static_cast<std::size_t>(run.axis)]];
    if (run.step != 1 || known(along.stride) != 1) return 1;
    const auto works = [&](int width) {
      for (int first = 0; first < layout_.value_count(); first += width) {
        if (!is_multiple(pointer(first).address(), std::int64_t{width} * byte_width(view_.type))) {
          return false;
        }
      }
      return run.extent % width == 0 && is_multiple(along.origin, width) &&
             (may_straddle || is_multiple(along.extent, width));
    };
    int width = 16 / byte_width(view_.type);
    while (width > 1 && !works(width)) width /= 2;
    return width;
  }

  [[nodiscard]] Pointer pointer(int value) const {
    return {ir::Space::global, view_.type, address_ + distance(0, value)};
  }

  /// In bytes, as a u64.
  [[nodiscard]] Value distance(int from, int to) const {
    Value offset = constant(i64, 0);
    for (int axis = 0; axis < layout_.rank(); ++axis) {
      const Value& stride = view_.axes[view_.visible[static_cast<std::size_t>(axis)]].stride;
      const std::int64_t steps =
          layout_.value_coordinate(to, axis) - layout_.value_coordinate(from, axis);
      offset += stride * (steps * byte_width(view_.type));
    }
    return offset.bitcast(u64);
  }

  [[nodiscard]] Value is_inside(int value) const {
    Coordinate by;
    for (int axis = 0; axis < layout_.rank(); ++axis) {
      by.emplace_back(layout_.value_coordinate(value, axis));
    }
    Value inside = constant(boolean, true);
    for (const GlobalAxis& axis : view_.moved(by).axes) inside &= axis.is_inside();
    return inside;
  }

  /// How many elements of the vector that starts at this value are inside, as a u32.
  [[nodiscard]] Value count_inside(int value, int vector) const {
    const int axis = layout_.value_digits()[0].axis;
    const GlobalAxis along = view_.axes[view_.visible[static_cast<std::size_t>(axis)]].moved(
        layout_.value_coordinate(value, axis));
    const Value left = min(along.extent.to(along.origin.dtype()) - along.origin, vector);
    return where(is_inside(value), left.to(u32), 0);
  }

 private:
  static GlobalView at_thread(const GlobalView& view, const TileLayout& layout) {
    view.require_window(layout.shape());
    Coordinate by;
    for (int axis = 0; axis < layout.rank(); ++axis)
      by.emplace_back(thread_coordinate(layout, axis));
    return view.moved(by);
  }

  TileLayout layout_;
  GlobalView view_;
  Value address_;
};

inline void require_same_type(DType from, DType to) {
  if (from != to) trace_error("cannot copy ", from, " into ", to, "; convert with .to(", to, ")");
}

}  // namespace detail

/// The tile at the view's origin, with `fill` where it leaves the tensor.
inline Tile load(const GlobalTensor& from, const TileLayout& layout, const Operand& fill = 0,
                 CallSite site = {}) {
  detail::at(site);
  const detail::GlobalAccess access(from, layout);
  const int vector = access.vector();
  std::vector<Value> values;
  for (int first = 0; first < layout.value_count(); first += vector) {
    const Pointer pointer = access.pointer(first);
    const Value inside = access.is_inside(first);
    for (const Value& value :
         detail::load_vector(pointer, vector, inside, fill.value(from.dtype()))) {
      values.push_back(value);
    }
  }
  return {layout, values};
}

/// Writes the part of the tile that is inside the tensor.
inline void store(const GlobalTensor& to, const Tile& tile, CallSite site = {}) {
  detail::at(site);
  detail::require_same_type(tile.dtype(), to.dtype());
  const detail::GlobalAccess access(to, tile.layout());
  const Value writes = detail::holds_original(tile.layout());
  const int vector = access.vector();
  for (int first = 0; first < tile.layout().value_count(); first += vector) {
    const std::span<const Value> run(tile.values().begin() + first,
                                     static_cast<std::size_t>(vector));
    const Pointer pointer = access.pointer(first);
    detail::store_vector(pointer, run, writes & access.is_inside(first));
  }
}

}  // namespace lanewise::inline LANEWISE_ABI
