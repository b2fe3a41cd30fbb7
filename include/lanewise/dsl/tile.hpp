#pragma once

// Register tiles: a thread-value layout, and this thread's values.

#include <lanewise/dsl/hierarchy.hpp>
#include <lanewise/dsl/pointer.hpp>
#include <lanewise/dsl/shared_tensor.hpp>
#include <lanewise/layout/tile_layout.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

class TileOperand;
class TileVar;

namespace detail {

/// The index of the value whose part of the coordinate is `coordinate(axis)`.
template <class AxisCoordinate>
std::size_t value_index(const TileLayout& layout, const AxisCoordinate& coordinate) {
  std::int64_t index = 0;
  std::int64_t weight = 1;
  for (const TileLayout::Digit& digit : layout.value_digits()) {
    index += coordinate(digit.axis) / digit.step % digit.extent * weight;
    weight *= digit.extent;
  }
  return static_cast<std::size_t>(index);
}

/// This thread's index in a layout. A role with more threads than the layout holds several
/// independent tiles: one for each warp, say.
inline Value tile_thread(const TileLayout& layout) {
  const int threads = layout.thread_count();
  if (role::threads() % threads != 0) {
    trace_error("a tile over ", threads, " threads does not divide the ", role::threads(),
                " threads here: ", layout);
  }
  return threads == role::threads() ? role::thread_index()
                                    : index_rem(role::thread_index(), threads);
}

/// This thread's part of its elements' coordinates along `axis`.
inline Value thread_coordinate(const TileLayout& layout, int axis) {
  std::vector<Layout::Leaf> leaves;
  for (const TileLayout::Digit& digit : layout.thread_digits()) {
    leaves.push_back({digit.extent, digit.axis == axis ? digit.step : 0});
  }
  return evaluate(Layout::of_leaves(leaves), tile_thread(layout));
}

/// False in the threads that only hold copies of another's elements.
inline Value holds_original(const TileLayout& layout) {
  std::vector<Layout::Leaf> leaves;
  for (const TileLayout::Digit& digit : layout.thread_digits()) {
    leaves.push_back({digit.extent, digit.step == 0 ? 1 : 0});
  }
  return evaluate(Layout::of_leaves(leaves), tile_thread(layout)) == 0;
}

/// Calls a function of as many Values as `Count` with a list of them.
template <std::size_t Count, class Function>
auto spread_operands(const Function& function) {
  return [function](const std::vector<Operand>& x) -> Value {
    return [&]<std::size_t... I>(std::index_sequence<I...>) {
      return function(x[I].value()...);
    }(std::make_index_sequence<Count>());
  };
}

inline std::vector<std::int64_t> even_cuts(const Shape& shape, int axis, int parts) {
  const std::int64_t whole = shape[checked_axis(axis, static_cast<int>(shape.size()))];
  if (parts < 1 || whole % parts != 0)
    trace_error("axis ", axis, " of ", shape_text(shape), " has no ", parts, " equal parts");
  std::vector<std::int64_t> cuts;
  for (std::int64_t cut = 0; cut <= whole; cut += whole / parts) cuts.push_back(cut);
  return cuts;
}

}  // namespace detail

/// An immutable tile held in the registers of a group of threads.
class Tile {
 public:
  /// From this thread's values, in the layout's order.
  Tile(TileLayout layout, std::vector<Value> values, CallSite site = {})
      : layout_(std::move(layout)), values_(std::move(values)) {
    detail::at(site);
    if (std::ssize(values_) != layout_.value_count()) {
      detail::trace_error("got ", values_.size(), " values but each thread holds ",
                          layout_.value_count(), " in ", layout_);
    }
    for (const Value& value : values_) (void)Operand(value).value(dtype());
  }
  /// Reads the variable, here and now.
  Tile(const TileVar& variable, CallSite site = {});
  Tile(const Tile&) = default;
  ~Tile() = default;

  static Tile full(const TileLayout& layout, DType type, const Operand& value) {
    return {layout, std::vector(static_cast<std::size_t>(layout.value_count()), value.value(type))};
  }

  /// Each element's own position along `axis`, as an i32; for masks.
  static Tile coordinates(const TileLayout& layout, int axis, CallSite site = {}) {
    detail::at(site);
    detail::checked_axis(axis, layout.rank());
    const Value first = detail::thread_coordinate(layout, axis);
    return generate(layout, [&](int i) { return first + layout.value_coordinate(i, axis); });
  }

  /// Rebinds the handle; see Value.
  Tile& operator=(const TileOperand& other) &;
  Tile& operator=(const Tile&) && = delete;

  [[nodiscard]] DType dtype() const { return values_[0].dtype(); }
  [[nodiscard]] const Shape& shape() const { return layout_.shape(); }
  [[nodiscard]] const TileLayout& layout() const { return layout_; }
  [[nodiscard]] const std::vector<Value>& values() const { return values_; }

  [[nodiscard]] Tile map(const std::function<Value(const Value&)>& function,
                         CallSite site = {}) const {
    detail::at(site);
    return generate(layout_, [&](int i) { return function(values_[static_cast<std::size_t>(i)]); });
  }

  [[nodiscard]] Tile to(DType type, CallSite site = {}) const {
    return map([&](const Value& value) { return value.to(type); }, site);
  }

  /// `extent` positions from `start` along `axis`. Free: no element changes thread.
  [[nodiscard]] Tile slice(int axis, std::int64_t start, std::int64_t extent,
                           CallSite site = {}) const {
    detail::at(site);
    const TileLayout part = layout_.sliced(axis, start, extent);
    return generate(part, [&](int i) {
      return values_[detail::value_index(layout_, [&](int along) {
        return part.value_coordinate(i, along) + (along == axis ? start : 0);
      })];
    });
  }

  /// Into equal slices.
  [[nodiscard]] std::vector<Tile> split(int axis, int parts, CallSite site = {}) const {
    detail::at(site);
    const std::vector<std::int64_t> cuts = detail::even_cuts(shape(), axis, parts);
    std::vector<Tile> slices;
    slices.reserve(cuts.size());
    for (std::size_t i = 1; i < cuts.size(); ++i)
      slices.push_back(slice(axis, cuts[i - 1], cuts[1]));
    return slices;
  }

  /// The same elements in row-major order. Free: no element changes thread.
  [[nodiscard]] Tile reshaped(const Shape& shape, CallSite site = {}) const {
    detail::at(site);
    const std::optional<TileLayout> layout = layout_.reshaped(shape);
    if (!layout) {
      detail::trace_error("the axes of ", detail::shape_text(shape), " cut across the threads of ",
                          layout_, "; use rearrange() first");
    }
    return {*layout, values_};
  }

  /// Free: no element changes thread.
  [[nodiscard]] Tile transposed(CallSite site = {}) const {
    detail::at(site);
    return {layout_.transposed(), values_};
  }

  /// Repeats axes of extent 1 to fill `layout`, whose threads must already hold what they need.
  [[nodiscard]] Tile broadcast(const TileLayout& layout, CallSite site = {}) const {
    detail::at(site);
    if (layout == layout_) return *this;
    TileLayout narrowed = layout;
    for (int axis = 0; axis < layout.rank() && layout.rank() == layout_.rank(); ++axis) {
      if (shape()[static_cast<std::size_t>(axis)] == 1) narrowed = narrowed.reduced(axis);
    }
    if (narrowed.shape() != shape() || narrowed.thread_digits() != layout_.thread_digits()) {
      detail::trace_error("these tiles' layouts do not match:\n  ", layout_, "\n  ", layout,
                          "\nElements never change thread on their own; use rearrange()");
    }
    return generate(layout, [&](int i) {
      return values_[detail::value_index(
          layout_, [&](int axis) { return layout.value_coordinate(i, axis); })];
    });
  }

  template <class Never = void>
  explicit operator bool() const {
    return detail::unknown_while_tracing<Never>();
  }

  /// `map(function, a, b...)`: any scalar code, for each element of tiles and scalars that
  /// broadcast.
  template <class Function, class... Rest>
  friend Tile map(Function function, const Tile& first, const Rest&... rest) {
    return map_operands(detail::spread_operands<1 + sizeof...(Rest)>(function), first, rest...);
  }

 private:
  template <class... Operands>
  static Tile map_operands(const std::function<Value(const std::vector<Operand>&)>& function,
                           const Operands&... operands);

  static Tile generate(const TileLayout& layout, const std::function<Value(int)>& value_at) {
    std::vector<Value> values;
    values.reserve(static_cast<std::size_t>(layout.value_count()));
    for (int i = 0; i < layout.value_count(); ++i) values.push_back(value_at(i));
    return {layout, std::move(values)};
  }

  TileLayout layout_;
  std::vector<Value> values_;
  detail::Home home_;
};

/// A tile that can change on the device.
class TileVar {
 public:
  explicit TileVar(const Tile& initial, CallSite site = {})
      : layout_(initial.layout()), type_(initial.dtype()) {
    detail::at(site);
    for (const Value& word : words(initial)) registers_.emplace_back(word);
  }
  TileVar(const TileVar&) = delete;
  TileVar(TileVar&&) = default;
  ~TileVar() = default;

  TileVar& operator=(const TileOperand& value) &;
  TileVar& operator=(const TileVar&) && = delete;

  [[nodiscard]] DType dtype() const { return type_; }
  [[nodiscard]] const Shape& shape() const { return layout_.shape(); }
  [[nodiscard]] const TileLayout& layout() const { return layout_; }
  [[nodiscard]] Tile get(CallSite site = {}) const {
    detail::at(site);
    return {layout_, detail::unpacked({registers_.begin(), registers_.end()}, type_)};
  }

  friend const std::vector<Var>& registers_of(const TileVar& tile) { return tile.registers_; }

 private:
  /// Narrow types stay packed in registers, as the tensor cores take them.
  static std::vector<Value> words(const Tile& tile) {
    const int bits = bit_width(tile.dtype());
    const bool is_narrow = is_narrow_float(tile.dtype()) || (is_integer(tile.dtype()) && bits < 32);
    const bool packs = is_narrow && std::ssize(tile.values()) * bits % 32 == 0;
    return packs ? detail::packed_words(tile.values()) : tile.values();
  }

  TileLayout layout_;
  DType type_;
  std::vector<Var> registers_;
};

/// What functions take where they take a tile or a scalar to broadcast.
class TileOperand {
 public:
  TileOperand(const Tile& tile, CallSite site = {}) : tile_(tile), site_(site) {}
  TileOperand(const TileVar& variable, CallSite site = {}) : variable_(&variable), site_(site) {}
  template <class T>
    requires std::is_convertible_v<const T&, Operand>
  TileOperand(const T& scalar, CallSite site = {}) : scalar_(scalar), site_(site) {}

  [[nodiscard]] CallSite site() const { return site_; }
  /// Null for a scalar.
  [[nodiscard]] const TileLayout* layout() const {
    if (variable_ != nullptr) return &variable_->layout();
    return tile_ ? &tile_->layout() : nullptr;
  }

  /// One operand for each of this thread's values in `layout`.
  [[nodiscard]] std::vector<Operand> elements(const TileLayout& layout) const {
    detail::at(site_);
    if (scalar_) {
      const Operand once = scalar_->is_host_number() ? *scalar_ : Operand(scalar_->value());
      std::vector<Operand> repeated(static_cast<std::size_t>(layout.value_count()), once);
      return repeated;
    }
    const Tile tile = (tile_ ? *tile_ : variable_->get()).broadcast(layout);
    return {tile.values().begin(), tile.values().end()};
  }

 private:
  std::optional<Tile> tile_;
  const TileVar* variable_ = nullptr;
  std::optional<Operand> scalar_;
  CallSite site_;
};

namespace detail {

inline Tile elementwise(const std::vector<const TileOperand*>& operands,
                        const std::function<Value(const std::vector<Operand>&)>& function) {
  const TileLayout* widest = nullptr;
  for (const TileOperand* operand : operands) {
    at(operand->site());
    const TileLayout* layout = operand->layout();
    if (layout != nullptr &&
        (widest == nullptr || element_count(layout->shape()) > element_count(widest->shape()))) {
      widest = layout;
    }
  }
  if (widest == nullptr) trace_error("at least one operand must be a tile");

  std::vector<std::vector<Operand>> columns;
  columns.reserve(operands.size());
  for (const TileOperand* operand : operands) columns.push_back(operand->elements(*widest));
  std::vector<Value> values;
  std::vector<Operand> row;
  for (std::size_t i = 0; i < columns[0].size(); ++i) {
    row.clear();
    for (const std::vector<Operand>& column : columns) row.push_back(column[i]);
    values.push_back(function(row));
  }
  return {*widest, values};
}

}  // namespace detail

template <class... Operands>
Tile Tile::map_operands(const std::function<Value(const std::vector<Operand>&)>& function,
                        const Operands&... operands) {
  return [&](const auto&... each) {
    return detail::elementwise({&each...}, function);
  }(TileOperand(operands)...);
}

/// Tiles of one shape, side by side along `axis`. Free: no element changes thread.
inline Tile concatenate(const std::vector<Tile>& tiles, int axis, CallSite site = {}) {
  detail::at(site);
  if (tiles.empty()) detail::trace_error("there is nothing to concatenate");
  std::vector<Value> values;
  for (const Tile& tile : tiles) {
    if (tile.shape() != tiles[0].shape()) {
      detail::trace_error("tiles of ", detail::shape_text(tiles[0].shape()), " and ",
                          detail::shape_text(tile.shape()), " cannot be concatenated; split them ",
                          "into tiles of one shape");
    }
    const Tile alike = tile.broadcast(tiles[0].layout());
    for (const Value& value : alike.values()) values.push_back(value);
  }
  return {tiles[0].layout().repeated(axis, std::ssize(tiles)), values};
}

inline Tile::Tile(const TileVar& variable, CallSite site) : Tile(variable.get(site)) {}

inline Tile& Tile::operator=(const TileOperand& other) & {
  home_.check_assignment(other.site(), "a TileVar");
  if (other.layout() != nullptr) layout_ = *other.layout();
  std::vector<Value> values;
  for (const Operand& element : other.elements(layout_)) {
    values.push_back(element.value(element.is_host_number() ? dtype() : element.dtype()));
  }
  values_ = std::move(values);
  return *this;
}

inline TileVar& TileVar::operator=(const TileOperand& value) & {
  std::vector<Value> values;
  for (const Operand& element : value.elements(layout_)) values.push_back(element.value(type_));
  const std::vector<Value> stored = words({layout_, values});
  for (std::size_t i = 0; i < stored.size(); ++i) registers_[i] = stored[i];
  return *this;
}

}  // namespace lanewise::inline LANEWISE_ABI
