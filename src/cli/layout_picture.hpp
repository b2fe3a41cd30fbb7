#pragma once

// What each picture of a layout shows. All throw Error for one too large to draw.

#include "layout_expression.hpp"
#include "svg_grid.hpp"

#include <string_view>

namespace lanewise::cli {

/// Mode 0 runs down and the other modes across; a single mode runs across.
Grid offset_picture(const LayoutResult& result);

/// The same cells with their shared-memory banks. Offsets count elements of 1, 2, 4, 8 or 16 bytes.
Grid bank_picture(const LayoutResult& result, int element_bytes);

/// Who holds each element of a tile such as "16x8", given (thread,value) to column-major index.
Grid thread_picture(const LayoutResult& result, std::string_view tile);

}  // namespace lanewise::cli
