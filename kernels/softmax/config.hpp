#pragma once

#include <lanewise/kernel.hpp>
#include <lanewise/runtime/row_tuning.hpp>

#include <algorithm>
#include <cstdint>

namespace lanewise::inline LANEWISE_ABI::kernels::softmax {

enum class RowAccess : std::uint8_t {
  vectors,  ///< Rows start and end at multiples of 16 bytes.
  ragged,  ///< Each row of x and of y is misaligned alike: vectors, and a few elements at each end.
  elements,  ///< One at a time.
  runs,      ///< Narrow rows that follow one another, many at a time.
};

enum class SoftmaxPass : std::uint8_t {
  whole,      ///< A cluster holds the row, so it is read once.
  summarise,  ///< Each block summarises a part of a longer row.
  finish,     ///< Each block joins the summaries, and reads its part again.
};

/// Runs take the tuning of one thread for each row, with the width rounded up to a multiple of
/// this.
inline constexpr int narrow_step = 8;
inline constexpr int widest_narrow_row = 64;

struct SoftmaxConfig {
  Target target;
  DType dtype;
  RowTuning tuning;
  RowAccess access;
  SoftmaxPass pass = SoftmaxPass::whole;
  bool scaled = false;
  bool log = false;

  [[nodiscard]] int block_threads() const { return std::max(tuning.threads, 128); }
  [[nodiscard]] int rows_per_block() const {
    if (access == RowAccess::runs) return block_threads() * std::max(32 / tuning.values, 1);
    return block_threads() / tuning.threads;
  }
  bool operator==(const SoftmaxConfig&) const = default;
};

/// The edges of a ragged row need a thread for each of their elements.
inline constexpr int least_ragged_threads = 16;

/// The most blocks that share a row in two passes.
inline constexpr std::int64_t most_row_parts = 1024;

/// Takes x and y, both [rows, width], and the scale. Two passes also take f32 summaries
/// [rows, 2, parts], and a block for each part of each row.
Kernel softmax_kernel(const SoftmaxConfig& config);
/// For runs: takes x and y as single lines that start at multiples of 16 bytes, the scale, and the
/// width.
Kernel narrow_rows_kernel(const SoftmaxConfig& config);

}  // namespace lanewise::inline LANEWISE_ABI::kernels::softmax
