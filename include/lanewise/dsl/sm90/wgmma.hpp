#pragma once

// Hopper's asynchronous tensor-core product, issued by a whole warpgroup.

#include <lanewise/dsl/mma.hpp>
#include <lanewise/dsl/sm90/matrix_descriptor.hpp>
#include <lanewise/dsl/tile.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {

inline void append_ids(std::vector<ir::ValueId>& out, std::span<const Var> variables) {
  for (const Var& variable : variables) out.push_back(Access::id(variable));
}

inline void wgmma_wait(int pending, std::span<const Var> finished) {
  ir::Op wait{.opcode = Opcode::wgmma_wait, .attributes = {checked_pending(pending)}};
  append_ids(wait.operands, finished);
  at().emit(std::move(wait));
}

/// LLVM would sink the arithmetic that gives them their values past the next product, which then
/// needs registers of its own.
inline void pin(const TileVar& tile) {
  ir::Op op{.opcode = Opcode::pin};
  append_ids(op.operands, registers_of(tile));
  at().emit(std::move(op));
}

}  // namespace detail

namespace warpgroup {

/// The M of one wgmma.
inline constexpr std::int64_t mma_rows = 64;

/// The layout of an accumulator [M,N], and of a 16-bit A [M,K] in registers.
inline TileLayout mma_layout(const Shape& shape) {
  return detail::fragment_layout("a warpgroup's mma tile", shape, 4);
}

/// The layout of an A [M,K] in registers, with elements of this type.
inline TileLayout mma_a_layout(const Shape& shape, DType type) {
  return detail::fragment_layout("a warpgroup's mma tile", shape, 4, detail::operand_run(type));
}

/// Waits for all but this warpgroup's `pending` newest products.
inline void wait(int pending, CallSite site = {}) {
  detail::at(site);
  detail::wgmma_wait(pending, {});
}

}  // namespace warpgroup

/// One warpgroup's f32 or i32 tile that products add into. It starts as zeros. Between a product
/// and `wait` it can be neither read nor written.
class Accumulator : public TileVar {
 public:
  /// Rows are a multiple of 64, columns a multiple of 8 up to 256.
  explicit Accumulator(const Shape& shape, CallSite site = {}) : Accumulator(shape, f32, site) {}
  /// Integers need i32, and past 32 columns a multiple of 16.
  Accumulator(const Shape& shape, DType type, CallSite site = {})
      : TileVar(zeros(shape, type, site)) {}

  using TileVar::operator=;
  Accumulator(Accumulator&&) = default;
  Accumulator& operator=(const Accumulator&) && = delete;

  /// Waits for all but the `pending` newest products, none of which may be this accumulator's,
  /// and reads it.
  Tile wait(int pending = 0, CallSite site = {}) {
    detail::at(site);
    detail::wgmma_wait(pending, registers_of(*this));
    return get();
  }

 private:
  static Tile zeros(const Shape& shape, DType type, CallSite site) {
    detail::at(site);
    const TileLayout layout = warpgroup::mma_layout(shape);
    if (shape[1] > 256)
      detail::trace_error("an accumulator has at most 256 columns, not ", shape[1]);
    return Tile::full(layout, type, 0);
  }
};

namespace detail {

/// Fences, issues and commits one product. `start_op(m, k)` gives each instruction its A.
inline void issue_wgmma(const ir::MmaAtom& atom, Accumulator& c, const SharedTensor& b,
                        std::span<const Var> a_registers, const Value& accumulate,
                        const std::function<ir::Op(std::int64_t, std::int64_t)>& start_op) {
  require_whole_warpgroups("warpgroup::mma");
  const std::span<const Var> sums = registers_of(c);
  const Shape shape = b.shape();
  require_sums(atom, c.dtype());
  if (!ir::has_wgmma_width(atom.operand, shape[0]))
    trace_error("past 32 columns, a product of integers has a multiple of 16, not ", shape[0]);
  const auto per_block = static_cast<std::size_t>(shape[0] / 2);
  const MatrixDescriptors b_pieces(b, atom);

  // Descriptors come first, so that nothing but products stands between the fence and the commit.
  std::vector<ir::Op> products;
  for (std::int64_t k = 0; k < shape[1]; k += atom.k) {
    const MatrixDescriptors::Words piece = b_pieces.piece(0, shape[0], k);
    for (std::size_t block = 0; block < sums.size() / per_block; ++block) {
      ir::Op op = start_op(warpgroup::mma_rows * static_cast<std::int64_t>(block), k);
      for (const ir::ValueId id : ids({piece.low, piece.high, accumulate | (k > 0)}))
        op.operands.push_back(id);
      append_ids(op.operands, sums.subspan(block * per_block, per_block));
      op.attributes.insert(op.attributes.begin(), {atom.operand, b.dtype(), b_pieces.transposed()});
      products.push_back(std::move(op));
    }
  }
  ir::Op fence{.opcode = Opcode::wgmma_fence};
  append_ids(fence.operands, sums);
  append_ids(fence.operands, a_registers);
  at().emit(std::move(fence));
  for (ir::Op& product : products) at().emit(std::move(product));
  emit(Opcode::wgmma_commit);
}

}  // namespace detail

namespace warpgroup {

struct MmaOptions {
  /// False overwrites the accumulator instead of adding to it.
  Operand accumulate = true;
};

/// Starts C [M,N] += A [M,K] times B [N,K] transposed. Of 16-bit operands either axis may be
/// contiguous; of others, K. FP8 sums keep only 14 bits; see `kit::promoting_loop`.
inline void mma(Accumulator& c, const SharedTensor& a, const SharedTensor& b,
                const MmaOptions& options = {}, CallSite site = {}) {
  const Value accumulate = options.accumulate.value(boolean);
  detail::at(site);
  const auto& atom = detail::require_product(detail::ir::TensorCores::wgmma, c.layout().shape(),
                                             a.shape(), b.shape(), a.dtype(), b.dtype());
  const detail::MatrixDescriptors a_pieces(a, atom);
  detail::issue_wgmma(atom, c, b, {}, accumulate, [&](std::int64_t m, std::int64_t k) {
    const detail::MatrixDescriptors::Words piece = a_pieces.piece(m, mma_rows, k);
    return detail::ir::Op{.opcode = detail::Opcode::wgmma_shared,
                          .operands = detail::ids({piece.low, piece.high}),
                          .attributes = {a_pieces.transposed()}};
  });
}

/// The same with A in registers, in `mma_a_layout`.
inline void mma(Accumulator& c, const Tile& a, const SharedTensor& b,
                const MmaOptions& options = {}, CallSite site = {}) {
  const Value accumulate = options.accumulate.value(boolean);
  detail::at(site);
  const auto& atom = detail::require_product(detail::ir::TensorCores::wgmma, c.layout().shape(),
                                             a.shape(), b.shape(), a.dtype(), b.dtype());
  detail::require_layout("mma's A", a.layout(), mma_a_layout(a.shape(), a.dtype()));
  const TileVar pinned(a);
  const std::span<const Var> words = registers_of(pinned);
  detail::issue_wgmma(atom, c, b, words, accumulate, [&](std::int64_t m, std::int64_t k) {
    detail::ir::Op op{.opcode = detail::Opcode::wgmma_registers};
    constexpr std::size_t registers_of_a = 4;
    const auto piece =
        static_cast<std::size_t>((m / warpgroup::mma_rows * a.shape()[1] + k) / atom.k);
    detail::append_ids(op.operands, words.subspan(piece * registers_of_a, registers_of_a));
    return op;
  });
}

}  // namespace warpgroup
}  // namespace lanewise::inline LANEWISE_ABI
