#pragma once

// What a product needs of its main loop beyond multiplying two plain matrices. The kernels and the
// choice of tuning both read this.

#include <lanewise/kit/gemm/budget.hpp>
#include <lanewise/kit/gemm/weight_packing.hpp>

#include <array>
#include <cstdint>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// A table of offsets divides one axis among the batches, which then share the operands or the
/// output that have it.
enum class Grouping : std::uint8_t { none, rows, gathered_rows, depth };

/// Along K, and at most along the rows, for scales that the main loop applies.
inline constexpr int scale_block = 128;

struct Method {
  bool has_integers = false;
  /// On Hopper: the sums leave the tensor cores after every step.
  bool promotes = false;
  /// For A and for the Bs, if they have a scale for each step: the rows that share it, 1 or 128.
  std::array<int, 2> scaled_rows{};
  /// The type of the scales that Blackwell's tensor cores apply themselves.
  std::optional<DType> micro_scale{};
  /// B is 4-bit weights.
  std::optional<kit::WeightPacking> packing{};
  Grouping grouping = Grouping::none;

  [[nodiscard]] bool has_block_scales() const { return scaled_rows[0] + scaled_rows[1] > 0; }
  [[nodiscard]] bool groups_rows() const {
    return grouping == Grouping::rows || grouping == Grouping::gathered_rows;
  }
  /// Threads copy into the operands' stages, beside TMA.
  [[nodiscard]] bool copies_operands() const {
    return grouping == Grouping::gathered_rows || grouping == Grouping::depth;
  }
  [[nodiscard]] bool has_helpers() const { return copies_operands() || has_block_scales(); }
  /// Blackwell's own kernel cannot follow it.
  [[nodiscard]] bool needs_registers() const { return has_helpers() || packing; }
  bool operator==(const Method&) const = default;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
