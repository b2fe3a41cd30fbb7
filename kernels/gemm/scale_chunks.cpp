// Puts an operand's scales in the chunks that Blackwell's tensor cores take. Two Bs each fill half
// of a tile's rows.

#include "gemm/config.hpp"

#include <lanewise/dsl.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

Kernel scale_chunks_kernel(const ScaleChunksConfig& config) {
  const KernelOptions options{.target = config.target, .threads = scale_chunk_threads};
  return trace("gemm_scale_chunks", options, [&](Arguments& args) {
    std::vector<GlobalTensor> sources;
    sources.reserve(2);
    for (int i = 0; i < config.sources; ++i)
      sources.push_back(args.tensor(i == 0 ? "scales" : "second_scales", u8, 3,
                                    {.contiguous_axis = std::nullopt}));
    const GlobalTensor chunks = args.tensor("chunks", u32, 3);
    constexpr int per_word = 4;
    const Value across = chunks.extent(2) / scale_chunk_threads;
    const Value chunk = block::index() % across;
    const Value tile = block::index() / across % chunks.extent(1);
    const Value batch = block::index() / across / chunks.extent(1);
    const Value row = thread::index();
    const int own_rows = tmem_rows / config.sources;
    grid::wait_for_previous();
    grid::allow_next();
    Value word = constant(u32, 0);
    for (int i = 0; i < config.sources; ++i) {
      const Value own = where(row / own_rows == i, tile * own_rows + row % own_rows, -1);
      const Tile four = load(
          sources[static_cast<std::size_t>(i)][batch][own].window({per_word}, {chunk * per_word}),
          TileLayout::coalesced({per_word}, 1));
      for (std::size_t byte = 0; byte < per_word; ++byte)
        word |= four.values()[byte].to(u32) << 8 * byte;
    }
    const Value place =
        evaluate(tcgen05::scale_layout(u8, {tmem_rows, per_word}).layout.mode(0), row);
    store(chunks(batch, tile, chunk * scale_chunk_threads + place / per_word), word);
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
