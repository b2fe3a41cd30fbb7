#pragma once

// An FP8 cache becomes the queries' type on its way through shared memory, so that neither the
// queries nor the weights are rounded to FP8.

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

/// A stream of keys or of values as wgmma reads it. If they are FP8, a role of its own widens them.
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
        pipeline_->buffer(name, SharedLayout::swizzled(config.dtype, {config.tile_keys, width})));
  }

  void widen_next() {
    const SharedTensor from = stream_->wait();
    const Pipeline::Stage stage = pipeline_.value().acquire();
    widen(stages_.value()[stage.index], from);
    fence_async_shared();
    stage.full.arrive();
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
