#pragma once

#include <lanewise/error.hpp>

#include <bit>
#include <cstdint>
#include <string>

namespace lanewise::inline LANEWISE_ABI {

/// XORs `bits` bits of an offset, from bit `base + shift` up, into its bits from `base` up.
/// Shared tensors apply it to byte addresses.
class Swizzle {
 public:
  Swizzle() = default;
  Swizzle(int bits, int base, int shift) : bits_(bits), base_(base), shift_(shift) {
    if (bits < 0 || base < 0 || shift < bits || std::int64_t{bits} + base + shift > 30) {
      detail::fail(ErrorKind::layout, *this,
                   " needs 0 <= bits <= shift, base >= 0, and a sum of at most 30");
    }
  }

  /// The pattern of TMA and the tensor cores for rows of 32, 64 or 128 bytes; 16 means none.
  static Swizzle for_row_bytes(int bytes) {
    if (bytes != 16 && bytes != 32 && bytes != 64 && bytes != 128) {
      detail::fail(ErrorKind::layout, "swizzled rows are 16, 32, 64 or 128 bytes, not ", bytes);
    }
    return {std::countr_zero(static_cast<unsigned>(bytes / 16)), 4, 3};
  }

  [[nodiscard]] int bits() const { return bits_; }
  [[nodiscard]] int base() const { return base_; }
  [[nodiscard]] int shift() const { return shift_; }
  /// The bits that can flip.
  [[nodiscard]] std::int64_t mask() const { return ((std::int64_t{1} << bits_) - 1) << base_; }
  /// The pattern repeats after this many offsets.
  [[nodiscard]] std::int64_t period() const {
    return bits_ == 0 ? 1 : std::int64_t{1} << (bits_ + base_ + shift_);
  }

  std::int64_t operator()(std::int64_t offset) const {
    return offset ^ ((offset >> shift_) & mask());
  }
  bool operator==(const Swizzle&) const = default;
  friend std::string to_string(const Swizzle& swizzle) {
    return detail::text("Sw<", swizzle.bits_, ',', swizzle.base_, ',', swizzle.shift_, '>');
  }

 private:
  int bits_ = 0;
  int base_ = 4;
  int shift_ = 3;
};

}  // namespace lanewise::inline LANEWISE_ABI
