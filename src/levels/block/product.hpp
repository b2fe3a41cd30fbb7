#pragma once

// A product of tiles, divided among warps for one of the three kinds of tensor core.

#include "support/tensor_cores.hpp"

#include <lanewise/dsl.hpp>

#include <variant>

namespace lanewise::inline LANEWISE_ABI::levels {

using support::TensorCores;

/// Warps take bands of rows in turn. Those left over divide the columns, and any still left hold
/// copies.
class Product {
 public:
  /// `best` if the shape allows it, and otherwise mma.sync.
  Product(const Shape& shape, int warps, TensorCores best, DType factors);

  /// For a kernel whose largest product has this shape.
  static int warps_for(const Shape& shape, TensorCores best);

  [[nodiscard]] TensorCores cores() const { return cores_; }
  [[nodiscard]] DType sum_type() const { return kit::accumulator_type(factors_); }
  /// Of its factors in shared memory.
  [[nodiscard]] bool needs_k_contiguous() const { return !is_half(factors_); }
  [[nodiscard]] bool is_short() const {
    return detail::ir::has_short_accumulator(cores_, factors_);
  }
  [[nodiscard]] TileLayout layout() const;
  /// Of an A in registers, which tcgen05 does not take.
  [[nodiscard]] TileLayout a_layout(std::int64_t k, DType type) const;
  [[nodiscard]] std::int64_t values_per_thread() const {
    return shape_[0] * shape_[1] / (warps_m_ * warps_n_ * warp_threads);
  }
  [[nodiscard]] bool has_copies() const { return copies_ > 1; }

  [[nodiscard]] int bands() const { return static_cast<int>(shape_[0] / (rows() * warps_m_)); }
  [[nodiscard]] Shape band_shape() const { return {rows(), shape_[1] / warps_n_}; }
  [[nodiscard]] TileLayout band_layout() const;
  /// One of this warp's bands, as a tile of its own.
  [[nodiscard]] Tile band(const Tile& tile, int index) const;
  [[nodiscard]] Value first_row(int band) const;
  [[nodiscard]] Value first_column() const;

  using Factor = std::variant<Tile, SharedTensor>;
  /// c + a b', for b [N,K].
  [[nodiscard]] Tile by_mma_sync(const Tile& c, const Factor& a, const SharedTensor& b) const;

  // For wgmma, which has an accumulator for each band.
  [[nodiscard]] std::vector<Accumulator> accumulators(const std::optional<Tile>& c) const;
  void start(std::vector<Accumulator>& sums, const Factor& a, const SharedTensor& b,
             bool adds) const;

  // For tcgen05. Each 128 rows of the sums lie beside the 128 before.
  [[nodiscard]] int tmem_columns() const {
    return static_cast<int>(shape_[0] / tmem_rows * shape_[1]);
  }
  void write(const TmemTensor& sums, const Tile& tile) const;
  [[nodiscard]] Tile read(const TmemTensor& sums) const;
  /// In one thread.
  void start(const TmemTensor& sums, const SharedTensor& a, const SharedTensor& b, bool adds) const;

 private:
  void divide(int warps);
  [[nodiscard]] std::int64_t rows() const { return cores_ == TensorCores::tcgen05 ? 32 : 16; }
  /// From a band's layout to the whole tile's.
  [[nodiscard]] TileLayout spread(const TileLayout& band, bool divides_columns) const;
  [[nodiscard]] Value column_group() const;
  [[nodiscard]] TmemTensor band_in(const TmemTensor& sums, int band) const;

  Shape shape_;
  TensorCores cores_;
  DType factors_;
  std::int64_t warps_m_ = 1;
  std::int64_t warps_n_ = 1;
  std::int64_t copies_ = 1;
};

}  // namespace lanewise::inline LANEWISE_ABI::levels
