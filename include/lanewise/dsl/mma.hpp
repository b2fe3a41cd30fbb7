#pragma once

// The warp-level tensor-core product, mma.sync, which every target has.

#include <lanewise/dsl/tile.hpp>
#include <lanewise/ir/mma_table.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {

inline void require_multiples(const char* what, const Shape& shape, std::int64_t rows,
                              std::int64_t columns) {
  if (shape.size() != 2 || shape[0] < 1 || shape[1] < 1 || shape[0] % rows != 0 ||
      shape[1] % columns != 0) {
    fail(ErrorKind::layout, what, " must be a multiple of [", rows, ", ", columns, "], not ",
         shape_text(shape));
  }
}

/// A warp's tile is made of blocks this tall.
inline constexpr std::int64_t fragment_rows = 16;

/// Lane 4r + c holds run number c, of `run` columns, of rows r and r + 8, in every block of 16 rows
/// by 4 runs. `warps` warps take 16 rows each, in turn.
inline TileLayout fragment_layout(const char* what, const Shape& shape, std::int64_t warps,
                                  std::int64_t run = 2) {
  const std::int64_t rows = fragment_rows * warps;
  require_multiples(what, shape, rows, 4 * run);
  return {shape,
          {{4, 1, run}, {8, 0, 1}, {warps, 0, fragment_rows}},
          {{run, 1, 1}, {2, 0, 8}, {shape[1] / (4 * run), 1, 4 * run}, {shape[0] / rows, 0, rows}}};
}

/// An operand's run is one register.
inline std::int64_t operand_run(DType type) { return std::max(32 / bit_width(type), 1); }

inline void require_layout(const char* what, const TileLayout& given, const TileLayout& needed) {
  if (given != needed) {
    trace_error(what, " has the wrong layout:\n  given  ", given, "\n  needed ", needed);
  }
}

/// For C [M,N] += A [M,K] times B [N,K] transposed.
inline const ir::MmaAtom& require_product(ir::TensorCores cores, const Shape& c, const Shape& a,
                                          const Shape& b, DType a_type, DType b_type) {
  const ir::MmaAtom* atom = ir::find_mma(cores, a_type);
  if (!ir::can_mix(a_type, b_type) || atom == nullptr) {
    trace_error("mma takes A and B ", ir::mma_operand_types, ", not ", a_type, " and ", b_type,
                a_type == f32 ? "; convert with .to(tf32)" : "");
  }
  if (ir::lacks_mma(at().module.target, cores, a_type))
    trace_error("on ", at().module.target, " only warp::mma takes ", a_type);
  if (a.size() != 2 || b.size() != 2 || c != Shape{a[0], b[0]} || a[1] != b[1] ||
      a[1] % atom->k != 0) {
    trace_error("mma takes C [M,N], A [M,K] and B [N,K] with K a multiple of ", atom->k, ", not ",
                shape_text(c), ", ", shape_text(a), " and ", shape_text(b));
  }
  return *atom;
}

inline void require_sums(const ir::MmaAtom& atom, DType type) {
  if (type != atom.accumulator)
    trace_error("mma accumulates ", atom.operand, " in ", atom.accumulator, ", not ", type);
}

/// FP8 fragments as f16 ones of the same shape, with `registers` to an instruction's operand. K is
/// then in another order, but in the same one for A and B.
inline Tile widened_fragments(const Tile& tile, const TileLayout& layout, std::size_t registers) {
  const std::size_t rows = registers / 2;
  std::vector<Value> values;
  for (std::size_t first = 0; first < tile.values().size(); first += 4 * rows) {
    for (std::size_t i = 0; i < 4 * rows; ++i)
      values.push_back(
          tile.values()[first + i / 2 % rows * 4 + i / (2 * rows) * 2 + i % 2].to(f16));
  }
  return {layout, values};
}

}  // namespace detail

namespace warp {

/// The layout of C [M,N], and of a 16-bit A [M,K], so one product's result can feed the next.
inline TileLayout mma_layout(const Shape& shape) {
  return detail::fragment_layout("a warp's mma tile", shape, 1);
}

/// The layout of A [M,K] with elements of this type.
inline TileLayout mma_a_layout(const Shape& shape, DType type) {
  return detail::fragment_layout("a warp's mma tile", shape, 1, detail::operand_run(type));
}

/// The layout of B [N,K] with elements of this type.
inline TileLayout mma_b_layout(const Shape& shape, DType type) {
  const std::int64_t run = detail::operand_run(type);
  detail::require_multiples("a warp's B tile", shape, 8, 8 * run);
  return {shape,
          {{4, 1, run}, {8, 0, 1}},
          {{run, 1, 1}, {shape[1] / (4 * run), 1, 4 * run}, {shape[0] / 8, 0, 8}}};
}

/// For 16-bit elements.
inline TileLayout mma_b_layout(const Shape& shape) { return mma_b_layout(shape, bf16); }

/// C + A times B transposed, accumulated in f32, or for integers in i32, which wraps.
inline Tile mma(const Tile& c, const Tile& a, const Tile& b, CallSite site = {}) {
  detail::at(site);
  const auto& atom = detail::require_product(detail::ir::TensorCores::mma_sync, c.shape(),
                                             a.shape(), b.shape(), a.dtype(), b.dtype());
  detail::require_sums(atom, c.dtype());
  detail::require_layout("mma's C", c.layout(), mma_layout(c.shape()));
  detail::require_layout("mma's A", a.layout(), mma_a_layout(a.shape(), a.dtype()));
  detail::require_layout("mma's B", b.layout(), mma_b_layout(b.shape(), b.dtype()));
  if (is_fp8(a.dtype()) && detail::at().module.target == Target::sm_80) {
    return mma(c, detail::widened_fragments(a, mma_a_layout(a.shape(), f16), 4),
               detail::widened_fragments(b, mma_b_layout(b.shape(), f16), 2));
  }

  const std::vector<Value> a_words = detail::packed_words(a.values());
  const std::vector<Value> b_words = detail::packed_words(b.values());
  const auto k_steps = static_cast<std::size_t>(a.shape()[1] / atom.k);
  const auto across = static_cast<std::size_t>(b.shape()[0] / 8);
  std::vector<Value> sums = c.values();
  for (std::size_t k = 0; k < k_steps; ++k) {
    for (std::size_t block = 0; block < sums.size() / 4; ++block) {
      const Value* from_a = &a_words[4 * (block / across * k_steps + k)];
      const Value* from_b = &b_words[2 * (block % across * k_steps + k)];
      Value* sum = &sums[4 * block];
      const std::vector<Value> next =
          detail::emit(detail::Opcode::mma_sync,
                       {from_a[0], from_a[1], from_a[2], from_a[3], from_b[0], from_b[1], sum[0],
                        sum[1], sum[2], sum[3]},
                       {a.dtype(), b.dtype()}, std::vector(4, c.dtype()));
      for (std::size_t i = 0; i < 4; ++i) sum[i] = next[i];
    }
  }
  return {c.layout(), sums};
}

}  // namespace warp
}  // namespace lanewise::inline LANEWISE_ABI
