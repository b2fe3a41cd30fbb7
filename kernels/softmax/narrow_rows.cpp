// For rows so short and odd that they cannot be read in vectors one by one. A block copies many of
// them as one run, and each thread takes whole rows from shared memory.

#include "softmax/config.hpp"

#include <lanewise/dsl.hpp>

#include <numbers>

namespace lanewise::inline LANEWISE_ABI::kernels::softmax {
namespace {

/// In place, for a row of more than `least` elements and at most `most`.
void normalise(const SoftmaxConfig& config, const SharedTensor& run, const Value& first,
               const Value& width, const Value& scale, int least, int most) {
  const auto exists = [&](int i) { return i <= least ? constant(boolean, true) : width > i; };
  std::vector<Value> values;
  for (int i = 0; i < most; ++i) {
    const Value value = load(run(first + i), exists(i)).to(f32);
    values.push_back(where(exists(i), config.scaled ? value * scale : value, -infinity));
  }
  const Tile row(TileLayout::coalesced({most}, 1), values);
  const Tile shifted = row - reduce(row, 0, combine::max).values()[0];
  const Tile powers = fast::exp2(shifted * std::numbers::log2e);
  const Value sum = reduce(powers, 0, combine::sum).values()[0];
  const Tile result = (config.log ? shifted - log(sum) : powers * fast::rcp(sum)).to(config.dtype);
  for (int i = 0; i < most; ++i)
    store(run(first + i), result.values()[static_cast<std::size_t>(i)], exists(i));
}

}  // namespace

Kernel narrow_rows_kernel(const SoftmaxConfig& config) {
  const int threads = config.block_threads();
  const int values = config.tuning.values;
  return trace("softmax", {.target = config.target, .threads = threads}, [&](Arguments& args) {
    const GlobalTensor x = args.tensor("x", config.dtype, 1);
    const GlobalTensor y = args.tensor("y", config.dtype, 1);
    const Value scale = args.scalar("scale", f32);
    const Value width = args.scalar("width", i32);
    const int vector = 16 / byte_width(config.dtype);
    const SharedTensor run("rows", config.dtype, {std::int64_t{config.rows_per_block()} * values});
    const TileLayout one_vector = TileLayout::coalesced({vector}, 1, vector);

    const Value first = block::index() * config.rows_per_block() * width;
    const Value length = min(x.extent(0) - first, width * config.rows_per_block());
    const Value vectors = length / vector;
    const Value last = vectors * vector + thread::index();
    const auto vector_of = [&](const GlobalTensor& all, const Value& i) {
      return assume_vectors(all, first, vectors * vector).window({vector}, {i * vector});
    };
    grid::wait_for_previous();
    grid::allow_next();
    for (const Value i : range(thread::index(), vectors, threads))
      cp_async::copy(run.tile({vector}, {i}), vector_of(x, i), one_vector);
    cp_async::commit();
    when(last < length, [&] { store(run(last), load(x(first + last))); });
    cp_async::wait();
    block::sync();

    const auto each_row = [&](int least, int most) {
      for (const Value start : range(thread::index() * width, length, threads * width))
        normalise(config, run, start, width, scale, least, most);
    };
    if (values > narrow_step) {
      each_row(values - narrow_step, values);
    } else {
      when(
          width <= values / 2, [&] { each_row(0, values / 2); },
          [&] { each_row(values / 2, values); });
    }

    block::sync();
    for (const Value i : range(thread::index(), vectors, threads))
      store(vector_of(y, i), load(run.tile({vector}, {i}), one_vector));
    when(last < length, [&] { store(y(first + last), load(run(last))); });
  });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::softmax
