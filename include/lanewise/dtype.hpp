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
// clang-format off
enum class DType : std::uint8_t {
  boolean, i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, tf32, e4m3, e5m2, e8m0, e2m1, i4, u4,
};
// clang-format on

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
/// An f32 whose low 13 bits are ignored. A tensor of f32 can be viewed as one; TMA then rounds it.
inline constexpr DType tf32 = DType::tf32;
/// FP8 and FP4. Conversions to them saturate.
inline constexpr DType e4m3 = DType::e4m3;
inline constexpr DType e5m2 = DType::e5m2;
/// A power of two, for scales. Conversion to it takes the magnitude, and rounds up.
inline constexpr DType e8m0 = DType::e8m0;
/// These three lie two to a byte, the first in the low bits.
inline constexpr DType e2m1 = DType::e2m1;
inline constexpr DType i4 = DType::i4;
inline constexpr DType u4 = DType::u4;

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
  /// Below the mantissa.
  int ignored_bits = 0;

  /// With no mantissa there is no sign and no zero either.
  [[nodiscard]] constexpr bool is_power_of_two() const { return mantissa_bits == 0; }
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
  /// For a float other than f32: the PTX that takes {1} to {0}, from this type and to it. Without
  /// these it converts in pairs, as its format says.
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
  {tf32,    "tf32",   32, TypeKind::floating,         2, "unsigned", {8, 10, Specials::ieee, false, 13},
   "and.b32 {0}, {1}, 0xffffe000;",
   ".reg .b32 a, odd; .reg .pred p; mov.b32 a, {1}; bfe.u32 odd, a, 13, 1; add.u32 a, a, odd; add.u32 a, a, 0xfff; "
   "setp.nan.f32 p, {1}, {1}; selp.b32 a, 0x7fffffff, a, p; and.b32 {0}, a, 0xffffe000;"},
  {e4m3,    "e4m3",    8, TypeKind::floating,        10, "unsigned char", {4, 3, Specials::nan_only, true}},
  {e5m2,    "e5m2",    8, TypeKind::floating,        12, "unsigned char", {5, 2, Specials::ieee, true}},
  {e8m0,    "e8m0",    8, TypeKind::floating,        14, "unsigned char", {8, 0, Specials::nan_only, true},
   ".reg .b32 a; .reg .pred p; cvt.u32.u16 a, {1}; setp.eq.u32 p, a, 255; shl.b32 a, a, 23; max.u32 a, a, 0x400000; "
   "selp.b32 {0}, 0x7fffffff, a, p;",
   ".reg .b32 a; .reg .pred p; mov.b32 a, {1}; and.b32 a, a, 0x7fffffff; setp.le.u32 p, a, 0x400000; selp.b32 a, 0, a, p; "
   "add.u32 a, a, 0x7fffff; shr.u32 a, a, 23; min.u32 a, a, 254; setp.nan.f32 p, {1}, {1}; selp.b32 a, 255, a, p; cvt.u16.u32 {0}, a;"},
  {e2m1,    "e2m1",    4, TypeKind::floating,        17, "unsigned char", {2, 1, Specials::none, true}},
  {i4,      "i4",      4, TypeKind::signed_integer,   0, "unsigned char"},
  {u4,      "u4",      4, TypeKind::unsigned_integer, 1, "unsigned char"},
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
        const bool fits_f16 = format.exponent_bits <= 5 && format.saturates;
        const int sign_bits = format.is_power_of_two() ? 0 : 1;
        if (&type_row(row.type) != &row ||
            (converts || fits_f16) != (is_float && row.type != f32) ||
            is_float != (format.exponent_bits > 0) ||
            (is_float &&
             sign_bits + format.exponent_bits + format.mantissa_bits + format.ignored_bits !=
                 row.bits) ||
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

/// How many consecutive elements fill this many bytes.
constexpr int elements_in(DType type, int bytes) {
  return type == boolean ? bytes : bytes * 8 / bit_width(type);
}

constexpr bool is_float(DType type) {
  return detail::type_row(type).kind == detail::TypeKind::floating;
}
/// These two and no other.
constexpr bool is_half(DType type) { return type == f16 || type == bf16; }
constexpr bool is_fp8(DType type) { return type == e4m3 || type == e5m2; }
/// Arithmetic on these is done in f32.
constexpr bool is_narrow_float(DType type) { return is_float(type) && type != f32; }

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

constexpr DType unsigned_type(int bits) {
  for (const TypeRow& row : type_table) {
    if (row.kind == TypeKind::unsigned_integer && row.bits == bits) return row.type;
  }
  fail(ErrorKind::argument, "no integer has ", bits, " bits");
}
/// The unsigned integer that is as wide.
constexpr DType bits_type(DType type) { return unsigned_type(bit_width(type)); }

/// Two elements share a byte.
constexpr bool is_nibble(DType type) { return bit_width(type) == 4; }
/// What an element's address is a multiple of.
constexpr int element_alignment(DType type) { return static_cast<int>(bytes_of(type, 1)); }
/// A float that the hardware converts two at a time, and widens to f16.
constexpr bool converts_in_pairs(DType type) {
  return is_narrow_float(type) && type_row(type).ptx_to_f32.empty();
}

}  // namespace detail
}  // namespace lanewise::inline LANEWISE_ABI
