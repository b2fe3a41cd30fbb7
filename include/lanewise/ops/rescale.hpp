#pragma once

#include <lanewise/runtime/device.hpp>
#include <lanewise/runtime/tensor_view.hpp>

namespace lanewise::inline LANEWISE_ABI {

struct RescaleOptions {};

/// out = x times `factor`, which is one number in device memory, with no axes. All are f32, f16 or
/// bf16. `out` may be `x`; if that is row-major and the factor turns out to be 1, no element is
/// touched. So gradients that were found for a loss's gradient of 1 cost nothing to correct.
LANEWISE_API void rescale(const TensorView& x, const TensorView& factor, const TensorView& out,
                          const Stream& stream, const RescaleOptions& options = {});

}  // namespace lanewise::inline LANEWISE_ABI
