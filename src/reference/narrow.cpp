#include "reference/narrow.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace lanewise::inline LANEWISE_ABI::reference {

Numbers reference_dequantize(const Numbers& x, const Numbers& scales, Extents matrix,
                             Extents block) {
  if (x.empty()) return x;
  const auto [rows, columns] = matrix;
  const std::int64_t height = block[0] == 0 ? rows : block[0];
  const std::int64_t width = block[1] == 0 ? columns : block[1];
  const std::int64_t down = (rows + height - 1) / height;
  const std::int64_t across = (columns + width - 1) / width;
  Numbers out = x;
  for (std::int64_t i = 0; i < std::ssize(x); ++i) {
    const std::int64_t scale =
        (i / columns / rows * down + i / columns % rows / height) * across + i % columns / width;
    out[static_cast<std::size_t>(i)] *= scales.at(static_cast<std::size_t>(scale));
  }
  return out;
}

Numbers reference_peaks(const Numbers& x, std::int64_t columns) {
  const auto width = static_cast<std::size_t>(columns);
  Numbers peaks(x.size() / width);
  for (std::size_t i = 0; i < x.size(); ++i)
    peaks[i / width] = std::max(peaks[i / width], std::abs(x[i]));
  return peaks;
}

Numbers reference_packing(const Numbers& weights, const Numbers& scales, std::int64_t columns) {
  constexpr std::size_t unit_words = 272;
  const auto width = static_cast<std::size_t>(columns);
  const std::size_t across = (width + 127) / 128;
  const std::size_t rows = weights.size() / width;
  std::vector<std::uint32_t> words(rows / 16 * across * unit_words);
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t column = 0; column < width; ++column) {
      const std::size_t unit = (row / 16 * across + column / 128) * unit_words;
      const std::size_t lane = row % 8 * 4 + column % 8 / 2;
      const std::size_t nibble = column % 2 * 4 + column % 16 / 8 * 2 + row % 16 / 8;
      words[unit + column % 128 / 64 * 128 + lane * 4 + column % 64 / 16] |=
          static_cast<std::uint32_t>(weights[row * width + column]) << 4 * nibble;
      const auto scale =
          std::bit_cast<std::uint32_t>(static_cast<float>(scales[row * across + column / 128]));
      words[unit + 256 + row % 8 * 2 + row % 16 / 8] = (scale & ~15U) | 8U;
    }
  }
  Numbers out(words.size());
  std::ranges::transform(words, out.begin(),
                         [](std::uint32_t word) { return std::bit_cast<std::int32_t>(word); });
  return out;
}

}  // namespace lanewise::inline LANEWISE_ABI::reference
