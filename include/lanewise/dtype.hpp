#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>

namespace lanewise {

/// The type of a device value or of a tensor's elements.
enum class DType : std::uint8_t { boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32 };

inline constexpr DType boolean = DType::boolean;
inline constexpr DType i8 = DType::i8;
inline constexpr DType u8 = DType::u8;
inline constexpr DType i16 = DType::i16;
inline constexpr DType u16 = DType::u16;
inline constexpr DType i32 = DType::i32;
inline constexpr DType u32 = DType::u32;
inline constexpr DType i64 = DType::i64;
inline constexpr DType u64 = DType::u64;
inline constexpr DType f16 = DType::f16;
inline constexpr DType bf16 = DType::bf16;
inline constexpr DType f32 = DType::f32;

constexpr int bit_width(DType type) {
  constexpr std::array widths{1, 8, 8, 16, 16, 32, 32, 64, 64, 16, 16, 32};
  return widths[static_cast<std::size_t>(type)];
}

constexpr int byte_width(DType type) { return (bit_width(type) + 7) / 8; }
constexpr bool is_half(DType type) { return type == f16 || type == bf16; }
constexpr bool is_float(DType type) { return is_half(type) || type == f32; }
constexpr bool is_integer(DType type) { return type != boolean && !is_float(type); }

constexpr bool is_signed_integer(DType type) {
  return type == i8 || type == i16 || type == i32 || type == i64;
}

inline std::string to_string(DType type) {
  constexpr std::array names{"boolean", "i8",  "u8",  "i16", "u16",  "i32",
                             "u32",     "i64", "u64", "f16", "bf16", "f32"};
  return names.at(static_cast<std::size_t>(type));
}

}  // namespace lanewise
