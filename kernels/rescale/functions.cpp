#include "rescale/functions.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::rescale {

const BlockKernel& in_place() {
  static const BlockKernel kernel("rescale", [](const GlobalTensor& x, const GlobalTensor& by) {
    const Value factor = load(by(0)).to(f32);
    const Value tiles = where(factor == 1, 0, ceil_div(x.extent(0), tile_elements).to(i32));
    for (const Value i : range(block::index(), tiles, grid::blocks())) {
      const GlobalTensor tile = x.tile({tile_elements}, {i});
      store(tile, load(tile).to(f32) * factor);
    }
  });
  return kernel;
}

const Fused& product() {
  static const Fused fused("rescale", [](const Tensor& x, const Tensor& by) { return x * by; });
  return fused;
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::rescale
