#pragma once

// The warp-level tensor-core product, mma.sync, which every target has.

#include <lanewise/dsl/tile.hpp>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace lanewise {
namespace detail {

inline void require_multiples(const char* what, const Shape& shape, std::int64_t rows,
                              std::int64_t columns) {
  if (shape.size() != 2 || shape[0] < 1 || shape[1] < 1 || shape[0] % rows != 0 ||
      shape[1] % columns != 0) {
    fail(ErrorKind::layout, what, " must be a multiple of [", rows, ", ", columns, "], not ",
         shape_text(shape));
  }
}

/// Lane 4r + c holds columns 2c and 2c + 1 of rows r and r + 8, in every 16x8 block. `warps` warps
/// take 16 rows each, in turn.
inline TileLayout fragment_layout(const char* what, const Shape& shape, std::int64_t warps) {
  require_multiples(what, shape, 16 * warps, 8);
  return {shape,
          {{4, 1, 2}, {8, 0, 1}, {warps, 0, 16}},
          {{2, 1, 1}, {2, 0, 8}, {shape[1] / 8, 1, 8}, {shape[0] / (16 * warps), 0, 16 * warps}}};
}

inline void require_layout(const char* what, const TileLayout& given, const TileLayout& needed) {
  if (given != needed) {
    trace_error(what, " has the wrong layout:\n  given  ", given, "\n  needed ", needed);
  }
}

/// For C [M,N] += A [M,K] times B [N,K] transposed.
inline void require_product(const Shape& c, const Shape& a, const Shape& b, DType a_type,
                            DType b_type) {
  if (a.size() != 2 || b.size() != 2 || c != Shape{a[0], b[0]} || a[1] != b[1] || a[1] % 16 != 0) {
    trace_error("mma takes C [M,N], A [M,K] and B [N,K] with K a multiple of 16, not ",
                shape_text(c), ", ", shape_text(a), " and ", shape_text(b));
  }
  if (a_type != b_type || !is_half(a_type)) {
    trace_error("mma takes A and B both f16 or both bf16, not ", a_type, " and ", b_type);
  }
}

}  // namespace detail

namespace warp {

/// The layout of C [M,N] and of A [M,K], so one product's result can feed the next.
inline TileLayout mma_layout(const Shape& shape) {
  return detail::fragment_layout("a warp's mma tile", shape, 1);
}

/// The layout of B [N,K].
inline TileLayout mma_b_layout(const Shape& shape) {
  detail::require_multiples("a warp's B tile", shape, 8, 16);
  return {shape, {{4, 1, 2}, {8, 0, 1}}, {{2, 1, 1}, {shape[1] / 8, 1, 8}, {shape[0] / 8, 0, 8}}};
}

/// C + A times B transposed, accumulated in f32.
inline Tile mma(const Tile& c, const Tile& a, const Tile& b, CallSite site = {}) {
  detail::at(site);
  detail::require_product(c.shape(), a.shape(), b.shape(), a.dtype(), b.dtype());
  if (c.dtype() != f32) detail::trace_error("mma accumulates in f32, not ", c.dtype());
  detail::require_layout("mma's C", c.layout(), mma_layout(c.shape()));
  detail::require_layout("mma's A", a.layout(), mma_layout(a.shape()));
  detail::require_layout("mma's B", b.layout(), mma_b_layout(b.shape()));

  const std::vector<Value> a_words = detail::packed(a.values());
  const std::vector<Value> b_words = detail::packed(b.values());
  const auto depth = static_cast<std::size_t>(a.shape()[1] / 16);
  const auto across = static_cast<std::size_t>(b.shape()[0] / 8);
  std::vector<Value> sums = c.values();
  for (std::size_t k = 0; k < depth; ++k) {
    for (std::size_t block = 0; block < sums.size() / 4; ++block) {
      const Value* from_a = &a_words[4 * (block / across * depth + k)];
      const Value* from_b = &b_words[2 * (block % across * depth + k)];
      Value* sum = &sums[4 * block];
      const std::vector<Value> next =
          detail::emit(detail::Opcode::mma_sync,
                       {from_a[0], from_a[1], from_a[2], from_a[3], from_b[0], from_b[1], sum[0],
                        sum[1], sum[2], sum[3]},
                       {a.dtype()}, {f32, f32, f32, f32});
      for (std::size_t i = 0; i < 4; ++i) sum[i] = next[i];
    }
  }
  return {c.layout(), sums};
}

}  // namespace warp
}  // namespace lanewise
