#pragma once

// Consecutive elements of any type, in the host's copy of a tensor's bytes.

#include <lanewise/ir/bits.hpp>

#include <cstring>
#include <span>

namespace lanewise::inline LANEWISE_ABI::detail {

inline ir::Bits element_of(std::span<const std::byte> bytes, DType type, std::size_t index) {
  if (is_nibble(type)) return std::to_integer<ir::Bits>(bytes[index / 2]) >> (index % 2 * 4) & 15U;
  const auto width = static_cast<std::size_t>(byte_width(type));
  ir::Bits bits = 0;
  std::memcpy(&bits, &bytes[index * width], width);
  return bits;
}

inline void set_element(std::span<std::byte> bytes, DType type, std::size_t index, ir::Bits bits) {
  if (is_nibble(type)) {
    const std::size_t shift = index % 2 * 4;
    std::byte& both = bytes[index / 2];
    both = (both & ~(std::byte{15} << shift)) | static_cast<std::byte>(bits & 15U) << shift;
    return;
  }
  const auto width = static_cast<std::size_t>(byte_width(type));
  std::memcpy(&bytes[index * width], &bits, width);
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
