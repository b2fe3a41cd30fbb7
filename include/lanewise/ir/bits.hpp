#pragma once

// A scalar of any type is held as its bit pattern, zero-extended to 64 bits.

#include <lanewise/dtype.hpp>

#include <bit>
#include <cstdint>

namespace lanewise::detail::ir {

using Bits = std::uint64_t;

constexpr Bits truncated(DType type, Bits bits) {
  return bits & (~Bits{0} >> (64 - bit_width(type)));
}

/// An integer's value, extended according to its type's sign.
constexpr std::int64_t as_integer(DType type, Bits bits) {
  const int unused = is_signed_integer(type) ? 64 - bit_width(type) : 0;
  return static_cast<std::int64_t>(bits << unused) >> unused;
}

constexpr float as_float(DType type, Bits bits) {
  const auto word = static_cast<std::uint32_t>(bits);
  if (type == f32) return std::bit_cast<float>(word);
  if (type == bf16) return std::bit_cast<float>(word << 16);
  const std::uint32_t sign = (word & 0x8000U) << 16;
  const std::uint32_t magnitude = word & 0x7fffU;
  if (magnitude >= 0x7c00U) return std::bit_cast<float>(sign | 0x7f800000U | (magnitude << 13));
  const float value = magnitude < 0x400U ? static_cast<float>(magnitude) * 0x1p-24F
                                         : std::bit_cast<float>((magnitude << 13) + (112U << 23));
  return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(value));
}

/// Rounds to nearest even. Every NaN becomes the one that the GPU produces.
constexpr Bits float_bits(DType type, float value) {
  const auto word = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = word & 0x7fffffffU;
  if (magnitude > 0x7f800000U) return type == f32 ? 0x7fffffffU : 0x7fffU;
  if (type == f32) return word;
  if (type == bf16) return (word + 0x7fffU + ((word >> 16) & 1U)) >> 16;
  const std::uint32_t sign = (word >> 16) & 0x8000U;
  if (magnitude >= 0x477ff000U) return sign | 0x7c00U;
  if (magnitude < 0x38800000U) {
    // Adding 0.5 leaves the value in the low bits, rounded in units of the smallest subnormal.
    const float shifted = std::bit_cast<float>(magnitude) + 0.5F;
    return sign | (std::bit_cast<std::uint32_t>(shifted) - 0x3f000000U);
  }
  return sign | ((magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13);
}

/// Whether an integer of either sign is a value of the integer type `type`.
constexpr bool fits(DType type, Bits bits, bool negative) {
  const std::int64_t kept = as_integer(type, truncated(type, bits));
  return static_cast<Bits>(kept) == bits && negative == (is_signed_integer(type) && kept < 0);
}

}  // namespace lanewise::detail::ir
