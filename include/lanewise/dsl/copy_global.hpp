#pragma once

// Tiles to and from global memory. Each access is as wide as the layout and what is known of the
// tensor's alignment allow, and elements outside the tensor are masked.

#include <lanewise/dsl/global_tensor.hpp>
#include <lanewise/dsl/tile.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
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
        if (!is_multiple(pointer(first).address(), bytes_of(view_.type, width)) ||
            (is_nibble(view_.type) && !is_multiple(view_.offset() + elements(0, first), 2))) {
          return false;
        }
      }
      return run.extent % width == 0 && is_multiple(along.origin, width) &&
             (may_straddle || is_multiple(along.extent, width));
    };
    int width = elements_in(view_.type, 16);
    while (width > 1 && !works(width)) width /= 2;
    return width;
  }

  [[nodiscard]] Pointer pointer(int value) const {
    if (is_nibble(view_.type))
      return global_pointer(view_.base, view_.offset() + elements(0, value), view_.type);
    return {ir::Space::global, view_.type, address_ + distance(0, value)};
  }

  /// In bytes, as a u64, between values that each start one.
  [[nodiscard]] Value distance(int from, int to) const {
    return (is_nibble(view_.type) ? elements(from, to) >> 1
                                  : elements(from, to, byte_width(view_.type)))
        .bitcast(u64);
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

  /// Calls `access(width, is_live)` to cover the values that are inside and whose mask holds, in
  /// runs of `width`. A thread in which the mask or a ragged edge cuts a vector takes single
  /// elements, so there may be a call in each arm of a branch.
  void in_runs(const std::vector<Operand>& mask,
               const std::function<void(int, const std::function<Value(int)>&)>& access) const {
    const int whole = vector();
    const int widest = view_.is_ragged ? vector(true) : whole;
    const auto is_live = [&](int i) {
      return mask[static_cast<std::size_t>(i)].value(boolean) & is_inside(i - i % whole);
    };
    Value is_even = constant(boolean, true);
    for (int i = 0; i < layout_.value_count(); ++i) {
      const int first = i - i % widest;
      const bool is_alike = is_same(mask[static_cast<std::size_t>(i)].value(boolean),
                                    mask[static_cast<std::size_t>(first)].value(boolean));
      if (!is_alike || (i != first && i % whole == 0)) is_even &= is_live(i) == is_live(first);
    }
    if (known(is_even) == 1) return access(widest, is_live);
    when(is_even, [&] { access(widest, is_live); }, [&] { access(1, is_live); });
  }

  /// How many bytes of the vector that starts at this value are inside, as a u32.
  [[nodiscard]] Value bytes_inside(int value, int vector) const {
    const int axis = layout_.value_digits()[0].axis;
    const GlobalAxis along = view_.axes[view_.visible[static_cast<std::size_t>(axis)]].moved(
        layout_.value_coordinate(value, axis));
    const Value left = min(along.extent.to(along.origin.dtype()) - along.origin, vector);
    if (is_nibble(view_.type) && !is_multiple(along.extent, 2))
      trace_error("cp.async cannot end a row of ", view_.type, " within a byte; pad its rows");
    return offset_in_bytes(where(is_inside(value), left.to(u32), 0), view_.type);
  }

 private:
  /// From one value to another, times `unit`.
  [[nodiscard]] Value elements(int from, int to, int unit = 1) const {
    Value offset = constant(i64, 0);
    for (int axis = 0; axis < layout_.rank(); ++axis) {
      const Value& stride = view_.axes[view_.visible[static_cast<std::size_t>(axis)]].stride;
      const std::int64_t steps =
          layout_.value_coordinate(to, axis) - layout_.value_coordinate(from, axis);
      offset += stride * (steps * unit);
    }
    return offset;
  }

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

using VectorWrite = std::function<void(const Pointer&, std::span<const Value>, const Value& mask)>;

inline void write_tile(const GlobalTensor& to, const Tile& tile, const TileOperand& mask,
                       const VectorWrite& write) {
  require_same_type(tile.dtype(), to.dtype());
  const GlobalAccess access(to, tile.layout());
  const Value writes = holds_original(tile.layout());
  access.in_runs(mask.elements(tile.layout()), [&](int width, const auto& is_live) {
    for (int first = 0; first < tile.layout().value_count(); first += width) {
      const Pointer pointer = access.pointer(first);
      write(pointer, {tile.values().begin() + first, static_cast<std::size_t>(width)},
            writes & is_live(first));
    }
  });
}

inline Tile read_tile(const GlobalTensor& from, const TileLayout& layout, const TileOperand& mask,
                      const Operand& fill) {
  const GlobalAccess access(from, layout);
  const ir::RegionId outer = at().current_region();
  std::optional<Tile> direct;
  std::optional<TileVar> either;
  access.in_runs(mask.elements(layout), [&](int width, const auto& is_live) {
    std::vector<Value> values;
    for (int first = 0; first < layout.value_count(); first += width) {
      const Pointer pointer = access.pointer(first);
      const Value live = is_live(first);
      for (const Value& value : load_vector(pointer, width, live, fill.value(from.dtype())))
        values.push_back(value);
    }
    if (at().current_region() == outer) return (void)direct.emplace(layout, values);
    if (!either)
      at().in_region(outer, [&] { either.emplace(Tile::full(layout, from.dtype(), 0)); });
    *either = Tile(layout, values);
  });
  return direct ? *direct : either->get();
}

}  // namespace detail

/// The tile at the view's origin, with `fill` where it leaves the tensor.
inline Tile load(const GlobalTensor& from, const TileLayout& layout, const Operand& fill = 0,
                 CallSite site = {}) {
  detail::at(site);
  return detail::read_tile(from, layout, true, fill);
}

/// The same in the mask's layout, with `fill` also where the mask is false. Those elements are not
/// read.
inline Tile load(const GlobalTensor& from, const Tile& mask, const Operand& fill = 0,
                 CallSite site = {}) {
  detail::at(site);
  return detail::read_tile(from, mask.layout(), mask, fill);
}

/// Writes the part of the tile that is inside the tensor.
inline void store(const GlobalTensor& to, const Tile& tile, CallSite site = {}) {
  detail::at(site);
  detail::write_tile(to, tile, true, detail::store_vector);
}

/// The same, only where the mask holds.
inline void store(const GlobalTensor& to, const Tile& tile, const TileOperand& mask) {
  detail::at(mask.site());
  detail::write_tile(to, tile, mask, detail::store_vector);
}

}  // namespace lanewise::inline LANEWISE_ABI
