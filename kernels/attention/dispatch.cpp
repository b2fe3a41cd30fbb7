#include "attention/kernel.hpp"
#include "common/staging.hpp"

#include <lanewise/layout/int_tuple.hpp>
#include <lanewise/ops/catalog.hpp>

#include <algorithm>
#include <array>
#include <cmath>

namespace lanewise {
namespace kernels {
namespace {

constexpr std::array head_dimensions{64, 128, 256};

AttentionTuning choose_tuning(std::int64_t head_dimension, bool causal) {
  if (head_dimension == 64) return {.tile_queries = 192, .tile_keys = 128};
  if (head_dimension == 128) return {.tile_queries = 128, .tile_keys = causal ? 128 : 176};
  return {.tile_queries = 128, .tile_keys = 64};
}

AttentionConfig configure(Target target, DType dtype, std::int64_t head_dimension,
                          const AttentionOptions& options) {
  const Checks checks("attention");
  checks.half_type(dtype);
  checks.hopper(target);
  if (std::ranges::find(head_dimensions, head_dimension) == head_dimensions.end()) {
    checks.refuse("the head dimension is {} but must be 64, 128 or 256", head_dimension);
  }
  if (options.scale &&
      (std::isnan(*options.scale) || *options.scale < 0x1p-30F || *options.scale > 0x1p60F)) {
    checks.refuse("the scale is {} but must be from 2^-30 to 2^60", *options.scale);
  }
  const AttentionTuning tuning =
      options.tuning.value_or(choose_tuning(head_dimension, options.causal));
  if ((tuning.tile_queries != 128 && tuning.tile_queries != 192) || tuning.tile_keys < 16 ||
      tuning.tile_keys > 256 || tuning.tile_keys % 16 != 0) {
    checks.refuse("tuning with a {} x {} tile is outside what AttentionTuning allows",
                  tuning.tile_queries, tuning.tile_keys);
  }
  return {.dtype = dtype,
          .head_dimension = static_cast<int>(head_dimension),
          .causal = options.causal,
          .tuning = tuning};
}

}  // namespace

void add_attention_variants(Variants& variants) {
  for (const DType dtype : {bf16, f16}) {
    for (const int head_dimension : head_dimensions) {
      for (const bool causal : {false, true}) {
        variants.emplace_back([=] {
          return catalog::attention(Target::sm_90a, dtype, head_dimension, {.causal = causal});
        });
      }
    }
  }
}

}  // namespace kernels

void attention(const TensorView& q, const TensorView& k, const TensorView& v, const TensorView& out,
               const Stream& stream, const AttentionOptions& options) {
  using namespace kernels;
  const Checks checks("attention");
  checks.rank({"q", q}, 4, "[B,H,Sq,D]");
  checks.rank({"k", k}, 4, "[B,H,Sk,D]");
  const Dims key_shape{q.extent(0), q.extent(1), k.extent(2), q.extent(3)};
  checks.shape({"k", k}, key_shape, "[B,H,Sk,D]");
  checks.shape({"v", v}, key_shape, "[B,H,Sk,D]");
  checks.shape({"out", out}, q.shape(), "[B,H,Sq,D]");
  checks.operands({"out", out}, {{"q", q}, {"k", k}, {"v", v}});
  const AttentionConfig config =
      configure(stream.device().target(), q.dtype(), q.extent(3), options);
  if (out.size() == 0) return;
  const std::int64_t tiles =
      q.extent(0) * q.extent(1) * ceil_div(q.extent(2), config.tuning.tile_queries);
  // The kernel adds positions and counts tiles in 32 bits.
  if (std::max({tiles, q.extent(2), k.extent(2)}) >= std::int64_t{1} << 30) {
    checks.refuse(
        "'q' is {} and 'k' is {}, but lengths and the number of query tiles must be below 2^30",
        to_string(q.shape()), to_string(k.shape()));
  }
  if (k.size() == 0) {
    fill_with_zeros(out, stream);
    return;
  }

  std::size_t bytes = tma_can_store(out) ? 0 : Scratch::bytes_for(out);
  for (const TensorView* input : {&q, &k, &v})
    bytes += tma_can_load(*input) ? 0 : Scratch::bytes_for(*input);
  Scratch scratch(checks, stream, std::nullopt, bytes, {});
  const auto loadable = [&](const TensorView& view) {
    return tma_can_load(view) ? view : scratch.copy_of(view);
  };
  const TensorView result = tma_can_store(out) ? out : scratch.like(out);
  const float scale =
      options.scale.value_or(1 / std::sqrt(static_cast<float>(config.head_dimension)));
  const Function function = stream.device().load(attention_kernel, config);
  function.launch(stream,
                  std::min(function.resident_blocks(), ceil_div(tiles, config.tiles_per_share())),
                  {loadable(q), loadable(k), loadable(v), result, scale});
  if (!tma_can_store(out)) copy(result, out, stream);
}

Kernel catalog::attention(Target target, DType dtype, std::int64_t head_dimension,
                          const AttentionOptions& options) {
  return kernels::attention_kernel(kernels::configure(target, dtype, head_dimension, options));
}

}  // namespace lanewise
