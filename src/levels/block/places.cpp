#include "levels/block/places.hpp"

#include "levels/block/layouts.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

Access access_to(const GlobalTensor& tensor, Access::Mode mode) {
  const int argument = view_of(tensor).argument;
  if (argument < 0) detail::trace_error("a Block cannot use a view made by assume_vectors");
  return {argument, mode};
}

const TensorFacts& facts_for(const Access& access) {
  return Pass::current().tensors().at(static_cast<std::size_t>(access.argument));
}

/// Of the view, or its rank if it has none.
std::size_t contiguous_axis_of(const detail::GlobalView& view, const TensorFacts& facts) {
  return static_cast<std::size_t>(
      std::ranges::find(view.visible, static_cast<std::size_t>(facts.contiguous_axis)) -
      view.visible.begin());
}

/// Each of TMA's boxes must start on 128 bytes, in every stage.
bool has_boxes(const Shape& shape, std::size_t axis, DType type) {
  if (bytes_of(type, detail::element_count(shape)) < 128) return false;
  return (shape.size() == 2 && shape[1 - axis] % 8 == 0) ||
         shape[axis] % elements_in(type, 128) == 0 || std::ranges::max(shape) <= 256;
}

bool is_off_multiple(const Value& origin, int vector) {
  if (const std::optional<std::int64_t> number = detail::known(origin))
    return *number % vector != 0;
  const auto split = detail::at().split_low_bits(detail::Access::id(origin),
                                                 std::countr_zero(static_cast<unsigned>(vector)));
  return split && split->rest != 0;
}

/// For an element inside a compact tensor, however its terms wrap on the way.
Pointer pointer_by_i32(const detail::GlobalView& element) {
  Value offset = constant(i32, 0);
  for (const detail::GlobalAxis& axis : element.axes)
    offset += axis.origin.to(i32) * axis.stride.to(i32);
  return detail::global_pointer(element.base, offset.to(i64), element.type);
}

/// Whether each aligned run of this many along the axis counts up from a multiple of that.
bool counts_up(const BlockState& coordinate, int axis, int vector) {
  Pass& pass = Pass::current();
  // In a region that is dropped, since this is no part of the kernel.
  detail::at().open_region();
  const Tile tile = pass.replayed(
      coordinate, in_vectors(pass.padding()(coordinate.shape), pass.threads(), axis, vector));
  bool counts = true;
  std::optional<detail::ir::Builder::Split> expected;
  for (std::size_t i = 0; counts && i < tile.values().size(); ++i) {
    const auto split = detail::at().split_low_bits(detail::Access::id(tile.values()[i]),
                                                   std::countr_zero(static_cast<unsigned>(vector)));
    const std::size_t place = i % static_cast<std::size_t>(vector);
    if (split && place == 0) expected = split;
    counts = split && split->multiple == expected->multiple && split->rest == place;
  }
  detail::at().close_region();
  return counts;
}

}  // namespace

Places::Places(const GlobalTensor& view, const Shape& shape, Access::Mode mode, State mask)
    : tensor_(view), shape_(shape), mask_(std::move(mask)), access_(access_to(view, mode)) {
  const detail::GlobalView& whole = view_of(view);
  const TensorFacts& facts = facts_for(access_);
  const std::size_t axis = contiguous_axis_of(whole, facts);
  if (shape.size() != whole.visible.size()) return;
  if (axis == shape.size()) {
    access_.narrowed_by = "no axis of this view has a stride of 1; pass a tensor in which one does";
    return;
  }
  const detail::GlobalAxis& along = whole.axes[whole.visible[axis]];
  choose_vector(static_cast<int>(axis), along.origin);
  access_.is_whole_tile = std::ranges::equal(whole.visible, shape, [&](auto each, auto extent) {
    return detail::is_multiple(whole.axes[each].origin, extent);
  });
  const std::int64_t bytes = bytes_of(facts.type, access_.vector);
  if (mask_ && mask_->shape[axis] > 1) return;
  const int chunk = elements_in(facts.type, 16);
  access_.suits_tma = facts.suits_tma && !mask_ && !whole.is_clipped &&
                      !Pass::current().pads(shape) && has_boxes(shape, axis, facts.type) &&
                      detail::is_multiple(along.origin, chunk) && shape[axis] % chunk == 0;
  access_.suits_cp_async = bytes >= 4;
}

Places::Places(const GlobalTensor& tensor, const Operands& operands, Access::Mode mode)
    : tensor_(tensor),
      shape_(operands.shape()),
      operands_(operands),
      access_(access_to(tensor, mode)) {
  const Pass& pass = Pass::current();
  if (pass.mode() == Pass::Mode::survey) {
    find_runs_of_coordinates();
  } else if (pass.surveyed().access) {
    access_ = *pass.surveyed().access;
  }
}

void Places::choose_vector(int axis, const Value& origin) {
  const TensorFacts& facts = facts_for(access_);
  const int widest = static_cast<int>(
      std::gcd(shape_[static_cast<std::size_t>(axis)], elements_in(facts.type, 16)));
  access_.contiguous_axis = axis;
  access_.vector = std::min(facts.vector, widest);
  if (access_.vector < widest) {
    access_.narrowed_by =
        detail::text("the address, a stride or a short contiguous extent of parameter ",
                     facts.place, " is not a multiple of 16 bytes; pad its rows");
  }
  while (!detail::is_multiple(origin, access_.vector)) {
    access_.vector /= 2;
    access_.narrowed_by =
        detail::text("the origin along axis ", axis,
                     is_off_multiple(origin, widest)
                         ? detail::text(" is no multiple of ", widest, "; start the window on one")
                         : detail::text(" is not known to be a multiple of ", widest,
                                        "; if it always is one, say so with assume_multiple"));
  }
}

void Places::find_runs_of_coordinates() {
  const detail::GlobalView& whole = view_of(tensor_);
  const std::size_t contiguous = contiguous_axis_of(whole, facts_for(access_));
  const BlockState* counting =
      contiguous < whole.visible.size() ? operands_->state(contiguous) : nullptr;
  for (std::size_t axis = shape_.size(); counting != nullptr && axis-- > 0;) {
    bool is_alone = counting->shape[axis] > 1 && is_integer(counting->type);
    for (std::size_t other = 0; other < whole.visible.size(); ++other) {
      const BlockState* coordinate = operands_->state(other);
      is_alone = is_alone &&
                 (other == contiguous || coordinate == nullptr || coordinate->shape[axis] == 1);
    }
    if (!is_alone) continue;
    const detail::GlobalAxis& along = whole.axes[whole.visible[contiguous]];
    choose_vector(static_cast<int>(axis), along.origin);
    while (!detail::is_multiple(along.extent, access_.vector)) {
      access_.vector /= 2;
      access_.narrowed_by =
          "the contiguous extent is not a multiple of 16 bytes; pass its padding too";
    }
    while (access_.vector > 1 &&
           !(counting->replay && counts_up(*counting, static_cast<int>(axis), access_.vector))) {
      access_.vector /= 2;
      access_.narrowed_by =
          detail::text("coordinate ", contiguous,
                       " is not known to count up from a multiple of the vector; if it ",
                       "does, write it as assume_multiple(first, ", elements_in(whole.type, 16),
                       ") + arange(n)");
    }
    access_.suits_cp_async = bytes_of(whole.type, access_.vector) >= 4;
    return;
  }
}

Sources Places::sources() const {
  Sources all = operands_ ? operands_->sources() : Sources{};
  if (mask_) all.blocks.push_back(mask_);
  all.scalars.push_back(view_of(tensor_).address());
  for (const detail::GlobalAxis& axis : view_of(tensor_).axes) all.scalars.push_back(axis.extent);
  return all;
}

GlobalTensor Places::real_view() const {
  if (!Pass::current().pads(shape_)) return tensor_;
  return clipped(tensor_, shape_, access_.contiguous_axis, access_.vector);
}

TileOperand Places::mask_in(const TileLayout& layout) const {
  if (!mask_) return true;
  return Pass::current().tile_of(*mask_, layout);
}

int Places::width_in(const TileLayout& layout) const {
  const TileLayout::Digits& digits = layout.value_digits();
  const bool leads =
      !digits.empty() && digits[0].axis == access_.contiguous_axis && digits[0].step == 1;
  return leads ? static_cast<int>(std::gcd(digits[0].extent, access_.vector)) : 1;
}

std::vector<Places::Run> Places::runs(const TileLayout& layout, int width) const {
  std::vector<Run> all;
  if (!operands_) {
    const detail::GlobalAccess window(real_view(), layout);
    const std::vector<Operand> mask = mask_in(layout).elements(layout);
    // Each address follows from the last, or a loop would keep every row's offset in registers.
    Value address = window.pointer(0).address();
    for (int i = 0; i < layout.value_count(); i += width) {
      if (i > 0) address += window.distance(i - width, i);
      const bool shares_byte = width == 1 && detail::is_nibble(tensor_.dtype());
      all.push_back({shares_byte ? window.pointer(i)
                                 : Pointer(detail::ir::Space::global, tensor_.dtype(), address),
                     window.is_inside(i) & mask[static_cast<std::size_t>(i)].value(boolean)});
    }
    return all;
  }
  std::vector<std::vector<Operand>> coordinates(static_cast<std::size_t>(tensor_.rank()));
  for (std::size_t axis = 0; axis < coordinates.size(); ++axis)
    coordinates[axis] = operands_->tile(axis, layout).elements(layout);
  const Tile real = is_real(layout, shape_);
  const bool is_compact = facts_for(access_).is_compact;
  for (std::size_t i = 0; i < real.values().size(); i += static_cast<std::size_t>(width)) {
    Coordinate at;
    for (const std::vector<Operand>& along : coordinates) at.push_back(along[i]);
    Value is_live = real.values()[i];
    const detail::GlobalView element = view_of(tensor_).moved(at);
    for (const detail::GlobalAxis& axis : element.axes) is_live &= axis.is_inside();
    all.push_back({is_compact ? pointer_by_i32(element) : element.pointer(), is_live});
  }
  return all;
}

Tile Places::read(const TileLayout& layout, const Value& fill) const {
  if (!operands_) return detail::read_tile(real_view(), layout, mask_in(layout), fill);
  const int width = width_in(layout);
  std::vector<Value> values;
  for (const Run& run : runs(layout, width)) {
    for (const Value& value : detail::load_vector(run.first, width, run.is_live, fill))
      values.push_back(value);
  }
  return {layout, values};
}

void Places::write(const Tile& tile, const detail::VectorWrite& write_vector) const {
  const TileLayout& layout = tile.layout();
  if (!operands_) return detail::write_tile(real_view(), tile, mask_in(layout), write_vector);
  const auto width = static_cast<std::size_t>(width_in(layout));
  const Value is_original = detail::holds_original(layout);
  const std::vector<Run> all = runs(layout, static_cast<int>(width));
  for (std::size_t i = 0; i < all.size(); ++i) {
    write_vector(all[i].first, std::span(tile.values()).subspan(i * width, width),
                 is_original & all[i].is_live);
  }
}

void Places::copy_to(const SharedTensor& stage) const {
  const int width = access_.vector;
  const TileLayout layout =
      in_vectors(stage.shape(), role::threads(), access_.contiguous_axis, width);
  const detail::SharedAccess destination(stage, layout);
  const std::vector<Run> all = runs(layout, width);
  std::optional<detail::GlobalAccess> ragged;
  if (!operands_ && width > 1 && view_of(tensor_).is_ragged) ragged.emplace(real_view(), layout);
  if (ragged && ragged->vector() >= width) ragged.reset();
  when(detail::holds_original(layout), [&] {
    for (int first = 0; const Run& run : all) {
      detail::emit(
          detail::Opcode::copy_async,
          {destination.pointer(first).address(), run.first.address(),
           ragged ? where(run.is_live, ragged->bytes_inside(first, width), 0) : run.is_live},
          {bytes_of(tensor_.dtype(), width)});
      first += width;
    }
  });
}

Tile Places::are_live(const TileLayout& layout) const {
  std::vector<Value> values;
  for (const Run& run : runs(layout, 1)) values.push_back(run.is_live);
  return {layout, values};
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
