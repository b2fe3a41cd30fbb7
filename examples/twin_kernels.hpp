#pragma once

// Natural ways to write one kernel, which should all be as fast as the plainest. The tests check
// what they compile to, and the benchmarks time them against each other.

#include <lanewise/dsl/scheduler.hpp>
#include <lanewise/levels.hpp>

namespace lanewise::examples {

enum class Spelling : std::uint8_t {
  plain,
  carried_origin,
  loaded_count,
  reduced_count,
  gathered_rows,
  clipped_rows
};

/// `block_gemm` again. `rows` holds 0, 1, 2... for each row of a, and `steps` the tiles along K.
inline void twin_gemm(const GlobalTensor& a, const GlobalTensor& b, const GlobalTensor& rows,
                      const GlobalTensor& steps, const GlobalTensor& out, int way) {
  const auto is = [&](Spelling spelling) { return way == static_cast<int>(spelling); };
  const Value count = is(Spelling::loaded_count)    ? load(steps.tile({1}, {0})).item()
                      : is(Spelling::reduced_count) ? load(steps.tile({32}, {0})).max(0).item()
                                                    : ceil_div(a.extent(1), 64);
  const TileScheduler scheduler(ceil_div(out.extent(0), 128), ceil_div(out.extent(1), 256));
  for (const TileIndex at : scheduler.tiles()) {
    const Block own = load(rows.tile({128}, {at.m})).unsqueeze(1);
    const GlobalTensor left = is(Spelling::clipped_rows) ? a.clipped(0, rows.extent(0)) : a;
    BlockVar sums(zeros({128, 256}));
    Var carried(0);
    for (const Value k : pipelined(range(count))) {
      const Value first = is(Spelling::carried_origin) ? carried.get() : k * 64;
      const Block inputs = is(Spelling::gathered_rows)
                               ? gather(a, {own, first + arange(64)})
                               : load(left.window({128, 64}, {at.m * 128, first}));
      sums += dot(inputs, load(b.window({64, 256}, {first, at.n * 256})));
      carried += 64;
    }
    store(out.tile({128, 256}, {at.m, at.n}), sums);
  }
}

/// A copy of 8 rows of 512 for each block, under no mask, or one that varies along this axis.
inline void twin_copy(const GlobalTensor& x, const GlobalTensor& y, const Value& limit,
                      int masked_axis) {
  const Coordinate at{block::index(1), block::index(0)};
  const Block values = load(x.tile({8, 512}, at));
  if (masked_axis < 0) return store(y.tile({8, 512}, at), values);
  store(y.tile({8, 512}, at), values,
        (masked_axis == 0 ? arange(8).unsqueeze(1) : arange(512)) < limit);
}

/// Each block adds up a run of `rows` rows of 4096, in tiles of `height` rows.
inline void twin_column_sums(const GlobalTensor& x, const GlobalTensor& sums, int rows,
                             int height) {
  const Value first = block::index() * rows;
  const std::int64_t width = 4096 / height;
  for (const Value part : range(height)) {
    BlockVar total(zeros({height, width}));
    for (const Value row : pipelined(range(first, first + rows, height)))
      total += load(x.window({height, width}, {row, part * width})).to(f32);
    store(sums.tile({1, width}, {block::index(), part}), total.sum(0));
  }
}

}  // namespace lanewise::examples
