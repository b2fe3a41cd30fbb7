#pragma once

// Scales and 4-bit weights.

#include "reference/reference.hpp"

#include <array>

namespace lanewise::inline LANEWISE_ABI::reference {

/// Rows and columns.
using Extents = std::array<std::int64_t, 2>;

/// For any number of matrices, each with scales of its own for blocks of this size, where 0 is all.
Numbers reference_dequantize(const Numbers& x, const Numbers& scales, Extents matrix,
                             Extents block);
/// The largest magnitude in each row.
Numbers reference_peaks(const Numbers& x, std::int64_t columns);
/// The i32s of version 1 of the layout, for weights from 0 to 15 in groups of 128, with zeros of 8.
Numbers reference_packing(const Numbers& weights, const Numbers& scales, std::int64_t columns);

}  // namespace lanewise::inline LANEWISE_ABI::reference
