#pragma once

// The main loop: A and the Bs on their way through shared memory, and their product.

#include "gemm/kernel.hpp"

#include <lanewise/dsl.hpp>

#include <vector>

namespace lanewise::kernels {

inline constexpr std::int64_t tile_k = 64;

inline std::int64_t stage_bytes(const GemmTuning& tuning) {
  return (tuning.tile_m + tuning.tile_n) * tile_k * 2;
}

/// What stages and output buffers can share; the rest is for barriers and alignment.
inline constexpr std::int64_t buffer_room = max_shared_bytes(Target::sm_90a) - 1024;

/// The Bs lie side by side, so one product covers them all and each thread gets matching columns
/// of each.
class Operands {
 public:
  /// Declares A and the Bs.
  Operands(const GemmConfig& config, Arguments& args, const PipelineOptions& options)
      : pipeline("operands", options),
        a(pipeline.buffer("a", SharedLayout::swizzled(config.dtype, {config.tuning.tile_m, tile_k},
                                                      config.a_axis))),
        b(pipeline.buffer("b", SharedLayout::swizzled(config.dtype, {config.tuning.tile_n, tile_k},
                                                      config.b_axis))),
        shares_a_(options.multicast && config.tuning.cluster_axis == 1),
        shares_b_(options.multicast && config.tuning.cluster_axis == 0) {
    inputs_.push_back(args.tensor("a", config.dtype, 3, {.contiguous_axis = 1 + config.a_axis}));
    for (const char* name : config.gate ? std::vector{"w_gate", "w_up"} : std::vector{"b"})
      inputs_.push_back(args.tensor(name, config.dtype, 3, {.contiguous_axis = 1 + config.b_axis}));
  }

  [[nodiscard]] Value k_tiles() const { return ceil_div(inputs_[0].extent(2), tile_k); }

  /// In one thread. Steps past the end of K give zeros.
  void fetch(const TileIndex& tile, const Loop<>& steps) {
    for (const Value k : steps) {
      pipeline.produce([&](const Pipeline::Stage& stage) {
        for_each_copy(tile, k, stage.index, [&](const auto& to, const auto& from, bool multicast) {
          tma::load(to, from, stage.full, {.multicast = multicast});
        });
      });
    }
  }

  /// Has the first steps' data come from memory while the previous kernel ends. More than two
  /// would delay the real loads, which queue behind them.
  void prefetch(const TileIndex& tile, const Value& first_step) const {
    for (const Value k : range(first_step, first_step + 2)) {
      for_each_copy(tile, k, constant(i32, 0),
                    [](const auto& to, const auto& from, bool multicast) {
                      tma::prefetch(to, from, {.multicast = multicast});
                    });
    }
  }

  Pipeline pipeline;
  SharedTensor a;
  SharedTensor b;

 private:
  using Copy = std::function<void(const SharedTensor&, const GlobalTensor&, bool multicast)>;

  void for_each_copy(const TileIndex& tile, const Value& k, const Value& stage,
                     const Copy& copy) const {
    const auto part = [&](std::size_t input, std::int64_t rows, const Value& index) {
      return inputs_[input][tile.batch].window({rows, tile_k}, {index * rows, k * tile_k});
    };
    const std::int64_t columns = b.shape()[1] / (std::ssize(inputs_) - 1);

    for (std::size_t i = 1; i < inputs_.size(); ++i)
      copy(b[stage].tile({columns, tile_k}, {i - 1, 0}), part(i, columns, tile.n), shares_b_);
    copy(a[stage], part(0, a.shape()[1], tile.m), shares_a_);
  }

  std::vector<GlobalTensor> inputs_;
  bool shares_a_;
  bool shares_b_;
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
