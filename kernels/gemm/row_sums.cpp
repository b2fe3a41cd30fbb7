// Adds up, in order, the sums that an epilogue's pieces leave for each row.

#include "gemm/config.hpp"

#include <lanewise/dsl.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

std::int64_t summed_columns(const GemmConfig& config) {
  const GemmTuning& tuning = config.tuning;
  if (tuning.splits > 1) return combined_columns;
  if (tuning.swapped) return swapped_summed_columns;
  return kernel_of(tuning.schedule).piece_columns(config);
}

Kernel row_sums_kernel(const RowSumsConfig& config) {
  // Loads in flight for each thread.
  constexpr int pieces_at_once = 16;
  return trace("gemm_row_sums", {.target = config.target, .threads = row_sums_threads},
               [&](Arguments& args) {
                 const GlobalTensor pieces =
                     args.tensor("pieces", f32, 3, {.contiguous_axis = std::nullopt});
                 const GlobalTensor out =
                     args.tensor("out", config.dtype, 3, {.contiguous_axis = std::nullopt});
                 const Value batch = grid::thread_index() / out.extent(1).to(i64);
                 const Value row = grid::thread_index() % out.extent(1).to(i64);
                 const TileLayout own = TileLayout::coalesced({pieces_at_once}, 1);
                 grid::allow_next();
                 grid::wait_for_previous();
                 TileVar sums(Tile::full(own, f32, 0));
                 for (const Value first : range(0, pieces.extent(2), pieces_at_once))
                   sums += load(pieces[batch][row].window(own.shape(), {first}), own);
                 store(out[batch][row].window({1}, {0}),
                       reduce(sums, 0, combine::sum).to(config.dtype));
               });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
