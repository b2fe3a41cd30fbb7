#pragma once

// Version 1 of the layout in which `pack_4bit` stores weights [N,K]. Users keep such tensors, so it
// never changes.
//
// Units of 16 rows by 128 columns follow each other along K, and then down. A unit is words:
//
//   [2][32 lanes][4]   Word j of half h is the lane's share of a product's A for columns from
//                      64h + 16j: register i has rows r + 8(i % 2), and columns 2c + 8(i / 2) and
//                      the next, for lane 4r + c. Each half of a word serves one column.
//   [groups][8][2]     The parameters of rows r and r + 8.
//
// For integers, register i is bits 4i to 4i + 3, and a parameter is an f32 scale with the zero
// point in its low 4 bits. For MXFP4, `e2m1_bits` has the places, and a row's one word holds its
// four e8m0 scales.

#include <lanewise/version.hpp>

#include <array>

namespace lanewise::inline LANEWISE_ABI::kit {

struct WeightPacking {
  static constexpr int unit_rows = 16;
  static constexpr int unit_columns = 128;
  static constexpr int weight_words = unit_rows * unit_columns / 8;
  /// The columns that one word's lane shares.
  static constexpr int step_columns = 16;
  /// For each register, the bits of a half word that hold the mantissa, the exponent and the sign.
  /// Shifts then take them to a bf16's.
  static constexpr std::array<std::array<int, 4>, 4> e2m1_bits{
      {{6, 7, 8, 15}, {3, 4, 5, 12}, {0, 1, 2, 9}, {10, 11, 13, 14}}};

  /// Otherwise integers with zero points.
  bool is_mxfp4 = false;
  /// The columns that share a scale: 32, 64 or 128.
  int group = unit_columns;

  [[nodiscard]] constexpr int words_per_row() const {
    return weight_words / unit_rows + (is_mxfp4 ? 1 : unit_columns / group);
  }
  [[nodiscard]] constexpr int unit_words() const { return unit_rows * words_per_row(); }
  bool operator==(const WeightPacking&) const = default;
};

}  // namespace lanewise::inline LANEWISE_ABI::kit
