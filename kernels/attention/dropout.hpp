#pragma once

#include <lanewise/dsl.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

/// Which weights are dropped follows from the seed and each one's place, so every kernel of both
/// passes agrees.
struct Dropout {
  /// A weight is kept if its 32 random bits, as a fraction, are at least this.
  Value chance;
  GlobalTensor seed;

  /// For each of a tile's weights, 0 or what makes up for the dropped ones. Rows are queries, and
  /// `line` counts the heads of all sequences.
  [[nodiscard]] Tile factors(const Tile& line, const Tile& query, const Tile& key) const {
    const Value first = load(seed(0)).bitcast(u64);
    const Value least = (chance * 0x1p32).to(u32);
    const Value kept = fast::rcp(1 - chance);
    const auto factor = [&](const Value& own, const Value& i, const Value& j) {
      // Four indices share their work. A thread holds places 8 apart both ways, transposed or not.
      const Value index =
          (i & ~8).to(u64) << 32 |
          ((j & ~8).to(u32) << 2 | (((i >> 2) & 2) | ((j >> 3) & 1)).to(u32)).to(u64);
      constexpr std::uint64_t golden_ratio = 0x9e3779b97f4a7c15;
      return where(random_bits(first + own.to(u64) * golden_ratio, index) >= least, kept, 0);
    };
    return map(factor, line, query, key);
  }
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
