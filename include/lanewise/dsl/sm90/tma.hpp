#pragma once

// The Tensor Memory Accelerator. One thread starts a copy of a whole tile. The tensor map follows
// from the shared tensor's layout, and each launch builds it from the tensor argument, whose
// address and strides must then be multiples of 16 bytes.

#include <lanewise/dsl/copy_global.hpp>
#include <lanewise/dsl/shared_tensor.hpp>
#include <lanewise/dsl/sm90/mbarrier.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {

/// Cuts a copy between a shared and a global tensor into the boxes that TMA can move.
class TmaPlan {
 public:
  struct Box {
    Value shared_address;
    std::vector<Value> coordinates;
  };

  TmaPlan(const SharedTensor& shared, const GlobalTensor& global)
      : shared_(shared), global_(view_of(global)), box_(shared.shape().size(), 1) {
    require_same_type(global.dtype(), shared.dtype());
    view_of(shared).require_local("TMA");
    if (global_.argument < 0) trace_error("TMA cannot copy a view made by assume_vectors");
    if (global_.is_clipped)
      trace_error("TMA knows only the tensor's own edges; copy a clipped view by cp_async::copy");
    global_.require_window(shared.shape());
    choose_order();
    choose_box();
  }

  /// The axis of the views along which shared memory is least contiguous.
  [[nodiscard]] std::size_t outer_axis() const { return order_.back(); }

  [[nodiscard]] Value map(bool stores, bool reduces = false) const {
    ir::TensorMap map{.argument = global_.argument,
                      .axes = {},
                      .box = {},
                      .swizzle_bytes = swizzle_bytes(),
                      .stores = stores,
                      .reduces = reduces};
    for (const std::size_t axis : order_) {
      map.axes.push_back(static_cast<int>(global_.visible[axis]));
      map.box.push_back(box_[axis]);
    }
    for (const std::size_t axis : fixed_axes()) {
      map.axes.push_back(static_cast<int>(axis));
      map.box.push_back(1);
    }
    map.box[0] /= per_unit();
    ir::Module& module = at().module;
    const auto index =
        static_cast<int>(std::ranges::find(module.tensor_maps, map) - module.tensor_maps.begin());
    if (index == std::ssize(module.tensor_maps)) {
      module.tensor_maps.push_back(map);
      module.parameters.push_back({ir::Parameter::Kind::tensor_map, u64, index});
    }
    const auto parameter = std::ranges::find_if(module.parameters, [&](const ir::Parameter& p) {
      return p.kind == ir::Parameter::Kind::tensor_map && p.source == index;
    });
    return pure(Opcode::parameter, u64, {}, parameter - module.parameters.begin());
  }

  [[nodiscard]] std::vector<Box> boxes() const {
    const Shape shape = shared_.shape();
    std::vector<Box> boxes;
    for (std::int64_t n = 0; n < element_count(shape) / element_count(box_); ++n) {
      Coordinate which;
      std::int64_t rest = n;
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        which.emplace_back(rest % (shape[axis] / box_[axis]));
        rest /= shape[axis] / box_[axis];
      }
      boxes.push_back(box_at(which));
    }
    return boxes;
  }

 private:
  template <class... Pieces>
  [[noreturn]] void refuse(const Pieces&... why) const {
    trace_error("TMA cannot copy between '", argument().name, "' and ", shared_.layout(), ": ",
                why...);
  }

  [[nodiscard]] const ir::Argument& argument() const {
    return at().module.arguments[static_cast<std::size_t>(global_.argument)];
  }
  /// TMA takes 4-bit elements as the bytes that hold them.
  [[nodiscard]] int per_unit() const { return is_nibble(shared_.dtype()) ? 2 : 1; }
  [[nodiscard]] int swizzle_bytes() const { return 16 << shared_.layout().swizzle.bits(); }
  [[nodiscard]] Layout::Leaf first_leaf(std::size_t axis) const {
    return coalesce(shared_.layout().layout.mode(static_cast<int>(axis))).leaves()[0];
  }

  [[nodiscard]] std::vector<std::size_t> fixed_axes() const {
    std::vector<std::size_t> axes;
    for (std::size_t axis = global_.axes.size(); axis-- > 0;) {
      if (std::ranges::find(global_.visible, axis) == global_.visible.end()) axes.push_back(axis);
    }
    return axes;
  }

  void choose_order() {
    if (global_.axes.size() > 5) refuse("it takes at most 5 axes");
    const Swizzle swizzle = shared_.layout().swizzle;
    if (swizzle.bits() > 3 ||
        (swizzle.bits() > 0 && swizzle != Swizzle::for_row_bytes(swizzle_bytes()))) {
      refuse("it has only the swizzles of Swizzle::for_row_bytes");
    }
    const auto step = [&](std::size_t axis) {
      return first_leaf(axis).extent == 1 ? INT64_MAX : first_leaf(axis).stride;
    };
    for (std::size_t axis = 0; axis < box_.size(); ++axis) {
      order_.insert(std::ranges::upper_bound(order_, step(axis), {}, step), axis);
    }
    if (step(order_[0]) != 1 ||
        static_cast<int>(global_.visible[order_[0]]) != argument().contiguous_axis) {
      refuse("both must be contiguous along the same axis");
    }
  }

  void choose_box() {
    const DType type = shared_.dtype();
    const bool swizzled = swizzle_bytes() > 16;
    std::int64_t dense = 1;
    for (const std::size_t axis : order_) {
      const Layout::Leaf leaf = first_leaf(axis);
      if (leaf.stride != dense) continue;
      const std::int64_t most = swizzled && dense == 1 ? elements_in(type, swizzle_bytes()) : 256;
      std::int64_t extent = std::min(leaf.extent, most);
      // If this axis takes several boxes, each must start aligned.
      while (extent > 1 && (leaf.extent % extent != 0 ||
                            (extent < leaf.extent &&
                             extent * dense * bit_width(type) % (8 * alignment()) != 0))) {
        --extent;
      }
      box_[axis] = extent;
      dense *= extent;
    }
    const std::int64_t row = box_[order_[0]];
    if (swizzled ? row != elements_in(type, swizzle_bytes()) : row % elements_in(type, 16) != 0) {
      refuse("its rows must be ", swizzled ? "as wide as the swizzle" : "multiples of 16 bytes");
    }
  }

  [[nodiscard]] std::int64_t alignment() const {
    return std::max<std::int64_t>(128, shared_.layout().swizzle.period());
  }

  [[nodiscard]] Box box_at(const Coordinate& which) const {
    const SharedTensor part = shared_.tile(box_, which);
    const Value address = view_of(part).base + view_of(part).inner;
    if (!is_multiple(address, alignment())) {
      refuse("each box of ", shape_text(box_), " must start at a multiple of ", alignment(),
             " bytes");
    }
    const GlobalView source = view_of(GlobalTensor(global_).tile(box_, which));
    Box box{.shared_address = address, .coordinates = {}};
    const auto add = [&](std::size_t axis) {
      const Value& origin = source.axes[axis].origin;
      // A wide coordinate must not wrap around into the tensor.
      box.coordinates.push_back(
          origin.dtype() == i32 ? origin : max(min(origin, INT32_MAX), INT32_MIN).to(i32));
    };
    for (const std::size_t axis : order_) add(source.visible[axis]);
    for (const std::size_t axis : fixed_axes()) add(axis);
    if (per_unit() > 1) {
      if (!is_multiple(source.axes[source.visible[order_[0]]].origin, 2))
        refuse("its first column must be provably even; use assume_multiple");
      box.coordinates[0] >>= 1;
    }
    return box;
  }

  SharedTensor shared_;
  GlobalView global_;
  std::vector<std::size_t> order_;  ///< The views' axes, by increasing stride in shared memory.
  Shape box_;
};

/// This block's part of a tile that the whole cluster wants.
inline TmaPlan own_part(const SharedTensor& shared, const GlobalTensor& global) {
  const std::size_t axis = TmaPlan(shared, global).outer_axis();
  Shape part = shared.shape();
  if (part[axis] % cluster::blocks() != 0) {
    trace_error("a multicast tile of ", shape_text(part), " does not divide among ",
                cluster::blocks(), " blocks along axis ", axis);
  }
  part[axis] /= cluster::blocks();
  Coordinate which(part.size(), 0);
  which[axis] = cluster::rank();
  return {shared.tile(part, which), global.tile(part, which)};
}

inline void tma_write(const GlobalTensor& to, const SharedTensor& from, Opcode opcode,
                      const std::vector<ir::Attribute>& attributes = {}) {
  const TmaPlan plan(from, to);
  for (const TmaPlan::Box& box : plan.boxes()) {
    std::vector<Value> operands{plan.map(true, opcode == Opcode::tma_reduce), box.shared_address};
    for (const Value& coordinate : box.coordinates) operands.push_back(coordinate);
    emit(opcode, operands, attributes);
  }
}

inline void tma_reduce(ir::AtomicOperation operation, const GlobalTensor& to,
                       const SharedTensor& from, CallSite site) {
  at(site);
  const DType type = to.dtype();
  const bool adds = operation == ir::AtomicOperation::add;
  if (!is_half(type) && (bit_width(type) < 32 || type == tf32 || type == (adds ? i64 : f32))) {
    trace_error("TMA has no ", ir::attribute_text("operation", ir::Attribute(operation).value),
                " for ", type, "; use the atomic on a tile");
  }
  tma_write(to, from, Opcode::tma_reduce,
            {ir::Space::global, operation, MemoryOrder::relaxed, Scope::device});
}

}  // namespace detail

namespace tma {

struct LoadOptions {
  /// Every block of the cluster wants this same tile: each fetches a part and sends it to all.
  /// Each block's barrier still counts the whole tile.
  bool multicast = false;
  /// In a cluster of two on sm_100a or sm_103a: the bytes count on block 0's copy of the barrier.
  bool pair = false;
  /// No kernel that may still be running writes the source, so the load may come before
  /// `grid::wait_for_previous`.
  bool early = false;
};

/// Starts filling `to`, with zeros outside the tensor. All of its bytes count on `barrier`.
inline void load(const SharedTensor& to, const GlobalTensor& from, const MBarrier& barrier,
                 LoadOptions options = {}, CallSite site = {}) {
  const int blocks = cluster::blocks(site);
  const bool multicast = options.multicast && blocks > 1;
  const Value own_barrier = local_address_of(barrier, "tma::load");
  if (options.pair) detail::require_pair("a pair's tma::load");
  if (options.pair && multicast) detail::trace_error("a pair's tma::load cannot also be multicast");
  const detail::TmaPlan plan = multicast ? detail::own_part(to, from) : detail::TmaPlan(to, from);
  for (const detail::TmaPlan::Box& box : plan.boxes()) {
    std::vector<Value> operands{plan.map(false), box.shared_address,
                                options.pair ? barrier.on_block(0).address() : own_barrier,
                                constant(u16, multicast ? (1 << blocks) - 1 : 0)};
    for (const Value& coordinate : box.coordinates) operands.push_back(coordinate);
    detail::emit(detail::Opcode::tma_load, operands, {multicast, options.pair, options.early});
  }
}

/// Brings what that `load` would read into the L2 cache. It writes nothing, and cannot go stale,
/// so it may come before `grid::wait_for_previous`.
inline void prefetch(const SharedTensor& to, const GlobalTensor& from, LoadOptions options = {},
                     CallSite site = {}) {
  const bool multicast = cluster::blocks(site) > 1 && options.multicast;
  const detail::TmaPlan plan = multicast ? detail::own_part(to, from) : detail::TmaPlan(to, from);
  for (const detail::TmaPlan::Box& box : plan.boxes()) {
    std::vector<Value> operands{plan.map(false)};
    for (const Value& coordinate : box.coordinates) operands.push_back(coordinate);
    detail::emit(detail::Opcode::tma_prefetch, operands);
  }
}

/// Starts writing the part of `from` that is inside the tensor. TMA writes whole 16-byte chunks, so
/// a launch refuses a tensor whose rows are not multiples of that.
inline void store(const GlobalTensor& to, const SharedTensor& from, CallSite site = {}) {
  detail::at(site);
  detail::tma_write(to, from, detail::Opcode::tma_store);
}

// As `store`, but each element is a relaxed atomic. They take f16, bf16 and integers of 32 or 64
// bits; `add` takes f32 too, but not i64.
// clang-format off
inline void add(const GlobalTensor& to, const SharedTensor& from, CallSite site = {}) { detail::tma_reduce(detail::ir::AtomicOperation::add, to, from, site); }
inline void min(const GlobalTensor& to, const SharedTensor& from, CallSite site = {}) { detail::tma_reduce(detail::ir::AtomicOperation::min, to, from, site); }
inline void max(const GlobalTensor& to, const SharedTensor& from, CallSite site = {}) { detail::tma_reduce(detail::ir::AtomicOperation::max, to, from, site); }
// clang-format on

/// Closes this thread's stores so far into a group.
inline void commit(CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::tma_commit);
}

/// Waits until all but this thread's `pending` newest groups have read their shared memory.
inline void wait_read(int pending = 0, CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::tma_wait, {}, {detail::checked_pending(pending), true});
}

/// Waits until all but this thread's `pending` newest groups have been written.
inline void wait(int pending = 0, CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::tma_wait, {}, {detail::checked_pending(pending), false});
}

}  // namespace tma

/// Orders this thread's ordinary accesses to shared memory before TMA's and wgmma's. Every thread
/// that wrote calls it, before the barrier that the issuing thread waits on.
inline void fence_async_shared(CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::fence_proxy_async, {}, {detail::ir::Space::shared});
}

/// The same for global memory.
inline void fence_async_global(CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::fence_proxy_async, {}, {detail::ir::Space::global});
}

}  // namespace lanewise::inline LANEWISE_ABI
