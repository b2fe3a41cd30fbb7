#pragma once

// Every tensor-core instruction is declared here, once. The language and the PTX spellings read
// this table. The simulator does not, so that it stays a second opinion.

#include <lanewise/dtype.hpp>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace lanewise::inline LANEWISE_ABI::detail::ir {

enum class TensorCores : std::uint8_t { mma_sync, wgmma, tcgen05 };

struct MmaAtom {
  TensorCores cores;
  /// Of both A and B.
  DType operand;
  DType accumulator;
  /// The elements along K that one instruction takes.
  int k;
  /// Whether an operand in shared memory may be contiguous along M or N.
  bool transposes;
  /// The end of the instruction's name, from K on; for tcgen05, its kind.
  std::string_view ptx;
  /// For tcgen05: the types' codes in the instruction descriptor.
  int operand_format = 0;
  int accumulator_format = 0;
};

// clang-format off
inline constexpr auto mma_table = std::to_array<MmaAtom>({
  {TensorCores::mma_sync, f16,  f32, 16, false, "k16.row.col.f32.f16.f16.f32"},
  {TensorCores::mma_sync, bf16, f32, 16, false, "k16.row.col.f32.bf16.bf16.f32"},
  {TensorCores::wgmma,    f16,  f32, 16, true,  "k16.f32.f16.f16"},
  {TensorCores::wgmma,    bf16, f32, 16, true,  "k16.f32.bf16.bf16"},
  {TensorCores::tcgen05,  f16,  f32, 16, true,  "kind::f16", 0, 1},
  {TensorCores::tcgen05,  bf16, f32, 16, true,  "kind::f16", 1, 1},
});
// clang-format on

/// What each row of A and B gives one instruction. Fragments and descriptors are laid out by this.
inline constexpr int mma_k_bytes = 32;

static_assert(
    [] {
      for (const MmaAtom& atom : mma_table) {
        if (bytes_of(atom.operand, atom.k) != mma_k_bytes || atom.accumulator != f32) return false;
      }
      return true;
    }(),
    "the ops' type rules hold f32 accumulators, and operands of 32 bytes along K");

/// Null if these tensor cores do not take the type.
constexpr const MmaAtom* find_mma(TensorCores cores, DType operand) {
  for (const MmaAtom& atom : mma_table) {
    if (atom.cores == cores && atom.operand == operand) return &atom;
  }
  return nullptr;
}

/// Such as "both f16 or both bf16", for a message.
inline std::string mma_operand_types(TensorCores cores) {
  std::string types;
  for (const MmaAtom& atom : mma_table) {
    if (atom.cores == cores) types += text(types.empty() ? "both " : " or both ", atom.operand);
  }
  return types;
}

/// For a type that has been checked.
constexpr const MmaAtom& mma_atom(TensorCores cores, DType operand) {
  const MmaAtom* atom = find_mma(cores, operand);
  if (atom == nullptr) fail(ErrorKind::internal, "no tensor-core instruction takes ", operand);
  return *atom;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::ir
