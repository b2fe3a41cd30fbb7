// Adds the sums of K's splits in order, and applies the epilogue.

#include "gemm/arguments.hpp"
#include "gemm/epilogue.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

Kernel combine_kernel(const GemmConfig& config) {
  constexpr int threads = 128;
  // Loads in flight for each thread. Those past the last split give zeros.
  constexpr int splits_at_once = 8;
  const KernelOptions options{.target = config.target, .threads = threads};
  return trace(kernel_name(config) + "_combine", options, [&](Arguments& args) {
    const GlobalTensor sums = args.tensor("sums", f32, 4, {.vector = 4});
    const GlobalTensor out = declare_direct_output(config, args);
    const Epilogue epilogue(config, out, args);
    const Shape shape{combined_rows, combined_columns};
    const TileLayout layout = TileLayout::coalesced(shape, threads, 4);
    const Value down = ceil_div(out.extent(1), shape[0]);
    const Value across = ceil_div(out.extent(2), shape[1]);
    const Value order = block::index();
    const Place place{order / across / down, order / across % down * shape[0],
                      order % across * shape[1]};
    grid::allow_next();
    grid::wait_for_previous();
    TileVar total(Tile::full(layout, f32, 0));
    for (const Value first : range(0, sums.extent(1), splits_at_once)) {
      Tile sum = total.get();
      for (int i = 0; i < splits_at_once; ++i)
        sum += load(sums[place.batch][first + i].window(shape, {place.row, place.column}), layout);
      total = sum;
    }
    store(place.in(out, shape), epilogue.apply({total.get()}, place));
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
