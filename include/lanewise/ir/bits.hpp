#pragma once

// A scalar of any type is held as its bit pattern, zero-extended to 64 bits.

#include <lanewise/dtype.hpp>

#include <bit>
#include <cstdint>

namespace lanewise::inline LANEWISE_ABI::detail::ir {

using Bits = std::uint64_t;

constexpr Bits truncated(DType type, Bits bits) {
  return bits & (~Bits{0} >> (64 - bit_width(type)));
}

/// An integer's value, extended according to its type's sign.
constexpr std::int64_t as_integer(DType type, Bits bits) {
  const int unused = is_signed_integer(type) ? 64 - bit_width(type) : 0;
  return static_cast<std::int64_t>(bits << unused) >> unused;
}

namespace float_layout {

inline constexpr int f32_mantissa_bits = 23;
inline constexpr int f32_bias = 127;
inline constexpr std::uint32_t f32_infinity = 0x7f800000U;

constexpr int bias(const FloatFormat& format) { return (1 << (format.exponent_bits - 1)) - 1; }
constexpr std::uint32_t sign_bit(const FloatFormat& format) {
  return 1U << (format.exponent_bits + format.mantissa_bits);
}
constexpr std::uint32_t largest_number(const FloatFormat& format) {
  const std::uint32_t ones = sign_bit(format) - 1;
  if (format.specials == Specials::ieee) return ones - (1U << format.mantissa_bits);
  return format.specials == Specials::nan_only ? ones - 1 : ones;
}
/// What turns the format's exponent, in an f32's place, into an f32's.
constexpr std::uint32_t rebias(const FloatFormat& format) {
  return static_cast<std::uint32_t>(f32_bias - bias(format)) << f32_mantissa_bits;
}
constexpr float power_of_two(int exponent) {
  return std::bit_cast<float>((exponent + f32_bias) << f32_mantissa_bits);
}

inline constexpr std::uint32_t least_power_of_two = 1U << (f32_mantissa_bits - 1);

constexpr float decode_power_of_two(std::uint32_t exponent) {
  if (exponent == 255) return std::bit_cast<float>(0x7fffffffU);
  return std::bit_cast<float>(exponent == 0 ? least_power_of_two : exponent << f32_mantissa_bits);
}
constexpr std::uint32_t encode_power_of_two(std::uint32_t magnitude) {
  if (magnitude > f32_infinity) return 255;
  if (magnitude <= least_power_of_two) return 0;
  const std::uint32_t exponent = ((magnitude - 1) >> f32_mantissa_bits) + 1;
  return exponent < 254 ? exponent : 254;
}

}  // namespace float_layout

[[gnu::always_inline]] constexpr float decode(const FloatFormat& format, Bits bits) {
  using namespace float_layout;
  const auto word = static_cast<std::uint32_t>(bits) >> format.ignored_bits;
  if (format.is_power_of_two()) return decode_power_of_two(word);
  const int missing = f32_mantissa_bits - format.mantissa_bits;
  if (bias(format) == f32_bias) return std::bit_cast<float>(word << missing);
  const std::uint32_t sign = (word & sign_bit(format)) != 0 ? 1U << 31 : 0;
  const std::uint32_t magnitude = word & (sign_bit(format) - 1);
  if (magnitude > largest_number(format))
    return std::bit_cast<float>(sign | f32_infinity | (magnitude << missing));
  const float value =
      magnitude >> format.mantissa_bits == 0
          ? static_cast<float>(magnitude) * power_of_two(1 - bias(format) - format.mantissa_bits)
          : std::bit_cast<float>((magnitude << missing) + rebias(format));
  return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(value));
}

/// Rounds to nearest even. Every NaN becomes the one that the GPU produces: all ones but the sign.
[[gnu::always_inline]] constexpr Bits encode(const FloatFormat& format, float value) {
  using namespace float_layout;
  const auto word = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t magnitude = word & 0x7fffffffU;
  if (format.is_power_of_two()) return encode_power_of_two(magnitude);
  if (magnitude > f32_infinity) return (sign_bit(format) - 1) << format.ignored_bits;
  const int dropped = f32_mantissa_bits - format.mantissa_bits;
  if (dropped == 0) return word;
  const std::uint32_t sign = word >> 31 != 0 ? sign_bit(format) : 0;
  if (bias(format) != f32_bias && magnitude < rebias(format) + (1U << f32_mantissa_bits)) {
    // Adding this leaves the value in the low bits, rounded in units of the smallest subnormal.
    const float anchor = power_of_two(1 - bias(format) + dropped);
    return sign | (std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + anchor) -
                   std::bit_cast<std::uint32_t>(anchor));
  }
  const std::uint32_t nearly_half = (1U << (dropped - 1)) - 1;
  const std::uint32_t rounded =
      (magnitude - rebias(format) + nearly_half + ((magnitude >> dropped) & 1U)) >> dropped;
  const std::uint32_t most = largest_number(format) + (format.saturates ? 0 : 1);
  return (sign | (rounded < most ? rounded : most)) << format.ignored_bits;
}

// The simulator asks these of f32 at every step.
constexpr float as_float(DType type, Bits bits) {
  return type == f32 ? decode(type_row(f32).format, bits) : decode(type_row(type).format, bits);
}
constexpr Bits float_bits(DType type, float value) {
  return type == f32 ? encode(type_row(f32).format, value) : encode(type_row(type).format, value);
}

/// The largest finite value of a float or integer type, as far as an f32 can hold it.
constexpr float largest_value(DType type) {
  if (!is_float(type))
    return static_cast<float>(~Bits{0} >>
                              (64 - bit_width(type) + (is_signed_integer(type) ? 1 : 0)));
  const FloatFormat& format = type_row(type).format;
  return decode(format, float_layout::largest_number(format) << format.ignored_bits);
}

/// Whether an integer of either sign is a value of the integer type `type`.
constexpr bool fits(DType type, Bits bits, bool negative) {
  const std::int64_t kept = as_integer(type, truncated(type, bits));
  return static_cast<Bits>(kept) == bits && negative == (is_signed_integer(type) && kept < 0);
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::ir
