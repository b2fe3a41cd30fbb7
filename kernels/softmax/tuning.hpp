#pragma once

// Where the usual tunings hold long rows in shared memory, they count on many rows to overlap one
// another. With few, the time is one row's, so it is spread over more blocks.

#include "support/row_tuning.hpp"

#include <array>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::softmax {

struct SpreadTuning {
  RowTuning tuning;
  /// Of the whole call, for each multiprocessor.
  std::int64_t most_elements;
};

/// About two rounds of blocks, and eight.
inline constexpr std::int64_t few_elements = 1 << 16;
inline constexpr std::int64_t some_elements = 1 << 18;

/// The first that suits is used.
inline constexpr auto spread_tunings = std::to_array<SpreadTuning>({
    {{128, 56, 8}, few_elements},
    {{128, 48, 16}, few_elements},
    {{128, 64, 16}, few_elements},
    {{128, 80, 16}, few_elements},
    {{256, 64, 16}, few_elements},
    {{128, 64, 16, true}, some_elements},
    {{128, 96, 16, true}, some_elements},
    {{256, 64, 16, true}, some_elements},
});

inline std::optional<RowTuning> spread_tuning(const support::RowRoom& room, int element_bytes,
                                              std::int64_t width, std::int64_t elements) {
  for (const auto& [tuning, most_elements] : spread_tunings) {
    const std::int64_t held = support::capacity(tuning);
    if (elements <= most_elements && width <= held && held < 2 * width &&
        support::is_allowed(tuning, room, element_bytes))
      return tuning;
  }
  return std::nullopt;
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::softmax
