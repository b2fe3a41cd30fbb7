#pragma once

// Every element type is declared here, once: an enumerator, its constant, and its row.

#include <lanewise/error.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace lanewise::inline LANEWISE_ABI {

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

namespace detail {

enum class TypeKind : std::uint8_t { boolean, signed_integer, unsigned_integer, floating };

/// What a float's largest exponent holds.
enum class Specials : std::uint8_t {
  ieee,      ///< Infinity and NaN.
  nan_only,  ///< Numbers, and NaN where the mantissa is all ones too.
  none,
};

/// A sign bit, then these, with the usual bias and subnormals.
struct FloatFormat {
  int exponent_bits = 0;
  int mantissa_bits = 0;
  Specials specials = Specials::ieee;
  /// Whether what is too large becomes the largest number. It must, if there is no infinity.
  bool saturates = false;
};

struct TypeRow {
  DType type;
  std::string_view name;
  int bits;
  TypeKind kind;
  /// A DLDataTypeCode, or -1 if memory cannot hold the type.
  int dlpack_code;
  /// What holds it in CUDA C++.
  std::string_view cuda;
  FloatFormat format{};
  /// For a float narrower than f32: the PTX that takes {1} to {0}, from this type and to it.
  std::string_view ptx_to_f32{};
  std::string_view ptx_from_f32{};
};

// clang-format off
inline constexpr auto type_table = std::to_array<TypeRow>({
  {boolean, "boolean", 1, TypeKind::boolean,         -1, "bool"},
  {i8,      "i8",      8, TypeKind::signed_integer,   0, "signed char"},
  {u8,      "u8",      8, TypeKind::unsigned_integer, 1, "unsigned char"},
  {i16,     "i16",    16, TypeKind::signed_integer,   0, "short"},
  {u16,     "u16",    16, TypeKind::unsigned_integer, 1, "unsigned short"},
  {i32,     "i32",    32, TypeKind::signed_integer,   0, "int"},
  {u32,     "u32",    32, TypeKind::unsigned_integer, 1, "unsigned"},
  {i64,     "i64",    64, TypeKind::signed_integer,   0, "long long"},
  {u64,     "u64",    64, TypeKind::unsigned_integer, 1, "unsigned long long"},
  {f16,     "f16",    16, TypeKind::floating,         2, "unsigned short", {5, 10},
   "cvt.f32.f16 {0}, {1};", "cvt.rn.f16.f32 {0}, {1};"},
  {bf16,    "bf16",   16, TypeKind::floating,         4, "unsigned short", {8, 7},
   ".reg .b16 zero; mov.b16 zero, 0; mov.b32 {0}, {{zero, {1}}};", "cvt.rn.bf16.f32 {0}, {1};"},
  {f32,     "f32",    32, TypeKind::floating,         2, "float", {8, 23}},
});
// clang-format on

constexpr const TypeRow& type_row(DType type) {
  return type_table.at(static_cast<std::size_t>(type));
}

static_assert(
    [] {
      for (const TypeRow& row : type_table) {
        const FloatFormat& format = row.format;
        const bool is_float = row.kind == TypeKind::floating;
        const bool converts = !row.ptx_to_f32.empty() && !row.ptx_from_f32.empty();
        if (&type_row(row.type) != &row || converts != (is_float && row.bits < 32) ||
            is_float != (format.exponent_bits > 0) ||
            (is_float && 1 + format.exponent_bits + format.mantissa_bits != row.bits) ||
            (format.specials != Specials::ieee && !format.saturates))
          return false;
      }
      return true;
    }(),
    "the rows must be in DType's order, and a float's must give its format and conversions");

}  // namespace detail

inline std::string to_string(DType type) { return std::string(detail::type_row(type).name); }

inline DType parse_dtype(std::string_view name) {
  std::string known;
  for (const detail::TypeRow& row : detail::type_table) {
    if (row.name == name) return row.type;
    known += detail::text(known.empty() ? "" : ", ", row.name);
  }
  detail::fail(ErrorKind::argument, "unknown type '", name, "'; use one of ", known);
}

constexpr int bit_width(DType type) { return detail::type_row(type).bits; }

/// Refuses a type whose elements share their bytes; use `bytes_of` for those.
constexpr int byte_width(DType type) {
  if (type == boolean) return 1;
  if (bit_width(type) < 8)
    detail::fail(ErrorKind::argument, "an element of ", type, " is only part of a byte");
  return bit_width(type) / 8;
}

/// What this many consecutive elements take.
constexpr std::int64_t bytes_of(DType type, std::int64_t count) {
  return type == boolean ? count : (count * bit_width(type) + 7) / 8;
}

constexpr bool is_float(DType type) {
  return detail::type_row(type).kind == detail::TypeKind::floating;
}
/// These two and no other.
constexpr bool is_half(DType type) { return type == f16 || type == bf16; }
/// Arithmetic on these is done in f32.
constexpr bool is_narrow_float(DType type) { return is_float(type) && bit_width(type) < 32; }

constexpr bool is_signed_integer(DType type) {
  return detail::type_row(type).kind == detail::TypeKind::signed_integer;
}
constexpr bool is_integer(DType type) {
  return is_signed_integer(type) ||
         detail::type_row(type).kind == detail::TypeKind::unsigned_integer;
}

/// The most that rounding to a float type moves a normal number, relative to its size.
constexpr double unit_roundoff(DType type) {
  if (!is_float(type)) detail::fail(ErrorKind::argument, type, " is not a float type");
  return 0.5 / (1 << detail::type_row(type).format.mantissa_bits);
}

namespace detail {

/// The unsigned integer that is as wide.
constexpr DType bits_type(DType type) {
  for (const TypeRow& row : type_table) {
    if (row.kind == TypeKind::unsigned_integer && row.bits == bit_width(type)) return row.type;
  }
  fail(ErrorKind::argument, "no integer is as wide as ", type);
}

}  // namespace detail
}  // namespace lanewise::inline LANEWISE_ABI
