#pragma once

// Which family of kernels a call uses.

#include <lanewise/target.hpp>

#include <cstdint>

namespace lanewise::kernels {

enum class TensorCores : std::uint8_t { mma_sync, wgmma, tcgen05 };

constexpr TensorCores best_of(Target target) {
  if (target == Target::sm_90a) return TensorCores::wgmma;
  return has_tensor_memory(target) ? TensorCores::tcgen05 : TensorCores::mma_sync;
}

/// Whether the call's own option, or else LANEWISE_PORTABLE, asks for the portable kernels.
bool forces_portable(bool option);

inline TensorCores preferred_cores(Target target, bool portable_option) {
  return forces_portable(portable_option) ? TensorCores::mma_sync : best_of(target);
}

/// Code for sm_80 also runs on GPUs that have only as much shared memory as sm_120.
inline constexpr std::int64_t portable_shared_bytes = max_shared_bytes(Target::sm_120) - 1024;

}  // namespace lanewise::kernels
