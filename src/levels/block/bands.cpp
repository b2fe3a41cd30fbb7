#include "levels/block/bands.hpp"

#include "levels/block/pass.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

using PieceWrite =
    std::function<void(const GlobalTensor& window, const SharedTensor& buffer, const Tile& piece)>;

void for_each_piece(const GlobalTensor& to, const Tile& tile, int step, const PieceWrite& write) {
  const Pass& pass = Pass::current();
  const Product& product = *pass.plan().of[step].product;
  const SharedTensor buffer = pass.storage().band_buffer(step);
  const Shape piece = buffer.shape();
  for (int i = 0; i < product.bands(); ++i) {
    const Tile band = product.band(tile, i);
    for (std::int64_t column = 0; column < band.shape()[1]; column += piece[1]) {
      write(to.window(piece, {product.first_row(i), product.first_column() + column}), buffer,
            band.slice(1, column, piece[1]));
    }
  }
}

void store_piece(const GlobalTensor& window, const SharedTensor& buffer, const Tile& piece) {
  warp::sync();
  store(buffer, piece);
  warp::sync();
  store(window, load(buffer, TileLayout::coalesced(buffer.shape(), warp_threads,
                                                   16 / byte_width(buffer.dtype()))));
}

void add_piece(const GlobalTensor& window, const SharedTensor& buffer, const Tile& piece) {
  finish_adding_bands();
  warp::sync();
  store(buffer, piece);
  fence_async_shared();
  warp::sync();
  // TMA cannot start before the tensor does. A whole tile that starts there ends there too.
  Value starts_inside = constant(boolean, true);
  for (const detail::GlobalAxis& axis : view_of(window).axes) starts_inside &= axis.origin >= 0;
  when(starts_inside & warp::elect(), [&] {
    tma::add(window, buffer);
    tma::commit();
  });
}

}  // namespace

void store_bands(const GlobalTensor& to, const Tile& tile, int step) {
  for_each_piece(to, tile, step, store_piece);
}

void add_bands(const GlobalTensor& to, const Tile& tile, int step) {
  when(detail::holds_original(tile.layout()), [&] { for_each_piece(to, tile, step, add_piece); });
}

void finish_adding_bands() {
  when(warp::elect(), [] { tma::wait_read(); });
}

}  // namespace lanewise::inline LANEWISE_ABI::levels
