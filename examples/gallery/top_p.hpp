#pragma once

// Nucleus sampling: a draw from the fewest likeliest candidates whose probabilities reach p.

#include <lanewise/levels.hpp>

namespace lanewise::gallery {

inline void top_p_block(const GlobalTensor& probabilities, const GlobalTensor& picks,
                        const Value& p, const Scalar<u64>& seed, int width) {
  const Value row = block::index();
  const auto [sorted, which] =
      load(probabilities[row].tile({width}, {0})).sort(0, SortOrder::descending);
  const Block sums = sorted.cumsum(0);
  const Block mass = min(where(sums >= p, sums, infinity).min(0), sums.max(0));
  const Block place = min((sums <= mass * random_uniform(seed, row)).sum(0), width - 1);
  store(picks.tile({1}, {row}), where(arange(width) == place, which, 0).sum(0));
}

/// probabilities [rows,candidates], of up to 8192 candidates; i32 picks [rows].
inline void sample_top_p(const TensorView& probabilities, const TensorView& picks, double p,
                         std::uint64_t seed, const Stream& stream) {
  static const BlockKernel kernel("top_p", top_p_block);
  kernel.launch(stream, picks.size(), {probabilities, picks, p, seed, probabilities.extent(1)});
}

}  // namespace lanewise::gallery
