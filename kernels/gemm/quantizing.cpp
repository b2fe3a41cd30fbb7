// Quantises a product that was stored in f32, because its kernel's pieces were too narrow.

#include "gemm/epilogue.hpp"
#include "gemm/groups.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

Kernel quantizing_kernel(const GemmConfig& config) {
  constexpr int threads = 128;
  constexpr int vector = 8;
  return trace(
      "gemm_quantize", {.target = config.target, .threads = threads}, [&](Arguments& args) {
        const GlobalTensor product = args.tensor("product", f32, 3, {.vector = 4, .ragged = true});
        const GlobalTensor out =
            args.tensor("out", config.out_dtype, 3,
                        config.stores_by_tma ? TensorOptions{.vector = vector}
                                             : TensorOptions{.contiguous_axis = std::nullopt});
        const Epilogue epilogue(config, out, args);
        const Groups groups(config, out, args);
        if (!config.method.groups_rows()) grid::wait_for_previous();
        grid::allow_next();
        const Place first = groups.work_of(groups.schedule()[block::index()]).place;
        const Shape piece{threads * vector / scale_block, scale_block};
        const TileLayout layout = TileLayout::coalesced(piece, threads, vector);
        for (const Value row : range(0, constant(i32, config.tuning.tile_m), piece[0])) {
          const Place place = first.moved(row, 0);
          store(place.in(out, piece),
                epilogue.apply({load(place.in(product, piece), layout)}, place));
        }
      });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
