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
      : tile_k(config.tile_k()),
        pipeline("operands", options),
        a(pipeline.buffer("a", SharedLayout::swizzled(config.dtype, {config.tuning.tile_m, tile_k},
                                                      config.a_axis))),
        b(pipeline.buffer("b", b_layout(config))),
        a_options{.multicast = options.multicast && config.tuning.cluster_axis == 1,
                  .pair = is_pair(config.tuning)},
        b_options{.multicast = options.multicast && config.tuning.cluster_axis == 0,
                  .pair = a_options.pair},
        matrices(
            config, args,
            config.method.copies_operands()
                ? TensorOptions{.vector = elements_in(config.dtype, 16), .ragged = config.ragged}
                : TensorOptions()) {}

  [[nodiscard]] Value k_tiles() const { return ceil_div(matrices.k_extent(), tile_k); }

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
  [[nodiscard]] GlobalTensor a_source(const Work& work, const Value& k) const {
    return matrices.tile(0, work, {a.shape()[1], tile_k}, k);
  }
  [[nodiscard]] GlobalTensor b_source(int which, const Work& work, const Value& k) const {
    return matrices.tile(1 + which, work, b_shape(), k);
  }
  /// Where one of the Bs goes, outside a pair.
  [[nodiscard]] SharedTensor b_part(const Value& stage, int which) const {
    return b[stage].tile(b_shape(), {which, 0});
  }

  using Copy =
      std::function<void(const SharedTensor&, const GlobalTensor&, const tma::LoadOptions&)>;

  /// All that one step needs, in a pair or not.
  void for_each_copy(const Work& work, const Value& k, const Value& stage, const Copy& copy) const {
    const auto copy_b = [&](const SharedTensor& to, int which, const Operand& skipped) {
      copy(to,
           b_source(which,
                    {.batch = work.batch, .place = work.place.moved(0, skipped), .part = work.part},
                    k),
           b_options);
    };
    if (!b_options.pair) {
      for (int i = 0; i < matrices.b_count(); ++i) copy_b(b_part(stage, i), i, 0);
    } else if (matrices.b_count() == 1) {
      copy_b(b[stage], 0, cluster::rank() * b_shape()[0]);
    } else {
      when(cluster::rank() == 0, [&] { copy_b(b[stage], 0, 0); }, [&] { copy_b(b[stage], 1, 0); });
    }
    copy(a[stage], a_source(work, k), a_options);
  }

  /// Has the first steps' data come from memory while the previous kernel ends.
  void prefetch(const Work& work, const Value& first_step) const {
    // More would delay the real loads, which queue behind them.
    constexpr int prefetched_steps = 2;
    for (const Value k : range(first_step, first_step + prefetched_steps)) {
      for_each_copy(work, k, constant(i32, 0),
                    [](const auto& to, const auto& from, const auto& options) {
                      tma::prefetch(to, from, options);
                    });
    }
  }

  /// Starts the Bs of as many steps as there are stages. `Loader` then leaves those out.
  void load_bs_early(const Work& work, const Steps& steps) const {
    tma::LoadOptions options = b_options;
    options.early = true;
    for (const Value step : range(min(steps.count, b.shape()[0]))) {
      for (int i = 0; i < matrices.b_count(); ++i) {
        tma::load(b_part(step, i), b_source(i, work, steps.first + step),
                  pipeline.unused_stage(step).full, options);
      }
    }
  }

  std::int64_t tile_k;
  Pipeline pipeline;
  SharedTensor a;
  SharedTensor b;
  tma::LoadOptions a_options;
  tma::LoadOptions b_options;
  MatrixArguments matrices;

  /// Of one stage.
  static SharedLayout b_layout(const GemmConfig& config) {
    const int rows = own_b_rows(config.tuning);
    if (const auto& packing = config.method.packing)
      return SharedLayout::row_major(
          u64, {rows / kit::WeightPacking::unit_rows, packing->unit_words() / 2});
    return SharedLayout::swizzled(config.b_dtype.value_or(config.dtype), {rows, config.tile_k()},
                                  config.b_axis);
  }

 private:
  [[nodiscard]] Shape b_shape() const {
    return {b.shape()[1] / (b_options.pair ? 1 : matrices.b_count()), b.shape()[2]};
  }
};

/// One unit of a stage's packed weights.
inline kit::PackedUnit unit_of(const GemmConfig& config, const SharedTensor& stage,
                               const Value& index) {
  const kit::WeightPacking packing = config.method.packing.value();
  const SharedLayout words = SharedLayout::row_major(u32, {stage.shape()[0], packing.unit_words()});
  return {packing, relaid(stage, words)[index], config.dtype};
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
