#pragma once

// A state-space layer: h = exp(delta A) h + delta u B at each position, and y = C h.

#include <lanewise/levels.hpp>

namespace lanewise::gallery {

inline void selective_scan_block(const GlobalTensor& u, const GlobalTensor& delta,
                                 const GlobalTensor& a, const GlobalTensor& b,
                                 const GlobalTensor& c, const GlobalTensor& y, int states) {
  constexpr int chunk = 128;
  const Value channel = block::index(0);
  const Value batch = block::index(1);
  const auto then = [](const ValueTuple& first, const ValueTuple& next) {
    return ValueTuple{first[0] * next[0], fma(first[1], next[0], next[1])};
  };
  const Block rates = load(a[channel].tile({states}, {0})).unsqueeze(1);
  BlockVar carried(zeros({states, 1}));
  for (const Value i : range(ceil_div(u.extent(2), chunk))) {
    const auto line = [&](const GlobalTensor& x) { return x[batch][channel].tile({chunk}, {i}); };
    const auto lines = [&](const GlobalTensor& x) {
      return load(x[batch].tile({states, chunk}, {0, i})).to(f32);
    };
    const Block steps = load(line(delta)).to(f32);
    const std::vector<Block> runs =
        scan({exp(steps * rates), steps * load(line(u)).to(f32) * lines(b)}, 1, then);
    const Block h = fma(runs[0], carried, runs[1]);
    store(line(y), (h * lines(c)).sum(0));
    carried = h.slice(1, chunk - 1, 1);
  }
}

/// u, delta and y are [batch,channels,L]; a is f32 [channels,states]; b and c are [batch,states,L].
inline void selective_scan(const TensorView& u, const TensorView& delta, const TensorView& a,
                           const TensorView& b, const TensorView& c, const TensorView& y,
                           const Stream& stream) {
  // In one warp, the sum over the states needs no barrier.
  static const BlockKernel kernel("selective_scan", selective_scan_block, {.threads = 32});
  kernel.launch(stream, {u.extent(1), u.extent(0)}, {u, delta, a, b, c, y, a.extent(1)});
}

}  // namespace lanewise::gallery
