#pragma once

#include <lanewise/layout.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace lanewise::cli {

/// The function i -> swizzle(offset + layout(i)).
struct LayoutResult {
  Layout layout;
  std::int64_t offset = 0;
  std::optional<Swizzle> swizzle{};

  std::int64_t operator()(std::int64_t index) const {
    return swizzle.value_or(Swizzle())(offset + layout(index));
  }
};

std::string to_string(const LayoutResult& result);

/// Evaluates text such as `composition((4,6):(6,1), 8:2)`. Throws Error, pointing at the place.
LayoutResult evaluate_layout(std::string_view expression);

}  // namespace lanewise::cli
