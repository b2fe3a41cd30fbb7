#pragma once

// A and the Bs on their way through shared memory, for the kernels that load by TMA.

#include "gemm/arguments.hpp"

#include <lanewise/kit/gemm.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {

/// The Bs lie side by side, so one product covers them all and each thread gets matching columns
/// of each. In a pair, each block has half of them.
class Operands {
 public:
  /// Declares A and the Bs.
  Operands(const GemmConfig& config, Arguments& args, const PipelineOptions& options)
      : tile_k(kit::stage_k(config.dtype)),
        pipeline("operands", options),
        a(pipeline.buffer("a", SharedLayout::swizzled(config.dtype, {config.tuning.tile_m, tile_k},
                                                      config.a_axis))),
        b(pipeline.buffer("b",
                          SharedLayout::swizzled(config.dtype, {own_b_rows(config.tuning), tile_k},
                                                 config.b_axis))),
        a_options{.multicast = options.multicast && config.tuning.cluster_axis == 1,
                  .pair = is_pair(config.tuning)},
        b_options{.multicast = options.multicast && config.tuning.cluster_axis == 0,
                  .pair = a_options.pair},
        matrices_(config, args) {}

  [[nodiscard]] Value batches() const { return matrices_.batches(); }
  /// A is number 0.
  [[nodiscard]] Value rows_of(int matrix) const { return matrices_.rows_of(matrix); }
  [[nodiscard]] Value k_tiles() const { return ceil_div(matrices_.k_extent(), tile_k); }

  struct Steps {
    Value first;
    Value count;
  };
  /// One of several even parts of K. With none of its own it has a step past the end.
  [[nodiscard]] Steps part_of_k(const Value& part, const Value& parts) const {
    const Value each = k_tiles() / parts;
    const Value longer = k_tiles() - each * parts;
    return {part * each + min(part, longer), max(each + (part < longer).to(i32), 1)};
  }

  // What step `k` of a tile reads. Steps past the end of K give zeros.
  [[nodiscard]] GlobalTensor a_source(const TileIndex& tile, const Value& k) const {
    return matrices_.tile(0, tile.batch, {a.shape()[1], tile_k}, tile.m, k);
  }
  [[nodiscard]] GlobalTensor b_source(int which, const TileIndex& tile, const Value& k) const {
    return matrices_.tile(1 + which, tile.batch, b_shape(), tile.n, k);
  }
  /// Where one of the Bs goes, outside a pair.
  [[nodiscard]] SharedTensor b_part(const Value& stage, int which) const {
    return b[stage].tile(b_shape(), {which, 0});
  }

  using Copy =
      std::function<void(const SharedTensor&, const GlobalTensor&, const tma::LoadOptions&)>;

  /// All that one step needs, in a pair or not.
  void for_each_copy(const TileIndex& tile, const Value& k, const Value& stage,
                     const Copy& copy) const {
    const auto copy_b = [&](const SharedTensor& to, int which, const Value& n) {
      copy(to, b_source(which, {tile.m, n, tile.batch}, k), b_options);
    };
    if (!b_options.pair) {
      for (int i = 0; i < matrices_.b_count(); ++i) copy_b(b_part(stage, i), i, tile.n);
    } else if (matrices_.b_count() == 1) {
      copy_b(b[stage], 0, 2 * tile.n + cluster::rank());
    } else {
      when(
          cluster::rank() == 0, [&] { copy_b(b[stage], 0, tile.n); },
          [&] { copy_b(b[stage], 1, tile.n); });
    }
    copy(a[stage], a_source(tile, k), a_options);
  }

  /// Has the first steps' data come from memory while the previous kernel ends.
  void prefetch(const TileIndex& tile, const Value& first_step) const {
    // More would delay the real loads, which queue behind them.
    constexpr int prefetched_steps = 2;
    for (const Value k : range(first_step, first_step + prefetched_steps)) {
      for_each_copy(tile, k, constant(i32, 0),
                    [](const auto& to, const auto& from, const auto& options) {
                      tma::prefetch(to, from, options);
                    });
    }
  }

  std::int64_t tile_k;
  Pipeline pipeline;
  SharedTensor a;
  SharedTensor b;
  tma::LoadOptions a_options;
  tma::LoadOptions b_options;

 private:
  [[nodiscard]] Shape b_shape() const {
    return {b.shape()[1] / (b_options.pair ? 1 : matrices_.b_count()), tile_k};
  }

  MatrixArguments matrices_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
