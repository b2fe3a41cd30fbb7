#pragma once

// Every tensor-core instruction is declared here, once. The language and the PTX spellings read
// this table. The simulator does not, so that it stays a second opinion.

#include <lanewise/dtype.hpp>
#include <lanewise/target.hpp>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace lanewise::inline LANEWISE_ABI::detail::ir {

enum class TensorCores : std::uint8_t { mma_sync, wgmma, tcgen05 };

struct MmaAtom {
  TensorCores cores;
  /// Of A. B's is the same, or one that it mixes with.
  DType operand;
  DType accumulator;
  /// The elements along K that one instruction takes.
  int k;
  /// Whether an operand in shared memory may be contiguous along M or N.
  bool transposes;
  /// For tcgen05: its kind, and the types' codes in the instruction descriptor.
  std::string_view kind{};
  int operand_format = 0;
  int accumulator_format = 0;
};

// clang-format off
inline constexpr auto mma_table = std::to_array<MmaAtom>({
  {TensorCores::mma_sync, f16,  f32, 16, false},
  {TensorCores::mma_sync, bf16, f32, 16, false},
  {TensorCores::mma_sync, tf32, f32,  8, false},
  {TensorCores::mma_sync, e4m3, f32, 32, false},
  {TensorCores::mma_sync, e5m2, f32, 32, false},
  {TensorCores::mma_sync, i8,   i32, 32, false},
  {TensorCores::mma_sync, u8,   i32, 32, false},
  {TensorCores::wgmma,    f16,  f32, 16, true},
  {TensorCores::wgmma,    bf16, f32, 16, true},
  {TensorCores::wgmma,    tf32, f32,  8, false},
  {TensorCores::wgmma,    e4m3, f32, 32, false},
  {TensorCores::wgmma,    e5m2, f32, 32, false},
  {TensorCores::wgmma,    i8,   i32, 32, false},
  {TensorCores::wgmma,    u8,   i32, 32, false},
  {TensorCores::tcgen05,  f16,  f32, 16, true,  "f16",    0, 1},
  {TensorCores::tcgen05,  bf16, f32, 16, true,  "f16",    1, 1},
  {TensorCores::tcgen05,  tf32, f32,  8, false, "tf32",   2, 1},
  {TensorCores::tcgen05,  e4m3, f32, 32, false, "f8f6f4", 0, 1},
  {TensorCores::tcgen05,  e5m2, f32, 32, false, "f8f6f4", 1, 1},
  {TensorCores::tcgen05,  i8,   i32, 32, false, "i8",     1, 2},
  {TensorCores::tcgen05,  u8,   i32, 32, false, "i8",     0, 2},
});

/// A tcgen05 product that multiplies each `block` elements along K by a scale of their own.
struct ScaledAtom {
  MmaAtom atom;
  DType scale;
  int block;
};

inline constexpr auto scaled_mma_table = std::to_array<ScaledAtom>({
  {{TensorCores::tcgen05, e4m3, f32, 32, false, "mxf8f6f4.block_scale",         0}, e8m0, 32},
  {{TensorCores::tcgen05, e5m2, f32, 32, false, "mxf8f6f4.block_scale",         1}, e8m0, 32},
  {{TensorCores::tcgen05, e2m1, f32, 64, false, "mxf4.block_scale.block32",     1}, e8m0, 32},
  {{TensorCores::tcgen05, e2m1, f32, 64, false, "mxf4nvf4.block_scale.block16", 1}, e4m3, 16},
});
// clang-format on

/// What each row of A and B gives one instruction. Fragments and descriptors are laid out by this.
inline constexpr int mma_k_bytes = 32;

static_assert(
    [] {
      for (const MmaAtom& atom : mma_table) {
        if (bytes_of(atom.operand, atom.k) != mma_k_bytes || bit_width(atom.accumulator) != 32)
          return false;
      }
      return true;
    }(),
    "the ops' type rules hold 32-bit accumulators, and operands of 32 bytes along K");

/// Null if these tensor cores do not take the type.
constexpr const MmaAtom* find_mma(TensorCores cores, DType operand) {
  for (const MmaAtom& atom : mma_table) {
    if (atom.cores == cores && atom.operand == operand) return &atom;
  }
  return nullptr;
}

constexpr const ScaledAtom* find_scaled_mma(DType operand, DType scale) {
  for (const ScaledAtom& scaled : scaled_mma_table) {
    if (scaled.atom.operand == operand && scaled.scale == scale) return &scaled;
  }
  return nullptr;
}

/// Whether one product can have an A and a B of these types.
constexpr bool can_mix(DType a, DType b) {
  return a == b || (is_fp8(a) && is_fp8(b)) ||
         (is_integer(a) && is_integer(b) && bit_width(a) == bit_width(b));
}

/// Blackwell Ultra's tcgen05 has no integers.
constexpr bool lacks_mma(Target target, TensorCores cores, DType operand) {
  return target == Target::sm_103a && cores == TensorCores::tcgen05 && is_integer(operand);
}

/// Hopper adds FP8 products in 14 bits, and truncates.
constexpr bool has_short_accumulator(TensorCores cores, DType operand) {
  return cores == TensorCores::wgmma && is_fp8(operand);
}

/// Of wgmma's N.
constexpr bool has_wgmma_width(DType operand, std::int64_t columns) {
  return columns <= 256 && columns % (is_integer(operand) && columns > 32 ? 16 : 8) == 0;
}

/// For a message.
inline constexpr const char* mma_operand_types =
    "both f16, both bf16, both tf32, each e4m3 or e5m2, or each i8 or u8";

/// For a type that has been checked.
constexpr const MmaAtom& mma_atom(TensorCores cores, DType operand) {
  const MmaAtom* atom = find_mma(cores, operand);
  if (atom == nullptr) fail(ErrorKind::internal, "no tensor-core instruction takes ", operand);
  return *atom;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::ir
