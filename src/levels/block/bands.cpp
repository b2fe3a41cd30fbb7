#include "levels/block/bands.hpp"

#include "levels/block/pass.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {
namespace {

using PieceWrite =
    std::function<void(const GlobalTensor& window, const SharedTensor& buffer, const Tile& piece)>;

/// Of a buffer's shape, in the order of a tile's values.
std::vector<GlobalTensor> windows_of(const GlobalTensor& view, const Product& product,
                                     const Shape& piece) {
  std::vector<GlobalTensor> windows;
  for (int i = 0; i < product.bands(); ++i) {
    for (std::int64_t column = 0; column < product.band_shape()[1]; column += piece[1])
      windows.push_back(
          view.window(piece, {product.first_row(i), product.first_column() + column}));
  }
  return windows;
}

void for_each_piece(const GlobalTensor& to, const Tile& tile, int step, const PieceWrite& write) {
  const Pass& pass = Pass::current();
  const Product& product = *pass.plan().of[step].product;
  const SharedTensor buffer = pass.storage().band_buffer(step);
  const std::int64_t width = buffer.shape()[1];
  const std::int64_t across = product.band_shape()[1] / width;
  for (int i = 0; const GlobalTensor& window : windows_of(to, product, buffer.shape())) {
    write(window, buffer,
          product.band(tile, static_cast<int>(i / across)).slice(1, i % across * width, width));
    ++i;
  }
}

TileLayout in_whole_vectors(const SharedTensor& buffer) {
  return TileLayout::coalesced(buffer.shape(), warp_threads, elements_in(buffer.dtype(), 16));
}

Tile passed_through(const SharedTensor& buffer, const Tile& piece, const TileLayout& layout) {
  warp::sync();
  store(buffer, piece);
  warp::sync();
  return load(buffer, layout);
}

void store_piece(const GlobalTensor& window, const SharedTensor& buffer, const Tile& piece) {
  store(window, passed_through(buffer, piece, in_whole_vectors(buffer)));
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

Tile load_bands(const GlobalTensor& from, const Value& fill, int step) {
  const Pass& pass = Pass::current();
  const Product& product = *pass.plan().of[step].product;
  const SharedTensor buffer = pass.storage().band_buffer(step);
  // All the loads start before any is waited for.
  std::vector<Tile> pieces;
  for (const GlobalTensor& window : windows_of(from, product, buffer.shape()))
    pieces.push_back(load(window, in_whole_vectors(buffer), fill));
  const TileLayout layout = product.band_layout().sliced(1, 0, buffer.shape()[1]);
  const std::ptrdiff_t across = std::ssize(pieces) / product.bands();
  for (Tile& piece : pieces) piece = passed_through(buffer, piece, layout);
  std::vector<Value> values;
  for (auto first = pieces.begin(); first != pieces.end(); first += across) {
    const Tile band =
        concatenate(std::vector(first, first + across), 1).broadcast(product.band_layout());
    values.insert(values.end(), band.values().begin(), band.values().end());
  }
  return {product.layout(), values};
}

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
