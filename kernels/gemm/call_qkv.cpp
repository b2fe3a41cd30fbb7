#include "gemm/call.hpp"

#include <lanewise/ops/decoding.hpp>

#include <algorithm>

namespace lanewise::inline LANEWISE_ABI {

bool kernels::gemm::GemmCall::join(const std::array<TensorView, 3>& weights) {
  constexpr int few_rows = 64, tile_columns = 64, least_k_of_a_block = 256;
  const auto fit = [&](std::int64_t columns) {
    return std::ranges::all_of(weights, [&](const TensorView& part) {
      return part.extent(1) > 0 && part.extent(1) % columns == 0 && tma_can_load(part, 2);
    });
  };
  if (shape_.cores != TensorCores::wgmma || config_.transposed || config_.empty_sum ||
      config_.b_axis != 1 || repacks_ != decltype(repacks_){})
    return false;
  if (!is_forced_ && shape_.m > 0 && shape_.m <= few_rows && fit(tile_columns)) {
    // Each multiprocessor holds two of these blocks.
    const std::int64_t blocks =
        std::min(std::int64_t{2} * device_->multiprocessors() / (shape_.n / tile_columns),
                 shape_.k / least_k_of_a_block);
    choose(GemmTuning{.tile_m = static_cast<int>(ceil_div(shape_.m, 16) * 16),
                      .tile_n = tile_columns,
                      .schedule = GemmSchedule::split_k,
                      .cluster = blocks >= 4   ? 4
                                 : blocks >= 2 ? 2
                                               : 1,
                      .swapped = true});
  }
  config_.joined = config_.tuning.schedule == GemmSchedule::split_k && config_.tuning.splits == 1 &&
                   fit(config_.columns());
  joined_ = config_.joined ? &weights : nullptr;
  return config_.joined;
}

void gemm_qkv(const TensorView& x, const TensorView& w_q, const TensorView& w_k,
              const TensorView& w_v, const TensorView& out, const Stream& stream,
              const QkvOptions& options) {
  constexpr support::Checks checks("gemm_qkv");
  checks.rank({"x", x}, 2, "[M,K]");
  checks.half_type(x.dtype());
  std::int64_t columns = 0;
  for (const support::Named weight : {support::Named{"w_q", w_q}, {"w_k", w_k}, {"w_v", w_v}}) {
    checks.rank(weight, 2, "[N,K]");
    checks.shape(weight, {weight.view.extent(0), x.extent(1)}, "[N,K]");
    checks.same_type(weight, {"x", x});
    columns += weight.view.extent(0);
  }
  checks.shape({"out", out}, {x.extent(0), columns}, "[M, the weights' rows]");
  checks.product_gradient({"out", out}, {"x", TensorView(nullptr, x.dtype(), out.shape())});
  checks.floats({{"bias", options.bias}}, {columns}, "[the weights' rows]");
  checks.outputs({{"out", out}},
                 {{"x", x}, {"w_q", w_q}, {"w_k", w_k}, {"w_v", w_v}, {"bias", options.bias}});
  const std::array weights{w_q.unsqueeze(0), w_k.unsqueeze(0), w_v.unsqueeze(0)};
  const TensorView whole(nullptr, x.dtype(), {columns, x.extent(1)});
  GemmOptions own{
      .bias = options.bias, .tuning = options.tuning, .constant_weights = options.constant_weights};
  kernels::gemm::GemmCall call(x, whole.transposed(), out, stream.device(), own);
  if (call.join(weights)) return call.run(stream);
  std::int64_t start = 0;
  for (const TensorView* weight : {&w_q, &w_k, &w_v}) {
    const std::int64_t count = weight->extent(0);
    if (options.bias) own.bias = options.bias->slice(0, start, count);
    gemm(x, weight->transposed(), out.slice(1, start, count), stream, own);
    start += count;
  }
}

}  // namespace lanewise::inline LANEWISE_ABI
