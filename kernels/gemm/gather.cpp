#include "gemm/gather.hpp"

#include <lanewise/levels.hpp>

#include <bit>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

/// Of 2048 elements, and no wider than it need be.
Shape row_tile(const TensorView& matrix) {
  const auto columns = static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::min<std::int64_t>(matrix.extent(1), 256))));
  return {std::min<std::int64_t>(2048 / columns, 256), columns};
}

void launch_on_rows(const BlockKernel& kernel, const TensorView& tiled, const TensorView& rows,
                    const TensorView& other, const Stream& stream) {
  if (tiled.size() == 0) return;
  const Shape tile = row_tile(tiled);
  kernel.launch(stream, ceil_div(tiled.extent(0), tile[0]) * ceil_div(tiled.extent(1), tile[1]),
                {tiled, rows, other, tile[0], tile[1]});
}

/// This block's tile of a matrix, and where its elements lie in the other.
struct MovedRows {
  MovedRows(const GlobalTensor& tiled, const GlobalTensor& rows, int height, int width)
      : down(block::index() / ceil_div(tiled.extent(1), width)),
        across(block::index() % ceil_div(tiled.extent(1), width)),
        tile(tiled.tile({height, width}, {down, across})),
        places{load(rows.tile({height}, {down}), -1).unsqueeze(1),
               (arange(width) + across * width).unsqueeze(0)} {}

  Value down;
  Value across;
  GlobalTensor tile;
  std::vector<BlockOperand> places;
};

}  // namespace

void gather_rows(const TensorView& from, const TensorView& rows, const TensorView& to,
                 const Stream& stream) {
  static const BlockKernel kernel("gather_rows",
                                  [](const GlobalTensor& out, const GlobalTensor& which,
                                     const GlobalTensor& matrix, int height, int width) {
                                    const MovedRows own(out, which, height, width);
                                    store(own.tile, gather(matrix, own.places));
                                  });
  launch_on_rows(kernel, to, rows, from, stream);
}

void add_to_rows(const TensorView& from, const TensorView& rows, const TensorView& to,
                 const Stream& stream) {
  static const BlockKernel kernel("add_to_rows",
                                  [](const GlobalTensor& terms, const GlobalTensor& which,
                                     const GlobalTensor& sums, int height, int width) {
                                    const MovedRows own(terms, which, height, width);
                                    atomic::add(sums, own.places, load(own.tile).to(sums.dtype()));
                                  });
  launch_on_rows(kernel, from, rows, to, stream);
}

void clear_spare_rows(const TensorView& matrix, const TensorView& offsets, const Stream& stream) {
  static constexpr int height = 64;
  static const BlockKernel kernel(
      "clear_spare_rows", [](const GlobalTensor& out, const GlobalTensor& table) {
        constexpr int width = 128;
        Var end(0);
        for (const Value i : range(ceil_div(table.extent(0), width)))
          end = max(end, load(table.tile({width}, {i})).max(0).item());
        const Value first = load(table.tile({1}, {0})).item();
        const Value top = block::index() * height;
        const Block row = (arange(height) + top).unsqueeze(1);
        const Value is_used = (top >= first) & (top + height <= end);
        for (const Value i : range(where(is_used, 0, ceil_div(out.extent(1), width))))
          store(out.tile({height, width}, {block::index(), i}), zeros({height, width}),
                (row < first) | (row >= end.get()));
      });
  if (matrix.size() > 0)
    kernel.launch(stream, ceil_div(matrix.extent(0), height), {matrix, offsets});
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
