#pragma once

// Blackwell's asynchronous tensor-core product, which one thread issues. Its instruction
// descriptor:
//
//   bits  4-5   the accumulator's type   bits 15, 16  whether A, B are contiguous along their rows
//   bits  7-9   A's type                 bits 17-22   N / 8
//   bits 10-12  B's type                 bits 24-28   M / 16

#include <lanewise/dsl/mma.hpp>
#include <lanewise/dsl/sm100/tensor_memory.hpp>
#include <lanewise/dsl/sm90/matrix_descriptor.hpp>
#include <lanewise/dsl/sm90/mbarrier.hpp>

#include <cstdint>
#include <functional>
#include <vector>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {

constexpr std::uint32_t instruction_descriptor(const ir::MmaAtom& a, const ir::MmaAtom& b,
                                               std::int64_t m, std::int64_t n, bool a_transposed,
                                               bool b_transposed) {
  return static_cast<std::uint32_t>(a.accumulator_format << 4 | a.operand_format << 7 |
                                    b.operand_format << 10 | (a_transposed ? 1 << 15 : 0) |
                                    (b_transposed ? 1 << 16 : 0) | n / 8 << 17 | m / 16 << 24);
}

/// Returns how many blocks take part.
inline int checked_tcgen05_product(const TmemTensor& c, const Shape& a, DType a_type,
                                   const SharedTensor& b) {
  const int blocks = tensor_memory_blocks("tcgen05::mma");
  Shape whole_b = b.shape();
  whole_b[0] *= blocks;
  if (blocks == 2 && whole_b[0] != c.shape()[1]) {
    trace_error("in a pair each block has half of B's rows, so for ", c.shape()[1],
                " columns of sums it cannot have ", b.shape()[0]);
  }
  const ir::MmaAtom& atom =
      require_product(ir::TensorCores::tcgen05, c.shape(), a, whole_b, a_type, b.dtype());
  require_sums(atom, c.dtype());
  if (c.shape()[0] != tmem_rows || c.shape()[1] > 256 || b.shape()[0] % 16 != 0) {
    trace_error("tcgen05::mma takes sums of 128 rows and up to 256 columns, a multiple of ",
                16 * blocks, "; not ", shape_text(c.shape()));
  }
  return blocks;
}

inline const ir::MmaAtom& tcgen05_atom(const SharedTensor& b) {
  return ir::mma_atom(ir::TensorCores::tcgen05, b.dtype());
}

/// `a_operands(k)` gives each instruction its A.
inline void issue_tcgen05(Opcode opcode, int blocks, const TmemTensor& c, const SharedTensor& b,
                          DType a_type, bool a_transposed, const Value& accumulate,
                          const std::function<std::vector<Value>(std::int64_t)>& a_operands) {
  const ir::MmaAtom& atom = tcgen05_atom(b);
  const MatrixDescriptors b_pieces(b, atom);
  const Value instruction =
      constant(u32, instruction_descriptor(ir::mma_atom(ir::TensorCores::tcgen05, a_type), atom,
                                           std::int64_t{tmem_rows} * blocks, c.shape()[1],
                                           a_transposed, b_pieces.transposed()));
  for (std::int64_t k = 0; k < b.shape()[1]; k += atom.k) {
    const MatrixDescriptors::Words piece = b_pieces.piece(0, b.shape()[0], k);
    std::vector<Value> operands{c.address(), piece.low, piece.high, instruction,
                                accumulate | (k > 0)};
    for (const Value& word : a_operands(k)) operands.push_back(word);
    emit(opcode, operands, {blocks, atom.operand});
  }
}

}  // namespace detail

namespace tcgen05 {

struct MmaOptions {
  /// False overwrites the sums instead of adding to them.
  Operand accumulate = true;
};

/// In one thread: starts C [128,N] += A [128,K] times B [N,K] transposed. Of 16-bit operands either
/// axis may be contiguous; of others, K. For integers C is `.as(i32)`.
///
/// In a pair, a thread of block 0 starts it for both. Each block has its own C and A, and half of
/// B: block 0 the first N / 2 rows.
inline void mma(const TmemTensor& c, const SharedTensor& a, const SharedTensor& b,
                const MmaOptions& options = {}, CallSite site = {}) {
  const Value accumulate = options.accumulate.value(boolean);
  detail::at(site);
  const int blocks = detail::checked_tcgen05_product(c, a.shape(), a.dtype(), b);
  const detail::MatrixDescriptors a_pieces(a, detail::tcgen05_atom(b));
  detail::issue_tcgen05(detail::Opcode::tcgen05_shared, blocks, c, b, a.dtype(),
                        a_pieces.transposed(), accumulate, [&](std::int64_t k) {
                          const auto piece = a_pieces.piece(0, tmem_rows, k);
                          return std::vector{piece.low, piece.high};
                        });
}

/// The same with A in tensor memory.
inline void mma(const TmemTensor& c, const TmemTensor& a, const SharedTensor& b,
                const MmaOptions& options = {}, CallSite site = {}) {
  const Value accumulate = options.accumulate.value(boolean);
  detail::at(site);
  const int blocks = detail::checked_tcgen05_product(c, a.shape(), a.dtype(), b);
  detail::issue_tcgen05(detail::Opcode::tcgen05_tmem, blocks, c, b, a.dtype(), false, accumulate,
                        [&](std::int64_t k) {
                          return std::vector{a.columns(k, detail::tcgen05_atom(b).k).address()};
                        });
}

/// Arrives on the barrier once this thread's products so far are done; in a pair, in both blocks.
/// Something must wait for that before the block exits.
inline void commit(const MBarrier& barrier, CallSite site = {}) {
  detail::at(site);
  detail::emit(detail::Opcode::tcgen05_commit, {local_address_of(barrier, "tcgen05::commit")},
               {detail::tensor_memory_blocks("tcgen05::commit")});
}

}  // namespace tcgen05
}  // namespace lanewise::inline LANEWISE_ABI
