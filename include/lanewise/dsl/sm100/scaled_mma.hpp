#pragma once

// Blackwell's products with a scale for each 16 or 32 elements along K: MXFP8, MXFP4 and NVFP4.
// Their instruction descriptor has no accumulator type, and instead:
//
//   bits 4-5, 29-30  the first of B's and A's scales within a word      bit 23  1 for e8m0 scales

#include <lanewise/dsl/sm100/tcgen05.hpp>

#include <cstdint>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {

/// Scales come in chunks of 128 rows by 4, each of which fills 4 columns of tensor memory.
inline constexpr std::int64_t chunk_scales = 4;
inline constexpr std::int64_t scale_chunk_bytes = tmem_rows * chunk_scales;
inline constexpr std::int64_t scale_chunk_columns = 4;

constexpr std::uint32_t scaled_descriptor(const ir::ScaledAtom& a, const ir::ScaledAtom& b,
                                          std::int64_t n, std::int64_t first_scale) {
  return instruction_descriptor(a.atom, b.atom, tmem_rows, n, false, false) |
         static_cast<std::uint32_t>(first_scale << 4 | (a.scale == e8m0 ? 1 << 23 : 0) |
                                    first_scale << 29);
}

}  // namespace detail

namespace tcgen05 {

/// For an operand's scales [rows, count] in shared memory: multiples of 128 and of 4.
inline SharedLayout scale_layout(DType type, const Shape& shape) {
  using detail::chunk_scales;
  using detail::scale_chunk_bytes;
  detail::require_multiples("an operand's scales", shape, tmem_rows, chunk_scales);
  const std::int64_t down = shape[0] / tmem_rows;
  return {type, Layout::of_modes({Layout({32, 4, down}, {16, 4, scale_chunk_bytes}),
                                  Layout({chunk_scales, shape[1] / chunk_scales},
                                         {1, scale_chunk_bytes * down})})};
}

/// The columns of tensor memory that such scales pass through.
constexpr std::int64_t scale_columns(std::int64_t rows, std::int64_t count) {
  return rows * count / detail::scale_chunk_bytes * detail::scale_chunk_columns;
}

struct Scales {
  /// In `scale_layout`: e8m0 for each 32 elements, or with e2m1 operands, unsigned e4m3 for
  /// each 16.
  SharedTensor a;
  SharedTensor b;
  /// With the `scale_columns` of both. Every product may use the same ones.
  TmemTensor staging;
};

}  // namespace tcgen05

namespace detail {

inline void copy_scales(const Value& to, const SharedTensor& from, std::int64_t rows,
                        std::int64_t count) {
  const SharedView& view = view_of(from);
  view.require_local("an mma");
  const SharedLayout needed = tcgen05::scale_layout(from.dtype(), {rows, count});
  const Value address = view.base + view.inner;
  const auto same = [&](int mode) {
    return coalesce(view.shared.layout.mode(mode)) == coalesce(needed.layout.mode(mode));
  };
  if (from.rank() != 2 || !same(0) || !same(1) || view.shared.swizzle.bits() != 0 ||
      !is_multiple(address, 16))
    trace_error("these scales must be ", needed, " from tcgen05::scale_layout, not ", view.shared);
  // Unswizzled, with groups of 8 rows 128 bytes apart.
  constexpr std::uint32_t high_word = 128 / 16 + (1U << 14);
  for (std::int64_t i = 0; i < rows * count / scale_chunk_bytes; ++i) {
    emit(Opcode::tcgen05_copy,
         {to + i * scale_chunk_columns, ((address >> 4) & 0x3fff) + i * scale_chunk_bytes / 16,
          constant(u32, high_word)},
         {1});
  }
}

}  // namespace detail

namespace tcgen05 {

/// In one thread: starts C [128,N] += A [128,K] times B [N,K] transposed, each times its scales.
/// K is contiguous, and N is 128 or 256. Not for a pair.
inline void scaled_mma(const TmemTensor& c, const SharedTensor& a, const SharedTensor& b,
                       const Scales& scales, const MmaOptions& options = {}, CallSite site = {}) {
  using namespace detail;
  const Value accumulate = options.accumulate.value(boolean);
  at(site);
  if (tensor_memory_blocks("tcgen05::scaled_mma") != 1)
    trace_error("tcgen05::scaled_mma is not for a pair");
  const ir::ScaledAtom* of_a = ir::find_scaled_mma(a.dtype(), scales.a.dtype());
  const ir::ScaledAtom* of_b = ir::find_scaled_mma(b.dtype(), scales.b.dtype());
  if (of_a == nullptr || of_b == nullptr || of_a->atom.kind != of_b->atom.kind) {
    trace_error("scaled_mma takes FP8 with e8m0 scales, or e2m1 with e8m0 or e4m3 ones; not ",
                a.dtype(), " with ", scales.a.dtype(), " and ", b.dtype(), " with ",
                scales.b.dtype());
  }
  require_sums(of_a->atom, c.dtype());
  const std::int64_t n = c.shape()[1];
  const std::int64_t depth = a.shape().back();
  if (c.shape()[0] != tmem_rows || (n != 128 && n != 256) || a.shape() != Shape{tmem_rows, depth} ||
      b.shape() != Shape{n, depth} || depth % (chunk_scales * of_a->block) != 0) {
    trace_error("scaled_mma takes C [128,N], A [128,K] and B [N,K], with N 128 or 256 and K a ",
                "multiple of ", chunk_scales * of_a->block, "; not ", shape_text(c.shape()), ", ",
                shape_text(a.shape()), " and ", shape_text(b.shape()));
  }
  const std::int64_t count = depth / of_a->block;
  const TmemTensor staging = scales.staging.as(u32).columns(0, scale_columns(tmem_rows + n, count));
  const Value& a_scales = staging.address();
  const Value b_scales = a_scales + scale_columns(tmem_rows, count);
  copy_scales(a_scales, scales.a, tmem_rows, count);
  copy_scales(b_scales, scales.b, n, count);

  const MatrixDescriptors a_pieces(a, of_a->atom);
  const MatrixDescriptors b_pieces(b, of_b->atom);
  for (std::int64_t k = 0; k < depth; k += of_a->atom.k) {
    const std::int64_t within = k / of_a->block % chunk_scales;
    const std::int64_t before = k / of_a->block - within;
    const MatrixDescriptors::Words left = a_pieces.piece(0, tmem_rows, k);
    const MatrixDescriptors::Words right = b_pieces.piece(0, n, k);
    emit(Opcode::tcgen05_scaled,
         {c.address(), right.low, right.high,
          constant(u32, scaled_descriptor(*of_a, *of_b, n, within)), accumulate | (k > 0), left.low,
          left.high, a_scales + scale_columns(tmem_rows, before),
          b_scales + scale_columns(n, before)},
         {1, a.dtype(), of_a->scale});
  }
}

}  // namespace tcgen05
}  // namespace lanewise::inline LANEWISE_ABI
