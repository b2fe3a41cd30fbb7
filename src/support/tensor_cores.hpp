#pragma once

// Which family of kernels a call uses.

#include <lanewise/kit/tensor_cores.hpp>

namespace lanewise::inline LANEWISE_ABI::support {

using kit::best_tensor_cores;
using kit::TensorCores;

/// Whether the call's own option, or else LANEWISE_PORTABLE, asks for the portable kernels.
bool forces_portable(bool option);

inline TensorCores preferred_cores(Target target, bool portable_option) {
  return forces_portable(portable_option) ? TensorCores::mma_sync : best_tensor_cores(target);
}

}  // namespace lanewise::inline LANEWISE_ABI::support
