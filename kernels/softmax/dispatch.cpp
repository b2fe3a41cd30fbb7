#include "common/staging.hpp"
#include "softmax/kernel.hpp"

#include <lanewise/layout/int_tuple.hpp>
#include <lanewise/ops/catalog.hpp>

#include <array>
#include <bit>

namespace lanewise {
namespace kernels {
namespace {

/// By increasing capacity. The first that holds a row is used.
constexpr auto tunings = std::to_array<SoftmaxTuning>({
    {1, 8, 1},
    {2, 8, 1},
    {4, 8, 1},
    {8, 8, 1},
    {8, 16, 1},
    {16, 16, 1},
    {32, 16, 1},
    {32, 32, 1},
    {64, 32, 1},
    {128, 32, 1},
    {256, 32, 1},
    {256, 64, 1},
    {128, 64, 4},
    {128, 64, 8},
    {256, 64, 8},
    {256, 64, 16},
});

std::int64_t capacity(const SoftmaxTuning& tuning) {
  return std::int64_t{tuning.threads} * tuning.values * tuning.cluster;
}

/// Only data-centre GPUs have clusters of more than 8 blocks.
bool fits_target(const SoftmaxTuning& tuning, Target target) {
  if (target == Target::sm_80) return tuning.cluster == 1;
  return tuning.cluster <= (target == Target::sm_120 ? 8 : 16);
}

SoftmaxTuning choose_tuning(Target target, std::int64_t width) {
  SoftmaxTuning chosen = tunings[0];
  for (const SoftmaxTuning& tuning : tunings) {
    if (capacity(chosen) < width && fits_target(tuning, target)) chosen = tuning;
  }
  return chosen;
}

void check_type(const Checks& checks, DType dtype) {
  if (!is_float(dtype)) checks.refuse("'x' is {} but must be f32, f16 or bf16", to_string(dtype));
}

SoftmaxConfig configure(Target target, const TensorView& x, const TensorView& y,
                        const SoftmaxOptions& options) {
  const Checks checks("softmax");
  check_type(checks, x.dtype());
  const std::int64_t width = x.extent(1);
  const SoftmaxTuning tuning = options.tuning.value_or(choose_tuning(target, width));
  if (tuning.threads > 1024 || !std::has_single_bit(static_cast<unsigned>(tuning.threads)) ||
      tuning.threads < 1 || tuning.values < 8 || tuning.values > 128 || tuning.values % 8 != 0 ||
      tuning.cluster < 1 || !fits_target(tuning, target) ||
      (tuning.cluster > 1 && tuning.threads < 128)) {
    checks.refuse(
        "tuning of {} threads, {} values and {} blocks is outside what SoftmaxTuning allows on {}",
        tuning.threads, tuning.values, tuning.cluster, to_string(target));
  }
  const int vector = 16 / byte_width(x.dtype());
  const bool aligned =
      width % vector == 0 && x.has_aligned_lines(1, 16) && y.has_aligned_lines(1, 16);
  return {.target = target,
          .dtype = x.dtype(),
          .tuning = tuning,
          .vector = aligned ? vector : 1,
          .streaming = capacity(tuning) < width};
}

/// The view as [rows, width], if its rows are contiguous and evenly spaced.
std::optional<TensorView> as_rows(const TensorView& view) {
  if (view.extent(-1) > 1 && view.stride(-1) != 1) return std::nullopt;
  std::int64_t rows = 1;
  std::int64_t pitch = 0;
  for (int axis = view.rank() - 2; axis >= 0; --axis) {
    if (view.extent(axis) == 1) continue;
    if (rows == 1) pitch = view.stride(axis);
    if (view.stride(axis) != rows * pitch) return std::nullopt;
    rows *= view.extent(axis);
  }
  return TensorView(view.data(), view.dtype(), {rows, view.extent(-1)}, {pitch, 1});
}

}  // namespace

void add_softmax_variants(Target target, Variants& variants) {
  for (const DType dtype : {bf16, f16, f32}) {
    for (const int vector : {16 / byte_width(dtype), 1}) {
      const auto add = [&](const SoftmaxTuning& tuning, bool streaming) {
        variants.emplace_back(
            [=] { return softmax_kernel({target, dtype, tuning, vector, streaming}); });
      };
      for (const SoftmaxTuning& tuning : tunings) {
        if (fits_target(tuning, target)) add(tuning, false);
      }
      add(choose_tuning(target, INT64_MAX), true);
    }
  }
}

}  // namespace kernels

void softmax(const TensorView& x, const TensorView& y, const Stream& stream,
             const SoftmaxOptions& options) {
  using namespace kernels;
  const Checks checks("softmax");
  if (x.rank() == 0) checks.refuse("'x' has no axes, but needs at least one");
  check_type(checks, x.dtype());
  checks.shape({"y", y}, x.shape(), "the shape of x");
  const bool in_place =
      x.data() == y.data() && x.strides() == y.strides() && x.dtype() == y.dtype();
  if (in_place) {
    checks.operands({"y", y}, {});
  } else {
    checks.operands({"y", y}, {{"x", x}});
  }
  if (x.size() == 0) return;

  const Staged input = Staged::input(x, as_rows(x).has_value(), stream);
  const Staged output = Staged::output(y, as_rows(y).has_value(), stream);
  const TensorView from = as_rows(input.view()).value_or(x);
  const TensorView to = as_rows(output.view()).value_or(y);
  const SoftmaxConfig config = configure(stream.device().target(), from, to, options);
  const std::int64_t clusters = ceil_div(from.extent(0), config.rows_per_block());
  stream.device()
      .load(softmax_kernel, config)
      .launch(stream, clusters * config.tuning.cluster, {from, to});
  output.finish(stream);
}

Kernel catalog::softmax(Target target, DType dtype, std::int64_t width) {
  const TensorView rows(nullptr, dtype, {2, width});
  return kernels::softmax_kernel(kernels::configure(target, rows, rows, {}));
}

}  // namespace lanewise
