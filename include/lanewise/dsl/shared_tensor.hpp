#pragma once

#include <lanewise/dsl/global_tensor.hpp>
#include <lanewise/dsl/hierarchy.hpp>
#include <lanewise/layout/algebra.hpp>
#include <lanewise/layout/swizzle.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {

/// How a tensor lies in shared memory: mode i of `layout` is axis i, and `swizzle` acts on bytes.
struct SharedLayout {
  DType dtype;
  Layout layout;
  Swizzle swizzle{};

  static SharedLayout row_major(DType dtype, const Shape& shape) {
    return {.dtype = dtype, .layout = Layout::row_major(detail::as_tuple(shape))};
  }

  /// A matrix as TMA writes it and the tensor cores read it, free of bank conflicts: panels up to
  /// 128 bytes wide along `contiguous_axis`, each swizzled.
  static SharedLayout swizzled(DType dtype, const Shape& shape, int contiguous_axis = 1) {
    if (shape.size() != 2 || contiguous_axis < 0 || contiguous_axis > 1 ||
        shape[static_cast<std::size_t>(contiguous_axis)] % elements_in(dtype, 16) != 0) {
      detail::fail(ErrorKind::layout, "a swizzled layout needs two axes, the contiguous one a ",
                   "multiple of 16 bytes; got ", dtype, detail::shape_text(shape),
                   " contiguous along axis ", contiguous_axis);
    }
    const std::int64_t length = shape[static_cast<std::size_t>(contiguous_axis)];
    const std::int64_t rows = shape[static_cast<std::size_t>(1 - contiguous_axis)];
    const std::int64_t panel = std::gcd(length, elements_in(dtype, 128));
    const Layout along = coalesce(Layout({panel, length / panel}, {1, rows * panel}));
    const Layout across(rows, panel);
    return {.dtype = dtype,
            .layout = contiguous_axis == 1 ? Layout::of_modes({across, along})
                                           : Layout::of_modes({along, across}),
            .swizzle = Swizzle::for_row_bytes(static_cast<int>(bytes_of(dtype, panel)))};
  }

  [[nodiscard]] Shape shape() const {
    Shape extents;
    for (const Layout& mode : layout.modes()) extents.push_back(mode.size());
    return extents;
  }
  [[nodiscard]] std::int64_t bytes() const {
    if (detail::is_nibble(dtype)) return ceil_div(layout.cosize(), 2);
    return detail::checked_product(layout.cosize(), byte_width(dtype));
  }
  /// What TMA and the swizzle need of the first byte's address.
  [[nodiscard]] std::int64_t alignment() const {
    return std::max<std::int64_t>(swizzle.period(), bytes() >= 128 ? 128 : 16);
  }

  /// `count` aligned copies along a new first axis.
  [[nodiscard]] SharedLayout repeated(std::int64_t count) const {
    std::vector<Layout> modes = layout.modes();
    const std::int64_t pitch =
        ceil_div(bytes(), alignment()) * elements_in(dtype, static_cast<int>(alignment()));
    modes.insert(modes.begin(), Layout(count, pitch));
    return {.dtype = dtype, .layout = Layout::of_modes(modes), .swizzle = swizzle};
  }

  friend std::string to_string(const SharedLayout& shared) {
    return detail::text(shared.dtype, ' ', shared.swizzle, " o ", shared.layout);
  }
};

/// `layout(index)` for an index that only the device knows, and that is not negative.
inline Value evaluate(const Layout& layout, const Operand& index) {
  Value rest = index.value(i32);
  Value offset = constant(i32, 0);
  const std::vector<Layout::Leaf> leaves = detail::merged_leaves(layout, false);
  for (const Layout::Leaf& leaf : leaves) {
    const bool is_last = &leaf == &leaves.back();
    offset += (is_last ? rest : detail::index_rem(rest, leaf.extent)) * leaf.stride;
    rest = detail::index_div(rest, leaf.extent);
  }
  return offset;
}

namespace detail {

inline constexpr int base_zero_bits = 10;

inline Value shared_base() {
  const Value base = pure(Opcode::shared_base, u32, {});
  at().assume_zero_bits(Access::id(base), base_zero_bits);
  return base;
}

/// Reserves shared memory for the whole life of the block, and returns its address.
inline Value allocate_shared(const std::string& name, std::int64_t bytes, std::int64_t alignment) {
  ir::Module& module = at().module;
  if (alignment > 1 << base_zero_bits) {
    trace_error("'", name, "' needs ", alignment,
                "-byte alignment, but shared memory has only 1024");
  }
  const std::int64_t offset = module.free_shared_offset(bytes, alignment);
  module.shared.push_back({.name = name, .offset = offset, .bytes = bytes});
  module.shared_bytes = std::max(module.shared_bytes, checked_sum(offset, bytes));
  if (module.shared_bytes > max_shared_bytes(module.target)) {
    std::vector<std::string> uses;
    uses.reserve(module.shared.size());
    for (const ir::SharedAllocation& use : module.shared)
      uses.push_back(text(use.name, ' ', use.bytes));
    trace_error("this kernel needs ", module.shared_bytes,
                " bytes of shared memory but a block on ", module.target, " can have ",
                max_shared_bytes(module.target), "; use smaller tiles or fewer stages (",
                joined(uses, ", "), ")");
  }
  return shared_base() + offset;
}

inline Value on_block(const Value& address, const Value& rank) {
  if (const auto i = known(rank); i && (*i < 0 || *i >= cluster::blocks())) {
    trace_error("a cluster of ", cluster::blocks(), " has no block ", *i);
  }
  return pure(Opcode::map_address, u32, {address, rank});
}

/// An element lies at base + swizzle(inner + its offset). Whole swizzle periods go into `base`,
/// which keeps a pipeline's stage out of the XOR.
struct SharedView {
  SharedLayout shared;
  Value base;
  Value inner;
  int allocation;
  std::optional<Value> block{};
  /// 0 or 1, if it may start at the second 4-bit element of a byte.
  std::optional<Value> odd{};

  [[nodiscard]] SharedView moved(const Layout& layout, const Value& by) const {
    const Value elements = odd ? by + *odd : by;
    const bool may_be_odd = is_nibble(shared.dtype) && !is_multiple(elements, 2);
    const Value bytes = offset_in_bytes(elements, shared.dtype).bitcast(u32);
    const std::int64_t period = shared.swizzle.period();
    const Value within = known(bytes)                 ? bytes & (period - 1)
                         : is_multiple(bytes, period) ? constant(u32, 0)
                                                      : bytes;
    const Value whole_periods = known(within) ? bytes - within : constant(u32, 0);
    return {.shared = {.dtype = shared.dtype, .layout = layout, .swizzle = shared.swizzle},
            .base = base + whole_periods,
            .inner = inner + within,
            .allocation = allocation,
            .block = block,
            .odd = may_be_odd ? std::optional(elements & 1) : std::nullopt};
  }

  /// The element `elements` after the view's first, before swizzling.
  [[nodiscard]] Pointer pointer(std::int64_t elements = 0) const {
    if (is_nibble(shared.dtype) && elements % 2 != 0)
      return moved(shared.layout, constant(i32, 1)).pointer(elements - 1);
    const Swizzle& swizzle = shared.swizzle;
    const std::int64_t bytes = elements * bit_width(shared.dtype) / 8;
    const std::optional<Value> is_high = odd ? std::optional(*odd != 0) : std::nullopt;
    const std::int64_t within = bytes % swizzle.period();
    const Value offset = inner + within;
    const Value address =
        base + (offset ^ ((offset >> swizzle.shift()) & swizzle.mask())) + (bytes - within);
    if (!block) return {ir::Space::shared, shared.dtype, address, allocation, is_high};
    return {ir::Space::cluster, shared.dtype, on_block(address, *block), allocation, is_high};
  }

  void require_local(const char* what) const {
    if (block) trace_error(what, " cannot use another block's shared memory");
    if (odd) trace_error(what, " cannot use a view that may start in the middle of a byte");
  }
};

}  // namespace detail

/// A view of shared memory: this block's, or after `on_block` a peer's in the cluster.
class SharedTensor : public detail::Indexable<SharedTensor> {
 public:
  /// Allocates. The name appears in errors.
  SharedTensor(const std::string& name, const SharedLayout& layout, CallSite site = {})
      : view_({.shared = layout,
               .base = allocate(name, layout, site),
               .inner = constant(u32, 0),
               .allocation = static_cast<int>(detail::at().module.shared.size()) - 1}) {}
  /// Allocates, row-major.
  SharedTensor(const std::string& name, DType dtype, const Shape& shape, CallSite site = {})
      : SharedTensor(name, SharedLayout::row_major(dtype, shape), site) {}

  [[nodiscard]] DType dtype() const { return view_->shared.dtype; }
  [[nodiscard]] int rank() const { return view_->shared.layout.rank(); }
  [[nodiscard]] Shape shape() const { return view_->shared.shape(); }
  [[nodiscard]] const SharedLayout& layout() const { return view_->shared; }

  [[nodiscard]] Pointer at(const Coordinate& coordinate) const {
    if (!coordinate.empty()) detail::at(coordinate[0].site());
    return view_->moved(layout().layout, offset_of(layout().layout, coordinate)).pointer();
  }

  /// The view without `axis`, which is fixed at `index`.
  [[nodiscard]] SharedTensor select(int axis, const Operand& index) const {
    detail::at(index.site());
    std::vector<Layout> modes = layout().layout.modes();
    const Value offset = offset_along(modes[detail::checked_axis(axis, rank())], index);
    modes.erase(modes.begin() + axis);
    if (modes.empty()) detail::trace_error("to reach an element use x(i), not x[i]");
    return SharedTensor(view_->moved(Layout::of_modes(modes), offset));
  }

  /// Cuts the view into tiles of `shape`, which must divide it, and picks one.
  [[nodiscard]] SharedTensor tile(const Shape& shape, const Coordinate& which,
                                  CallSite site = {}) const {
    detail::at(site);
    detail::require_rank("the shape", shape.size(), rank());
    const Shape whole = this->shape();
    std::vector<Layout> tiler;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 1 || whole[axis] % shape[axis] != 0) {
        detail::trace_error("tiles of ", detail::shape_text(shape),
                            " do not divide a shared tensor of ", detail::shape_text(whole));
      }
      tiler.emplace_back(shape[axis], 1);
    }
    const Layout divided = zipped_divide(layout().layout, tiler);
    return SharedTensor(view_->moved(divided.mode(0), offset_of(divided.mode(1), which)));
  }

  /// The first `shape` elements along each axis.
  [[nodiscard]] SharedTensor leading(const Shape& shape, CallSite site = {}) const {
    detail::at(site);
    detail::require_rank("the shape", shape.size(), rank());
    std::vector<Layout> modes = layout().layout.modes();
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 1 || shape[axis] > modes[axis].size()) {
        detail::trace_error(detail::shape_text(shape), " is no part of a shared tensor of ",
                            detail::shape_text(this->shape()));
      }
      modes[axis] = composition(modes[axis], Layout(shape[axis], 1));
    }
    return SharedTensor(view_->moved(Layout::of_modes(modes), constant(i32, 0)));
  }

  [[nodiscard]] SharedTensor transposed(CallSite site = {}) const {
    detail::at(site);
    detail::require_rank("a transpose", 2, rank());
    const Layout swapped = Layout::of_modes({layout().layout.mode(1), layout().layout.mode(0)});
    return SharedTensor(view_->moved(swapped, constant(i32, 0)));
  }

  /// The same view in another block of the cluster. That block must have started, and must not
  /// exit before the access is done: `cluster::sync` before and after ensures both.
  [[nodiscard]] SharedTensor on_block(const Operand& rank) const {
    return SharedTensor(detail::SharedView{view_->shared, view_->base, view_->inner,
                                           view_->allocation, rank.value(i32), view_->odd});
  }

  /// Another tensor in the same allocation, `offset` bytes into it. Accesses through the two need
  /// the same ordering as any others to those bytes, and the simulator checks that.
  [[nodiscard]] SharedTensor reused(const SharedLayout& layout, std::int64_t offset = 0,
                                    CallSite site = {}) const {
    const detail::ir::SharedAllocation whole =
        detail::at(site).module.shared.at(static_cast<std::size_t>(view_->allocation));
    const std::int64_t bytes = checked_bytes(layout);
    if (offset < 0 || bytes > whole.bytes - offset) {
      detail::trace_error("'", whole.name, "' has ", whole.bytes, " bytes, which do not hold ",
                          bytes, " from byte ", offset);
    }
    if ((whole.offset + offset) % layout.alignment() != 0) {
      detail::trace_error("byte ", offset, " of '", whole.name, "' lacks the ", layout.alignment(),
                          "-byte alignment of ", layout,
                          "; allocate the tensor that needs most, and reuse that");
    }
    return SharedTensor(detail::SharedView{layout, detail::shared_base() + (whole.offset + offset),
                                           constant(u32, 0), view_->allocation, view_->block});
  }

  friend const detail::SharedView& view_of(const SharedTensor& tensor) { return *tensor.view_; }
  /// The same whole allocation, which must be large and aligned enough, in another layout.
  friend SharedTensor relaid(const SharedTensor& tensor, const SharedLayout& layout) {
    return SharedTensor(detail::SharedView{layout, tensor.view_->base, tensor.view_->inner,
                                           tensor.view_->allocation});
  }

 private:
  explicit SharedTensor(detail::SharedView view) : view_(std::move(view)) {}

  static Value allocate(const std::string& name, const SharedLayout& layout, CallSite site) {
    detail::at(site);
    return detail::allocate_shared(name, checked_bytes(layout), layout.alignment());
  }

  static std::int64_t checked_bytes(const SharedLayout& layout) {
    if (layout.dtype == boolean) detail::trace_error("memory cannot hold booleans; use u8");
    const auto runs_backwards = [](const Layout::Leaf& leaf) { return leaf.stride < 0; };
    if (std::ranges::any_of(layout.layout.leaves(), runs_backwards) ||
        (layout.swizzle.bits() > 0 && (1 << layout.swizzle.base()) < bytes_of(layout.dtype, 1))) {
      detail::trace_error("shared layout ", layout,
                          " has a negative stride, or a swizzle that splits its elements");
    }
    // A swizzle can move the last bytes anywhere within their row.
    const std::int64_t row = std::int64_t{1} << (layout.swizzle.bits() + layout.swizzle.base());
    return layout.swizzle.bits() == 0 ? layout.bytes() : ceil_div(layout.bytes(), row) * row;
  }

  static Value offset_along(const Layout& mode, const Operand& index) {
    const Value position = detail::as_index(index, i32).to(i32);
    if (const auto i = detail::known(position); i && (*i < 0 || *i >= mode.size())) {
      detail::trace_error("index ", *i, " is outside a shared axis of ", mode.size());
    }
    return evaluate(mode, position);
  }

  static Value offset_of(const Layout& layout, const Coordinate& coordinate) {
    detail::require_rank("the coordinate", coordinate.size(), layout.rank());
    Value offset = constant(i32, 0);
    for (int axis = 0; axis < layout.rank(); ++axis) {
      offset += offset_along(layout.mode(axis), coordinate[static_cast<std::size_t>(axis)]);
    }
    return offset;
  }

  detail::Rebindable<detail::SharedView> view_;
};

}  // namespace lanewise::inline LANEWISE_ABI
