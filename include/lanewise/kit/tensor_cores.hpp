#pragma once

// Which family of kernels a target runs.

#include <lanewise/ir/mma_table.hpp>
#include <lanewise/target.hpp>

#include <cstdint>

namespace lanewise::inline LANEWISE_ABI::kit {

/// `mma_sync`, `wgmma` or `tcgen05`.
using TensorCores = detail::ir::TensorCores;

constexpr TensorCores best_tensor_cores(Target target) {
  if (target == Target::sm_90a) return TensorCores::wgmma;
  return has_tensor_memory(target) ? TensorCores::tcgen05 : TensorCores::mma_sync;
}

/// Of those that take this type.
constexpr TensorCores best_tensor_cores(Target target, DType operands) {
  const TensorCores best = best_tensor_cores(target);
  return detail::ir::lacks_mma(target, best, operands) ? TensorCores::mma_sync : best;
}

/// What they add products of this type in.
constexpr DType accumulator_type(DType operands) { return is_integer(operands) ? i32 : f32; }

/// Whether one product can have an A and a B of these types, with no scales.
constexpr bool can_multiply(DType a, DType b) {
  return detail::ir::find_mma(TensorCores::mma_sync, a) != nullptr && detail::ir::can_mix(a, b);
}
/// The same for `tcgen05::scaled_mma`, with scales of this type.
constexpr bool can_multiply(DType a, DType b, DType scales) {
  return detail::ir::find_scaled_mma(a, scales) != nullptr && detail::ir::can_mix(a, b);
}
/// Whether wgmma has this N.
constexpr bool has_wgmma_width(DType operands, std::int64_t columns) {
  return detail::ir::has_wgmma_width(operands, columns);
}

/// The elements along K that one of their instructions takes.
inline std::int64_t mma_k(TensorCores cores, DType operands) {
  const detail::ir::MmaAtom* atom = detail::ir::find_mma(cores, operands);
  if (atom == nullptr) {
    detail::fail(ErrorKind::argument, "the tensor cores take A and B ",
                 detail::ir::mma_operand_types, ", not ", operands);
  }
  return atom->k;
}

/// The shared memory that a kernel's tiles can fill. The rest is for barriers and alignment.
constexpr std::int64_t shared_bytes_for_tiles(Target target) {
  // Code for sm_80 also runs on GPUs that have only as much as sm_120.
  return max_shared_bytes(target == Target::sm_80 ? Target::sm_120 : target) - 1024;
}

}  // namespace lanewise::inline LANEWISE_ABI::kit
