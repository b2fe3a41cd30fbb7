#pragma once

// String assembly for messages. The language headers use this rather than a formatting library so
// that a kernel file needs nothing linked and compiles quickly.

#include <lanewise/version.hpp>

#include <string>
#include <string_view>
#include <type_traits>

namespace lanewise::inline LANEWISE_ABI::detail {

template <class T>
void append(std::string& out, const T& piece) {
  if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    out += std::string_view(piece);
  } else if constexpr (std::is_same_v<T, char>) {
    out += piece;
  } else if constexpr (std::is_integral_v<T>) {
    out += std::to_string(piece);
  } else {
    out += to_string(piece);
  }
}

template <class... Pieces>
std::string text(const Pieces&... pieces) {
  std::string out;
  (append(out, pieces), ...);
  return out;
}

template <class Range>
std::string joined(const Range& pieces, std::string_view separator) {
  std::string out;
  std::string_view before;
  for (const auto& piece : pieces) {
    out += before;
    append(out, piece);
    before = separator;
  }
  return out;
}

/// A C string literal that holds exactly these bytes.
inline std::string string_literal(std::string_view raw) {
  std::string out = "\"";
  for (const char c : raw) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == '"' || c == '\\') {
      out += {'\\', c};
    } else if (c == '\n') {
      out += "\\n";
    } else if (byte < 0x20 || byte >= 0x7f) {
      out += text('\\', byte >> 6, (byte >> 3) & 7, byte & 7);
    } else {
      out += c;
    }
  }
  return out + '"';
}

}  // namespace lanewise::inline LANEWISE_ABI::detail
