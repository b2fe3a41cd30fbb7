#pragma once

// An FP8 cache gets 16 bits on its way through shared memory, so that neither the queries nor the
// weights are rounded to FP8.

#include "attention/row_tile.hpp"

namespace lanewise::inline LANEWISE_ABI::kernels::attention {

/// By all the threads of a role.
inline void widen(const SharedTensor& to, const SharedTensor& from) {
  const Shape shape = to.shape();
  const int vector = vector_of(to.dtype());
  const std::int64_t across = std::gcd<std::int64_t>(shape[1] / vector, role::threads());
  if (shape[0] % (role::threads() / across) == 0)
    return store(to,
                 load(from, TileLayout::coalesced(shape, role::threads(), vector)).to(to.dtype()));
  for (const Value row : range(role::thread_index() / across, shape[0], role::threads() / across))
    store(to[row],
          load(from[row], TileLayout::coalesced({shape[1]}, across, vector)).to(to.dtype()));
}

/// Rows of bf16 as multiples of f16. All but what is 2^31 times less than its row's largest is
/// exact.
struct HalfRows {
  explicit HalfRows(const Tile& rows) : HalfRows(rows.to(f32), exponents_of(rows)) {}

  Tile values;
  Tile factors;

 private:
  HalfRows(const Tile& rows, const Tile& exponents)
      : values((rows * power_of_two(254 - exponents)).to(f16)), factors(power_of_two(exponents)) {}

  /// Biased. They take each row's largest to 2^14 or just above.
  static Tile exponents_of(const Tile& rows) {
    const Tile own = rows.map([](const Value& x) { return x.bitcast(u16).to(i32) & 0x7fff; });
    return max((reduce(own, 1, combine::max) >> 7) - 14, 1);
  }
  static Tile power_of_two(const Tile& exponents) {
    return exponents.map([](const Value& exponent) { return (exponent << 23).bitcast(f32); });
  }
};

/// A stream of keys or of values as wgmma reads it. If they are FP8, a role of its own widens them
/// to f16, which takes a quarter of the instructions that bf16 would.
class WidenedStream {
 public:
  static constexpr int widening_warps = 4;

  /// Make it before `block::specialize`.
  WidenedStream(const std::string& name, KeyStream& stream, const AttentionConfig& config,
                int width)
      : stream_(&stream) {
    if (!config.cache_dtype) return;
    pipeline_.emplace(name, PipelineOptions{.stages = 1,
                                            .read_by = Reader::wgmma,
                                            .helping_threads = widening_warps * warp_threads - 1});
    stages_.emplace(
        pipeline_->buffer(name, SharedLayout::swizzled(f16, {config.tile_keys, width})));
  }

  void widen_next() {
    const SharedTensor from = stream_->wait();
    const Pipeline::Stage stage = pipeline_.value().acquire();
    widen(stages_.value()[stage.index], from);
    fence_async_shared();
    stage.full.arrive();
    // The stream expects wgmma to read it, and so orders nothing itself.
    warp::sync();
    stream_->release();
  }

  SharedTensor wait() { return pipeline_ ? stages_.value()[pipeline_->wait()] : stream_->wait(); }
  void release() { pipeline_ ? pipeline_->release() : stream_->release(); }

 private:
  KeyStream* stream_;
  std::optional<Pipeline> pipeline_;
  std::optional<SharedTensor> stages_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::attention
