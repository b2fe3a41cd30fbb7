#pragma once

// Which family of kernels a call uses.

#include <lanewise/kit/tensor_cores.hpp>
#include <lanewise/runtime/device.hpp>

namespace lanewise::inline LANEWISE_ABI::support {

using kit::best_tensor_cores;
using kit::TensorCores;

/// Whether the call's own option, or else LANEWISE_PORTABLE, asks for the portable kernels.
bool forces_portable(bool option);

inline TensorCores preferred_cores(Target target, bool portable_option) {
  return forces_portable(portable_option) ? TensorCores::mma_sync : best_tensor_cores(target);
}

/// What a block can have on every GPU that runs code for this target.
constexpr int portable_shared_bytes(Target target) {
  return max_shared_bytes(target == Target::sm_80 ? Target::sm_120 : target);
}

/// The others fill their target's shared memory, so a device with less gets the portable kernels.
inline TensorCores preferred_cores(const Device& device, bool portable_option) {
  return preferred_cores(
      device.target(),
      portable_option || device.limits().shared_bytes < portable_shared_bytes(device.target()));
}

}  // namespace lanewise::inline LANEWISE_ABI::support
