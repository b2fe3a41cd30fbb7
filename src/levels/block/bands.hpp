#pragma once

// A product's own layout would move a few bytes of each of many rows. So each warp passes its
// bands through a buffer of its own.

#include <lanewise/dsl.hpp>

namespace lanewise::inline LANEWISE_ABI::levels {

// In whole vectors.
Tile load_bands(const GlobalTensor& from, const Value& fill, int step);
void store_bands(const GlobalTensor& to, const Tile& tile, int step);
/// By TMA, while the warp goes on.
void add_bands(const GlobalTensor& to, const Tile& tile, int step);
/// After the last of those. The buffers must outlive their copies.
void finish_adding_bands();

}  // namespace lanewise::inline LANEWISE_ABI::levels
