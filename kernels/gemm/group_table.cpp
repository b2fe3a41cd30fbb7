// Cuts each group's rows into tiles, so that a GEMM finds a tile's rows with one load. It also puts
// the offsets in order and in range, which nothing after it need check.

#include "gemm/config.hpp"

#include <lanewise/dsl.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

Kernel group_table_kernel(const GroupTableConfig& config) {
  constexpr int threads = 256;
  return trace("gemm_groups", {.target = config.target, .threads = threads}, [&](Arguments& args) {
    const GlobalTensor offsets = args.tensor("offsets", i32, 1, {.contiguous_axis = std::nullopt});
    const Value rows = args.scalar("rows", i32);
    const Value tile_rows = args.scalar("tile_rows", i32);
    const GlobalTensor table = args.tensor("table", i32, 2, {.vector = group_table_columns});
    const TileLayout each = TileLayout::coalesced({threads}, threads);
    const auto running = [&](const Value& own, const Combine& combine) {
      return scan(Tile(each, {own}), 0, combine).values()[0];
    };
    const auto write = [&](const Value& entry, const std::vector<Value>& numbers) {
      const Shape shape{group_table_columns};
      store(table[entry].window(shape, {0}),
            Tile(TileLayout::coalesced(shape, 1, group_table_columns), numbers));
    };
    const Value groups = offsets.extent(0) - 1;
    const Value zero = constant(i32, 0);
    grid::allow_next();
    grid::wait_for_previous();

    Var reached(0);
    Var used(0);
    for (const Value base : range(0, groups, threads)) {
      const Value group = base + thread::index();
      const auto offset = [&](const Value& i) {
        return min(load(offsets(i), group < groups), rows);
      };
      const Value first = max(running(offset(group), combine::max), reached);
      const Value end = max(first, offset(group + 1));
      const Value tiles =
          config.cuts_tiles ? ceil_div(end - first, tile_rows) : (group < groups).to(i32);
      const Value past = used + running(tiles, combine::sum);
      for (const Value i : range(tiles))
        write(past - tiles + i, {group, first + i * tile_rows, end, zero});
      reached = block::reduce(end, combine::max);
      used = block::reduce(past, combine::max);
    }
    for (const Value entry : range(used + thread::index(), table.extent(0), threads))
      write(entry, {zero, zero, zero, zero});
    block::sync();
    store(table(0, 3), used, thread::index() == 0);
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
