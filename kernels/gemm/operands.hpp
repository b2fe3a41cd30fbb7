#pragma once

// The main loop: A and the Bs on their way through shared memory, and their product.

#include "gemm/matrices.hpp"

#include <lanewise/dsl.hpp>

#include <vector>

namespace lanewise::kernels {

inline constexpr std::int64_t tile_k = 64;

inline std::int64_t stage_bytes(const GemmTuning& tuning) {
  return (tuning.tile_m + own_b_rows(tuning)) * tile_k * 2;
}

/// For a kernel that stores by TMA if it can.
inline TensorOptions output_options(const GemmConfig& config) {
  return config.stores_by_tma ? TensorOptions() : TensorOptions{.contiguous_axis = std::nullopt};
}

/// What stages and output buffers can share; the rest is for barriers and alignment.
inline constexpr std::int64_t buffer_room = max_shared_bytes(Target::sm_90a) - 1024;

/// The Bs lie side by side, so one product covers them all and each thread gets matching columns
/// of each. In a pair, each block has half of them.
class Operands {
 public:
  /// Declares A and the Bs.
  Operands(const GemmConfig& config, Arguments& args, const PipelineOptions& options)
      : pipeline("operands", options),
        a(pipeline.buffer("a", SharedLayout::swizzled(config.dtype, {config.tuning.tile_m, tile_k},
                                                      config.a_axis))),
        b(pipeline.buffer("b",
                          SharedLayout::swizzled(config.dtype, {own_b_rows(config.tuning), tile_k},
                                                 config.b_axis))),
        inputs_(config, args),
        for_a_{.multicast = options.multicast && config.tuning.cluster_axis == 1,
               .pair = is_pair(config.tuning)},
        for_b_{.multicast = options.multicast && config.tuning.cluster_axis == 0,
               .pair = for_a_.pair} {}

  [[nodiscard]] Value k_tiles() const { return ceil_div(inputs_.depth(), tile_k); }

  /// In one thread. Steps past the end of K give zeros.
  void fetch(const TileIndex& tile, const Loop<>& steps) {
    for (const Value k : steps) {
      pipeline.produce([&](const Pipeline::Stage& stage) {
        for_each_copy(tile, k, stage.index,
                      [&](const auto& to, const auto& from, const auto& options) {
                        tma::load(to, from, stage.full, options);
                      });
      });
    }
  }

  /// Has the first steps' data come from memory while the previous kernel ends. More than two
  /// would delay the real loads, which queue behind them.
  void prefetch(const TileIndex& tile, const Value& first_step) const {
    for (const Value k : range(first_step, first_step + 2)) {
      for_each_copy(tile, k, constant(i32, 0),
                    [](const auto& to, const auto& from, const auto& options) {
                      tma::prefetch(to, from, options);
                    });
    }
  }

  Pipeline pipeline;
  SharedTensor a;
  SharedTensor b;

 private:
  using Copy =
      std::function<void(const SharedTensor&, const GlobalTensor&, const tma::LoadOptions&)>;

  void for_each_copy(const TileIndex& tile, const Value& k, const Value& stage,
                     const Copy& copy) const {
    const auto copy_b = [&](const SharedTensor& to, int weight, const Value& index) {
      copy(to, inputs_.tile(1 + weight, tile.batch, to.shape(), index, k), for_b_);
    };
    if (!for_b_.pair) {
      const Shape each{b.shape()[1] / inputs_.weights(), tile_k};
      for (int i = 0; i < inputs_.weights(); ++i) copy_b(b[stage].tile(each, {i, 0}), i, tile.n);
    } else if (inputs_.weights() == 1) {
      copy_b(b[stage], 0, 2 * tile.n + cluster::rank());
    } else {
      when(
          cluster::rank() == 0, [&] { copy_b(b[stage], 0, tile.n); },
          [&] { copy_b(b[stage], 1, tile.n); });
    }
    copy(a[stage], inputs_.tile(0, tile.batch, {a.shape()[1], tile_k}, tile.m, k), for_a_);
  }

  Matrices inputs_;
  tma::LoadOptions for_a_;
  tma::LoadOptions for_b_;
};

/// One warpgroup's product, a stage at a time. One step is always in flight, so whatever the
/// warpgroup does between calls overlaps it.
class Product {
 public:
  /// Starts on the first stage, for group `part` of `rows` rows of A.
  Product(Operands& operands, std::int64_t rows, const Value& part)
      : operands_(&operands), part_(part), sums_({rows, operands.b.shape()[1]}) {
    issue(false);
  }

  void step() {
    issue(true);
    warpgroup::wait(1);
    operands_->pipeline.release();
  }

  Tile finish() {
    const Tile sums = sums_.wait();
    operands_->pipeline.release();
    return sums;
  }

 private:
  void issue(bool accumulate) {
    const Value stage = operands_->pipeline.wait();
    warpgroup::mma(sums_, operands_->a[stage].tile({sums_.shape()[0], tile_k}, {part_, 0}),
                   operands_->b[stage], {.accumulate = accumulate});
  }

  Operands* operands_;
  Value part_;
  Accumulator sums_;
};

}  // namespace lanewise::kernels
