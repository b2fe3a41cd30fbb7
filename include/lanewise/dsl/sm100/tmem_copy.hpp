#pragma once

// A warp's tiles to and from its own rows of tensor memory, and handing those over to other warps.

#include <lanewise/dsl/copy_global.hpp>
#include <lanewise/dsl/mma.hpp>
#include <lanewise/dsl/sm100/tensor_memory.hpp>
#include <lanewise/dsl/sm90/mbarrier.hpp>
#include <lanewise/dsl/tile.hpp>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {
namespace tmem {

/// For a warp's tile of 32 rows: lane i holds all of row i.
inline TileLayout row_layout(const Shape& shape) {
  if (shape.size() != 2 || shape[0] != warp_threads || shape[1] < 1) {
    detail::fail(ErrorKind::layout, "a row layout has 32 rows and some columns, unlike ",
                 detail::shape_text(shape));
  }
  return {shape, {{warp_threads, 0, 1}}, {{shape[1], 1, 1}}};
}

}  // namespace tmem

namespace detail {

/// One instruction of a copy. They take the thread's registers in order.
struct TmemPiece {
  Value address;
  ir::TmemShape shape;
  std::size_t registers;
};

inline std::vector<TmemPiece> tmem_pieces(const TmemTensor& tensor, const TileLayout& layout) {
  const Shape& shape = tensor.shape();
  const bool by_rows = shape[0] == warp_threads && layout == tmem::row_layout(shape);
  const bool by_fragments = bit_width(tensor.dtype()) == 32 && shape[0] <= warp_threads &&
                            shape[0] % 16 == 0 && shape[1] % 8 == 0 &&
                            layout == warp::mma_layout(shape);
  if (!by_rows && !by_fragments) {
    trace_error("a warp cannot copy between ", tensor.dtype(), shape_text(shape),
                " in tensor memory and ", layout,
                "; take own_rows(), and use tmem::row_layout or, ",
                "for 32-bit elements, warp::mma_layout");
  }
  const std::int64_t columns = shape[1] * byte_width(tensor.dtype()) / 4;
  std::vector<TmemPiece> pieces;
  for (std::int64_t row = 0; row < shape[0]; row += by_rows ? 32 : 16) {
    for (std::int64_t column = 0; column < columns;) {
      const std::size_t width =
          std::min<std::size_t>(std::bit_floor(static_cast<std::size_t>(columns - column)), 32);
      pieces.push_back({tensor.address() + ((row << 16) + column),
                        by_rows ? ir::TmemShape::rows : ir::TmemShape::fragments,
                        by_rows ? width : width / 2});
      column += static_cast<std::int64_t>(width);
    }
  }
  return pieces;
}

}  // namespace detail

namespace tmem {

/// Starts a load. The tile may be used at once, but nothing may overwrite its source before
/// `wait_loads`.
inline Tile load(const TmemTensor& from, const TileLayout& layout, CallSite site = {}) {
  detail::at(site);
  const DType word_type = bit_width(from.dtype()) == 32 ? from.dtype() : u32;
  std::vector<Value> words;
  for (const detail::TmemPiece& piece : detail::tmem_pieces(from, layout)) {
    for (const Value& word : detail::emit(detail::Opcode::tmem_load, {piece.address}, {piece.shape},
                                          std::vector(piece.registers, u32))) {
      words.push_back(word.bitcast(word_type));
    }
  }
  return {layout, detail::unpacked(words, from.dtype())};
}

/// Starts a store, which `wait_stores` completes.
inline void store(const TmemTensor& to, const Tile& tile, CallSite site = {}) {
  detail::at(site);
  detail::require_same_type(tile.dtype(), to.dtype());
  const std::vector<detail::TmemPiece> pieces = detail::tmem_pieces(to, tile.layout());
  const std::vector<Value> words = detail::packed(tile.values());
  auto next = words.begin();
  for (const detail::TmemPiece& piece : pieces) {
    std::vector<Value> operands{piece.address};
    while (operands.size() <= piece.registers) operands.push_back((next++)->bitcast(u32));
    detail::emit(detail::Opcode::tmem_store, operands, {piece.shape});
  }
}

inline void wait_loads(CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::tmem_wait, {}, {false});
}

inline void wait_stores(CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::tmem_wait, {}, {true});
}

/// A barrier orders accesses to tensor memory only with these on either side of it.
inline void fence_before_sync(CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::tmem_fence, {}, {false});
}

inline void fence_after_sync(CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::tmem_fence, {}, {true});
}

/// One arrival for the whole warp, which hands over the loads and stores that it has waited for.
inline void hand_over(const MBarrier& barrier, CallSite site = {}) {
  fence_before_sync(site);
  warp::sync();
  when(warp::elect(), [&] { barrier.arrive(); });
}

/// Waits for a phase of a barrier that `hand_over` or `tcgen05::commit` arrives on.
inline void take_over(const MBarrier& barrier, const Operand& parity) {
  barrier.wait(parity);
  fence_after_sync();
}

}  // namespace tmem
}  // namespace lanewise::inline LANEWISE_ABI
