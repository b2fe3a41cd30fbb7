#pragma once

// Blackwell's tensor memory: in each block, 128 rows of up to 512 columns of 32 bits. An address
// has its row from bit 16 and its column below.

#include <lanewise/dsl/control.hpp>
#include <lanewise/dsl/hierarchy.hpp>
#include <lanewise/dsl/shared_tensor.hpp>

#include <bit>
#include <cstdint>
#include <optional>
#include <string>

namespace lanewise::inline LANEWISE_ABI {

inline constexpr int tmem_rows = 128;

namespace detail {

inline int tensor_memory_blocks(const char* what) {
  if (at().tensor_memory_blocks == 0) trace_error(what, " needs a TensorMemory, made before it");
  return at().tensor_memory_blocks;
}

struct TmemView {
  DType type;
  Shape shape;
  Value address;
};

}  // namespace detail

/// A matrix in tensor memory. Narrower elements share a column.
class TmemTensor {
 public:
  [[nodiscard]] DType dtype() const { return view_->type; }
  [[nodiscard]] const Shape& shape() const { return view_->shape; }
  /// A u32; for use in inline PTX.
  [[nodiscard]] const Value& address() const { return view_->address; }

  /// `shape` elements from `origin`.
  [[nodiscard]] TmemTensor window(const Shape& shape, const Coordinate& origin,
                                  CallSite site = {}) const {
    detail::at(site);
    detail::require_rank("the shape", shape.size(), 2);
    detail::require_rank("the coordinate", origin.size(), 2);
    const Value row = position(0, origin[0], shape[0]);
    const Value column = position(1, origin[1], shape[1]);
    const int packing = 4 / byte_width(dtype());
    if (shape[1] % packing != 0 || !detail::is_multiple(column, packing)) {
      detail::trace_error(dtype(), " elements of tensor memory come ", packing,
                          " to a word, so a window's first ",
                          "column and its width must be provably multiples of that");
    }
    return TmemTensor(
        {dtype(), shape,
         address() + ((row << 16) + detail::index_div(column, packing)).bitcast(u32)});
  }

  /// Cuts the view into tiles of `shape`, and picks one.
  [[nodiscard]] TmemTensor tile(const Shape& shape, const Coordinate& which,
                                CallSite site = {}) const {
    detail::at(site);
    detail::require_rank("the shape", shape.size(), 2);
    detail::require_rank("the coordinate", which.size(), 2);
    return window(shape, {detail::as_index(which[0], i32) * shape[0],
                          detail::as_index(which[1], i32) * shape[1]});
  }

  /// `count` columns from `first`.
  [[nodiscard]] TmemTensor columns(const Operand& first, std::int64_t count) const {
    return window({shape()[0], count}, {0, first}, first.site());
  }

  /// Of a view with all 128 rows, the 32 that this warp can load and store.
  [[nodiscard]] TmemTensor own_rows(CallSite site = {}) const {
    detail::at(site);
    if (shape()[0] != tmem_rows)
      detail::trace_error("own_rows needs a view of 128 rows, not ", shape()[0]);
    return tile({warp_threads, shape()[1]}, {warp::index() & 3, 0});
  }

  /// The same bits, as elements of another type of 8, 16 or 32 bits.
  [[nodiscard]] TmemTensor as(DType type, CallSite site = {}) const {
    detail::at(site);
    if (bit_width(type) < 8 || bit_width(type) > 32)
      detail::trace_error("tensor memory holds elements of 8, 16 or 32 bits, not ", type);
    return TmemTensor(
        {type, {shape()[0], shape()[1] * byte_width(dtype()) / byte_width(type)}, address()});
  }

 private:
  friend class TensorMemory;
  explicit TmemTensor(detail::TmemView view) : view_(std::move(view)) {}

  [[nodiscard]] Value position(std::size_t axis, const Operand& index, std::int64_t count) const {
    const Value first = detail::as_index(index, i32).to(i32);
    const std::int64_t least = detail::known(first).value_or(0);
    if (count < 1 || least < 0 || least + count > shape()[axis]) {
      detail::trace_error(count, axis == 0 ? " rows from " : " columns from ", least,
                          " do not fit in tensor memory of ", detail::shape_text(shape()));
    }
    return first;
  }

  detail::Rebindable<detail::TmemView> view_;
};

struct TensorMemoryOptions {
  /// From 1 to 512. The hardware rounds it up to a power of two, of at least 32.
  int columns = 512;
  /// The two blocks of the cluster multiply as one; see `tcgen05::mma`.
  bool pair = false;
};

/// A block's tensor memory. A kernel has at most one.
class TensorMemory {
 public:
  /// Warp 0 allocates, so synchronise the block before `tensor`. `block::specialize` does that.
  explicit TensorMemory(const TensorMemoryOptions& options = {}, CallSite site = {})
      : columns_(options.columns),
        blocks_(checked_blocks(options, site)),
        slot_("tensor memory address", u32, {1}) {
    if (options.pair) {
      // The other block must have started.
      cluster::arrive(MemoryOrder::relaxed);
      cluster::wait();
    }
    when(warp::index() == 0, [&] {
      detail::emit(detail::Opcode::tmem_allocate, {slot_(0).address()}, {blocks_, allocated()});
      detail::emit(detail::Opcode::tmem_relinquish, {}, {blocks_});
    });
  }

  /// All of it, as f32 [128, columns]. By whole warps; it reads the address from shared memory.
  [[nodiscard]] TmemTensor tensor(CallSite site = {}) const {
    detail::at(site);
    // The shuffle proves to the assembler that it is the same across the warp.
    return TmemTensor({f32, {tmem_rows, columns_}, warp::shuffle(load(slot_(0)), 0)});
  }

  /// By the whole block, before it exits. It synchronises the cluster, and then frees.
  void release(CallSite site = {}) const {
    detail::at(site);
    detail::require_whole_block("TensorMemory::release");
    cluster::sync();
    when(warp::index() == 0, [&] {
      detail::emit(detail::Opcode::tmem_free, {tensor().address()}, {blocks_, allocated()});
    });
  }

 private:
  static int checked_blocks(const TensorMemoryOptions& options, CallSite site) {
    detail::Tracer& tracer = detail::at(site);
    if (tracer.depth() != 1 || tracer.tensor_memory_blocks != 0 ||
        block::threads() < warp_threads) {
      detail::trace_error("a kernel makes one TensorMemory, outside any loop, branch or role, ",
                          "and needs a whole warp for it");
    }
    if (options.columns < 1 || options.columns > 512)
      detail::trace_error("tensor memory has 1 to 512 columns, not ", options.columns);
    if (tracer.allowed_next) {
      detail::trace_error(
          "make the TensorMemory before grid::allow_next, or the next kernel could take it and "
          "then wait for this one");
    }
    if (options.pair) detail::require_pair("a pair's TensorMemory");
    return tracer.tensor_memory_blocks = options.pair ? 2 : 1;
  }

  [[nodiscard]] unsigned allocated() const {
    return std::max(32U, std::bit_ceil(static_cast<unsigned>(columns_)));
  }

  int columns_;
  int blocks_;
  SharedTensor slot_;
};

}  // namespace lanewise::inline LANEWISE_ABI
