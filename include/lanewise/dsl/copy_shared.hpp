#pragma once

// Tiles to and from shared memory: by ldmatrix and stmatrix where the layouts allow, otherwise by
// the widest vectors that they allow.

#include <lanewise/dsl/copy_global.hpp>
#include <lanewise/dsl/shared_tensor.hpp>
#include <lanewise/dsl/tile.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {

/// This thread's accesses to a shared tensor under a tile layout.
class SharedAccess {
 public:
  SharedAccess(const SharedTensor& tensor, const TileLayout& layout)
      : tensor_(tensor), layout_(layout.squeezed(tensor.rank())) {
    if (tensor.shape() != layout_.shape()) {
      trace_error("shapes differ: a tile of ", shape_text(layout.shape()),
                  " and a shared tensor of ", shape_text(tensor.shape()));
    }
    // Where the layouts compose, an offset is a thread's part plus a constant for each value.
    if (const auto offsets = Composer(tensor.layout().layout).compose(layout_.thread_value())) {
      threads_ = offsets->mode(0);
      values_ = offsets->mode(1);
      separable_ = true;
    }
  }

  [[nodiscard]] int vector() const {
    const auto works = [&](int width) {
      for (int i = 0; i < layout_.value_count(); ++i) {
        if (values_(i) != values_(i - i % width) + i % width) return false;
        if (i % width == 0 && values_(i) % width != 0) return false;
      }
      const auto aligned = [&](const Layout::Leaf& leaf) { return leaf.stride % width == 0; };
      return layout_.value_count() % width == 0 && keeps_runs(width) &&
             std::ranges::all_of(threads_.leaves(), aligned);
    };
    int width = separable_ ? elements_in(tensor_.dtype(), 16) : 1;
    while (width > 1 && !works(width)) width /= 2;
    return width;
  }

  [[nodiscard]] Pointer pointer(int value) const {
    if (separable_) return from(evaluate(threads_, tile_thread(layout_)), values_(value));
    Coordinate coordinate;
    for (int axis = 0; axis < layout_.rank(); ++axis) {
      coordinate.emplace_back(thread_coordinate(layout_, axis) +
                              layout_.value_coordinate(value, axis));
    }
    return tensor_.at(coordinate);
  }

  /// Whether each register is a warp's share of an 8x8 matrix with 16-byte rows in memory, and if
  /// so whether that matrix is transposed, as only one of 16-bit elements can be.
  ///
  ///   plain: lane 4r + c holds word c of row r
  ///   transposed: lane 4r + c holds column r, rows 2c and 2c + 1
  [[nodiscard]] std::optional<bool> matrices() const {
    if (!separable_ || run() == 0 || view_of(tensor_).block ||
        layout_.thread_count() % warp_threads != 0 || layout_.value_count() % run() != 0 ||
        !keeps_runs(4 * run())) {
      return std::nullopt;
    }
    // One word is as quick to move alone.
    if (run() == 1 && layout_.value_count() == 1) return std::nullopt;
    for (const bool transposed : {false, true}) {
      if (has_matrix_rows(transposed)) return transposed;
    }
    return std::nullopt;
  }

  /// The elements in one register.
  [[nodiscard]] int run() const { return elements_in(tensor_.dtype(), 4); }

  /// The row that this lane names, of the `count` matrices from register `first`.
  [[nodiscard]] Pointer matrix_row(int first, int count, bool transposed) const {
    const Value row = thread::lane() & 7;
    const Value warp_first = tile_thread(layout_) & -warp_threads;
    Value offset = transposed ? evaluate(threads_, warp_first + (row >> 1)) + (row & 1) * values_(1)
                              : evaluate(threads_, warp_first + row * 4);
    const std::int64_t origin = values_(run() * first);
    Value matrix_offset = constant(i32, 0);
    for (int i = 1; i < count; ++i) {
      matrix_offset = where((thread::lane() >> 3) == i,
                            constant(i32, values_(run() * (first + i)) - origin), matrix_offset);
    }
    return from(offset + matrix_offset, origin);
  }

 private:
  [[nodiscard]] Pointer from(const Value& moving, std::int64_t fixed) const {
    return view_of(tensor_).moved(tensor_.layout().layout, moving).pointer(fixed);
  }

  /// Whether aligned runs of `width` elements stay whole and aligned in memory.
  [[nodiscard]] bool keeps_runs(int width) const {
    const SharedView& view = view_of(tensor_);
    const std::int64_t bytes = bytes_of(tensor_.dtype(), width);
    return !view.odd && is_multiple(view.base, bytes) && is_multiple(view.inner, bytes) &&
           (view.shared.swizzle.bits() == 0 || bytes <= 1 << view.shared.swizzle.base());
  }

  [[nodiscard]] bool has_matrix_rows(bool transposed) const {
    const int width = 4 * run();
    if (transposed && (run() != 2 || values_(1) % width != 0)) return false;
    for (int thread = 0; thread < layout_.thread_count(); ++thread) {
      const int lane = thread % warp_threads;
      const int column = transposed ? lane / 4 : run() * (lane % 4);
      const std::int64_t row = threads_(thread - lane + (transposed ? lane % 4 : lane - lane % 4));
      if (row % width != 0 || threads_(thread) != row + column) return false;
    }
    for (int i = 0; i < layout_.value_count(); ++i) {
      const std::int64_t first = values_(i - i % run());
      if (first % width != 0 || values_(i) != first + i % run() * (transposed ? values_(1) : 1))
        return false;
    }
    return true;
  }

  SharedTensor tensor_;
  TileLayout layout_;
  bool separable_ = false;
  Layout threads_{1, 0};
  Layout values_{1, 0};
};

/// How many matrices one instruction takes, of the `left` that remain.
inline int matrix_batch(int left) { return left >= 4 ? 4 : left >= 2 ? 2 : 1; }

}  // namespace detail

inline Tile load(const SharedTensor& from, const TileLayout& layout, CallSite site = {}) {
  detail::at(site);
  const detail::SharedAccess access(from, layout);
  const int vector = access.vector();
  const std::optional<bool> matrices = access.matrices();
  const bool by_matrices = vector <= access.run() && matrices;
  const bool transposed = matrices.value_or(false);
  const auto load_from = [&](int first) {
    if (!by_matrices) {
      return detail::load_vector(access.pointer(first), vector, constant(boolean, true),
                                 constant(from.dtype(), 0));
    }
    const int count = detail::matrix_batch((layout.value_count() - first) / access.run());
    const Value address = access.matrix_row(first / access.run(), count, transposed).address();
    const std::vector<DType> words(static_cast<std::size_t>(count), u32);
    return detail::unpacked(
        detail::emit(detail::Opcode::load_matrix, {address}, {transposed}, words), from.dtype());
  };
  std::vector<Value> values;
  while (std::ssize(values) < layout.value_count()) {
    for (const Value& value : load_from(static_cast<int>(values.size()))) values.push_back(value);
  }
  return {layout, values};
}

inline void store(const SharedTensor& to, const Tile& tile, CallSite site = {}) {
  const bool has_stmatrix = detail::at(site).module.target != Target::sm_80;
  detail::require_same_type(tile.dtype(), to.dtype());
  const detail::SharedAccess access(to, tile.layout());
  const Value writes = detail::holds_original(tile.layout());
  const int vector = access.vector();
  const std::optional<bool> matrices = access.matrices();
  const bool by_matrices =
      vector <= access.run() && has_stmatrix && detail::known(writes) && matrices;
  const bool transposed = matrices.value_or(false);

  const int total = tile.layout().value_count();
  const int each = access.run();
  for (int first = 0, count = 0; first < total; first += count) {
    count = by_matrices ? each * detail::matrix_batch((total - first) / each) : vector;
    const std::span<const Value> run(tile.values().begin() + first,
                                     static_cast<std::size_t>(count));
    if (by_matrices) {
      std::vector<Value> operands{
          access.matrix_row(first / each, count / each, transposed).address()};
      for (const Value& word : detail::packed_words(run)) operands.push_back(word);
      detail::emit(detail::Opcode::store_matrix, operands, {transposed});
    } else {
      detail::store_vector(access.pointer(first), run, writes);
    }
  }
}

namespace detail {

/// Scratch shared memory through which the threads of one tile layout exchange data.
class Exchange {
 public:
  explicit Exchange(const TileLayout& layout) : threads_(layout.thread_count()) {}

  /// This thread's own tile's part of a new scratch tensor.
  [[nodiscard]] SharedTensor scratch(const char* name, DType type, const Shape& shape) const {
    const SharedTensor all(
        name, SharedLayout::row_major(type, shape).repeated(role::threads() / threads_));
    return all[index_div(role::thread_index(), threads_)];
  }

  void publish() const {
    if (warp_threads % threads_ == 0) {
      warp::sync();
    } else if (threads_ == warpgroup_threads && role::threads() != warpgroup_threads &&
               at().team.first_thread % warpgroup_threads == 0) {
      warpgroup::sync();
    } else {
      role::sync();
    }
  }

  /// In a loop, the next pass must not overwrite the scratch while it is still being read.
  void finish() const {
    if (at().open_loops > 0) publish();
  }

 private:
  int threads_;
};

}  // namespace detail

/// The same elements in another layout over the same threads, moved through shared memory.
inline Tile rearrange(const Tile& tile, const TileLayout& layout, CallSite site = {}) {
  detail::at(site);
  if (layout == tile.layout()) return tile;
  if (layout.shape() != tile.shape() || layout.thread_count() != tile.layout().thread_count()) {
    detail::trace_error("rearrange keeps the shape and the number of threads:\n  ", tile.layout(),
                        "\n  ", layout);
  }
  if (tile.dtype() == boolean) return rearrange(tile.to(u8), layout).to(boolean);
  const detail::Exchange exchange(layout);
  const SharedTensor scratch = exchange.scratch("rearrange", tile.dtype(), tile.shape());
  store(scratch, tile);
  exchange.publish();
  const Tile moved = load(scratch, layout);
  exchange.finish();
  return moved;
}

/// Copies from global to shared memory that do not pass through registers.
namespace cp_async {

/// Starts this thread's share of the copy. Elements outside the tensor become zero. Both sides
/// must allow accesses of at least 4 bytes.
inline void copy(const SharedTensor& to, const GlobalTensor& from, const TileLayout& layout,
                 CallSite site = {}) {
  detail::at(site);
  detail::require_same_type(from.dtype(), to.dtype());
  view_of(to).require_local("cp_async::copy");
  const detail::GlobalAccess source(from, layout);
  const detail::SharedAccess destination(to, layout);
  const int vector = std::min(source.vector(true), destination.vector());
  const bool straddles = source.vector() < vector;
  const std::int64_t bytes = bytes_of(to.dtype(), vector);
  if (bytes < 4) {
    detail::trace_error(
        "cp_async::copy needs accesses of at least 4 bytes, but only ", bytes,
        " are provably aligned; declare the tensor's `vector` and use it in the layout");
  }
  when(detail::holds_original(layout), [&] {
    // Each address follows from the last, or a loop would keep every row's offset in registers.
    Value address = source.pointer(0).address();
    for (int first = 0; first < layout.value_count(); first += vector) {
      if (first > 0) address += source.distance(first - vector, first);
      detail::emit(detail::Opcode::copy_async,
                   {destination.pointer(first).address(), address,
                    straddles ? source.bytes_inside(first, vector) : source.is_inside(first)},
                   {bytes});
    }
  });
}

/// Closes this thread's copies so far into a group.
inline void commit(CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::copy_commit);
}

/// Waits for all but this thread's `pending` newest groups. Other threads still need a barrier.
inline void wait(int pending = 0, CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::copy_wait, {}, {detail::checked_pending(pending)});
}

}  // namespace cp_async
}  // namespace lanewise::inline LANEWISE_ABI
