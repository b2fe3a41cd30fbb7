#pragma once

// Counter-based random numbers: a function of a seed and an index, with the same bits on the host,
// the simulator and the GPU. Number i is word i % 4 of Philox4x32-10 (Salmon et al., 2011) at
// counter i / 4, with the seed as the key.

#include <lanewise/dsl/math.hpp>
#include <lanewise/dsl/tile_math.hpp>

#include <array>
#include <cstdint>

namespace lanewise::inline LANEWISE_ABI {
namespace detail {

/// `widen` and `narrow` convert between the 32-bit words and the 64-bit ones.
template <class Wide, class Widen, class Narrow>
auto philox(const Wide& key, const Wide& counter, const Widen& widen, const Narrow& narrow) {
  const auto zero = narrow(counter) & 0U;
  std::array words{narrow(counter), narrow(counter >> 32), zero, zero};
  for (std::uint32_t round = 0; round < 10; ++round) {
    const Wide first = widen(words[0]) * 0xd2511f53U;
    const Wide second = widen(words[2]) * 0xcd9e8d57U;
    words[0] = narrow(second >> 32) ^ words[1] ^ (narrow(key) + round * 0x9e3779b9U);
    words[1] = narrow(second);
    words[2] = narrow(first >> 32) ^ words[3] ^ (narrow(key >> 32) + round * 0xbb67ae85U);
    words[3] = narrow(first);
  }
  return words;
}

inline Value as_counter(const Operand& x) {
  if (!is_integer(x.dtype()))
    trace_error("a random number's seed and index are integers, not ", x.dtype());
  return x.value().to(is_signed_integer(x.dtype()) ? i64 : u64).bitcast(u64);
}

}  // namespace detail

/// On the host.
inline std::uint32_t random_bits(std::uint64_t seed, std::uint64_t index) {
  return detail::philox(
      seed, index / 4, [](std::uint32_t x) { return std::uint64_t{x}; },
      [](std::uint64_t x) { return static_cast<std::uint32_t>(x); })[index % 4];
}

/// From 0 to below 1, in steps of 2^-24.
inline float random_uniform(std::uint64_t seed, std::uint64_t index) {
  return static_cast<float>(random_bits(seed, index) >> 8) * 0x1p-24F;
}

/// A u32, from integers of any type. Four consecutive indices share their work, if the first is
/// known to be a multiple of 4.
inline Value random_bits(const Operand& seed, const Operand& index) {
  const Value key = detail::as_counter(seed);
  const Value place = detail::as_counter(index);
  const auto split = detail::at().split_low_bits(detail::Access::id(place), 2);
  const std::array<Value, 4> words = detail::philox(
      key, (split ? detail::Access::wrap(split->multiple) : place) >> 2,
      [](const Value& x) { return x.to(u64); }, [](const Value& x) { return x.to(u32); });
  if (split) return words.at(split->rest);
  const Value is_odd = (place.to(u32) & 1) != 0;
  const Value low = where(is_odd, words[1], words[0]);
  const Value high = where(is_odd, words[3], words[2]);
  return where((place.to(u32) & 2) != 0, high, low);
}

/// An f32.
inline Value random_uniform(const Operand& seed, const Operand& index) {
  return (random_bits(seed, index) >> 8).to(f32) * 0x1p-24F;
}

// clang-format off
template <class = void> Tile random_bits(const TileOperand& seed, const TileOperand& index) { return detail::each(random_bits, seed, index); }
template <class = void> Tile random_uniform(const TileOperand& seed, const TileOperand& index) { return detail::each(random_uniform, seed, index); }
// clang-format on

}  // namespace lanewise::inline LANEWISE_ABI
