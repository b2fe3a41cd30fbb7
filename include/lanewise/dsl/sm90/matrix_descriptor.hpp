#pragma once

// The 64-bit descriptor by which the tensor cores find a matrix in shared memory.
//
//   bits  0-13  address / 16        bits 32-45  stride byte offset / 16
//   bits 16-29  leading offset / 16 bits 62-63  swizzle: 0 none, 1 128 B, 2 64 B, 3 32 B
//
// For tcgen05, bit 46 is also set.

#include <lanewise/dsl/shared_tensor.hpp>
#include <lanewise/ir/mma_table.hpp>

#include <algorithm>
#include <cstdint>

namespace lanewise::inline LANEWISE_ABI::detail {

/// Descriptors for the pieces of one operand [rows, K], each as long along K as one instruction
/// takes.
class MatrixDescriptors {
 public:
  struct Words {
    Value low;
    Value high;
  };

  MatrixDescriptors(const SharedTensor& tensor, const ir::MmaAtom& atom)
      : view_(view_of(tensor)),
        rows_(tensor.layout().layout.mode(0)),
        along_k_(tensor.layout().layout.mode(1)),
        k_(atom.k),
        unit_(unit_bytes * 8 / bit_width(atom.operand)),
        width_(unit_ << view_.shared.swizzle.bits()) {
    view_.require_local("an mma");
    const Swizzle swizzle = view_.shared.swizzle;
    if (swizzle.bits() > 3 ||
        (swizzle.bits() > 0 && swizzle != Swizzle::for_row_bytes(unit_bytes << swizzle.bits())) ||
        !known(view_.inner) || !is_multiple(view_.base, unit_bytes)) {
      refuse();
    }
    if (transposed() && !atom.transposes)
      trace_error("the tensor cores read ", atom.operand,
                  " only where K is contiguous; transpose it on its way to shared memory");
  }

  /// Whether the rows, rather than K, are contiguous.
  [[nodiscard]] bool transposed() const { return along_k_(1) != 1; }

  [[nodiscard]] Words piece(std::int64_t first_row, std::int64_t rows, std::int64_t first_k) const {
    const std::int64_t start =
        known(view_.inner).value_or(0) + bytes(rows_(first_row) + along_k_(first_k));
    // The piece must start on the first of its eight swizzled rows, and stay within that row.
    const std::int64_t into_row = start % view_.shared.swizzle.period();
    const std::int64_t used = transposed() ? std::min<std::int64_t>(rows, width_) : k_;
    if (start % unit_bytes != 0 || (width_ > unit_ && into_row + bytes(used) > bytes(width_)) ||
        (transposed() && rows > width_ && into_row != 0)) {
      refuse();
    }

    // Memory is made of atoms: 8 lines of `width_` contiguous elements.
    const std::int64_t row_atoms = transposed()
                                       ? atom_stride(rows_, first_row, rows, width_, 1)
                                       : atom_stride(rows_, first_row, rows, atom_lines, width_);
    const std::int64_t k_atoms = transposed()
                                     ? atom_stride(along_k_, first_k, k_, atom_lines, width_)
                                     : atom_stride(along_k_, first_k, k_, width_, 1);
    const bool swapped = transposed() && width_ > unit_;
    const std::int64_t leading =
        swapped ? row_atoms / unit_ : std::max<std::int64_t>(k_atoms / unit_, 1);
    const std::int64_t stride = (swapped ? k_atoms : row_atoms) / unit_;
    const std::int64_t mode = (4 - view_.shared.swizzle.bits()) % 4;
    const std::int64_t version = has_tensor_memory(at().module.target) ? 1 : 0;
    return {.low = ((view_.base >> 4) & 0x3fff) + (start / unit_bytes + (leading << 16)),
            .high = constant(u32, stride + (version << 14) + (mode << 30))};
  }

 private:
  /// What addresses and offsets are counted in.
  static constexpr int unit_bytes = 16;
  static constexpr int atom_lines = 8;

  [[nodiscard]] std::int64_t bytes(std::int64_t elements) const {
    return elements * unit_bytes / unit_;
  }

  [[noreturn]] void refuse() const {
    trace_error("the tensor cores cannot read ", view_.shared, " from where this view starts; use ",
                "SharedLayout::swizzled, and cut it only between its panels or groups of 8 rows");
  }

  /// The elements from one atom to the next along a mode, once it is checked that the mode moves
  /// by `step` for `run` positions within each. Zero if the piece has only one.
  [[nodiscard]] std::int64_t atom_stride(const Layout& mode, std::int64_t first, std::int64_t count,
                                         std::int64_t run, std::int64_t step) const {
    const std::int64_t stride = count > run ? mode(first + run) - mode(first) : 0;
    if (stride % unit_ != 0 || bytes(stride) % view_.shared.swizzle.period() != 0) refuse();
    for (std::int64_t i = 0; i < count; ++i) {
      if (mode(first + i) - mode(first) != i % run * step + i / run * stride) refuse();
    }
    return stride;
  }

  SharedView view_;
  Layout rows_;
  Layout along_k_;
  // In elements: one instruction's K, a unit, and a swizzled row.
  int k_;
  int unit_;
  int width_;
};

}  // namespace lanewise::inline LANEWISE_ABI::detail
