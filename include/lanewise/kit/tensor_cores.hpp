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

/// The elements along K that one of their instructions takes.
inline std::int64_t mma_k(TensorCores cores, DType operands) {
  const detail::ir::MmaAtom* atom = detail::ir::find_mma(cores, operands);
  if (atom == nullptr) {
    detail::fail(ErrorKind::argument, "the tensor cores take A and B ",
                 detail::ir::mma_operand_types(cores), ", not ", operands);
  }
  return atom->k;
}

/// The shared memory that a kernel's tiles can fill. The rest is for barriers and alignment.
constexpr std::int64_t shared_bytes_for_tiles(Target target) {
  // Code for sm_80 also runs on GPUs that have only as much as sm_120.
  return max_shared_bytes(target == Target::sm_80 ? Target::sm_120 : target) - 1024;
}

}  // namespace lanewise::inline LANEWISE_ABI::kit
