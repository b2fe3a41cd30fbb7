#pragma once

// The operands of one tensor-core instruction, and how it adds their products. The simulator knows
// each instruction by itself, not from the table that the language uses.

#include <lanewise/ir/bits.hpp>

#include <cstddef>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

/// Each row has 32 bytes along K. A float holds any of their values.
class Matrix {
 public:
  Matrix(DType type, std::size_t rows)
      : type_(type),
        depth_(static_cast<std::size_t>(elements_in(type, 32))),
        values_(rows * depth_) {}

  [[nodiscard]] DType type() const { return type_; }
  [[nodiscard]] std::size_t rows() const { return values_.size() / depth_; }
  [[nodiscard]] std::size_t depth() const { return depth_; }
  [[nodiscard]] const float* operator[](std::size_t row) const { return &values_[row * depth_]; }
  [[nodiscard]] float* operator[](std::size_t row) { return &values_[row * depth_]; }

  /// Fills word number `word` of the row's eight.
  void set_word(std::size_t row, std::size_t word, ir::Bits bits);

 private:
  DType type_;
  std::size_t depth_;
  std::vector<float> values_;
};

/// Adds a row of A times a row of B to an accumulator's bits.
class DotProduct {
 public:
  /// Hopper's wgmma `is_short` for FP8.
  DotProduct(const Matrix& a, const Matrix& b, bool is_short = false);

  [[nodiscard]] ir::Bits operator()(ir::Bits before, std::size_t row, std::size_t column) const;

 private:
  [[nodiscard]] float short_sum(float before, std::size_t row, std::size_t column) const;

  const Matrix& a_;
  const Matrix& b_;
  /// For a short sum, each element's power of two.
  std::vector<Matrix> powers_;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
