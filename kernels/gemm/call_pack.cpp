#include "gemm/pack.hpp"
#include "support/checks.hpp"

#include <lanewise/ops/gemm_4bit.hpp>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::gemm {
namespace {

constexpr support::Checks packing_checks("pack_4bit");

kit::WeightPacking packing_for(const TensorView& scales, const PackOptions& options) {
  constexpr int unit = kit::WeightPacking::unit_columns;
  if (options.version != 1)
    packing_checks.refuse("there is no version {} of the layout; this release has 1",
                          options.version);
  if (scales.dtype() == e8m0) return {.is_mxfp4 = true, .group = 32};
  const std::int64_t size = options.group_size;
  if (size != 32 && size != 64 && (size <= 0 || size % unit != 0 || size > support::most_extent))
    packing_checks.refuse("the group size is {} but must be 32, 64 or a multiple of 128", size);
  return {.group = static_cast<int>(std::min<std::int64_t>(size, unit))};
}

}  // namespace
}  // namespace kernels::gemm

TensorView packed_like(const TensorView& weights, const TensorView& scales,
                       const PackOptions& options) {
  const kit::WeightPacking packing = kernels::gemm::packing_for(scales, options);
  kernels::gemm::packing_checks.rank({"weights", weights}, 2, "[N,K]");
  const DType type = packing.is_mxfp4 ? u8 : i32;
  return {nullptr,
          type,
          {weights.extent(0), ceil_div(weights.extent(1), kit::WeightPacking::unit_columns),
           elements_in(type, 4 * packing.words_per_row())}};
}

void pack_4bit(const TensorView& weights, const TensorView& scales, const TensorView& packed,
               const Stream& stream, const PackOptions& options) {
  using kit::WeightPacking;
  const support::Checks& checks = kernels::gemm::packing_checks;
  const TensorView like = packed_like(weights, scales, options);
  const WeightPacking packing = kernels::gemm::packing_for(scales, options);
  const DType type = weights.dtype();
  if (packing.is_mxfp4 ? type != e2m1 && (!is_integer(type) || is_signed_integer(type))
                       : !is_integer(type)) {
    checks.refuse(
        "'weights' is {} and 'scales' {}; give integers with float scales, or e2m1 with e8m0 "
        "scales",
        to_string(type), to_string(scales.dtype()));
  }
  if (weights.extent(0) % WeightPacking::unit_rows != 0)
    checks.refuse("'weights' has {} rows but needs a multiple of 16; pad it with any values",
                  weights.extent(0));
  const std::int64_t group_size = packing.is_mxfp4 ? packing.group : options.group_size;
  const Dims groups{weights.extent(0), ceil_div(weights.extent(1), group_size)};
  const std::string axes = fmt::format("[N,K/{}]", group_size);
  if (!packing.is_mxfp4) checks.float_type({"scales", scales});
  checks.shape({"scales", scales}, groups, axes);
  if (options.zeros) {
    if (packing.is_mxfp4 || !is_integer(options.zeros->dtype()))
      checks.refuse("'zeros' is {}, but only integer weights have zero points, which are integers",
                    to_string(options.zeros->dtype()));
    checks.shape({"zeros", *options.zeros}, groups, axes);
  }
  if (packed.dtype() != like.dtype() || packed.shape() != like.shape() ||
      (packed.size() > 0 && !support::is_row_major(packed)))
    checks.refuse("'packed' is {} but must be row-major {} of shape {}", to_string(packed),
                  to_string(like.dtype()), to_string(like.shape()));
  checks.outputs({{"packed", packed}},
                 {{"weights", weights}, {"scales", scales}, {"zeros", options.zeros}});
  if (packed.size() == 0) return;

  std::vector<LaunchArgument> arguments{weights, scales};
  if (options.zeros) arguments.emplace_back(*options.zeros);
  const TensorView units(
      packed.data(), u32,
      {like.extent(0) / WeightPacking::unit_rows, like.extent(1), packing.unit_words()});
  arguments.insert(arguments.end(), {group_size, units});
  const kernels::gemm::PackConfig config{
      stream.device().target(), packing, type, scales.dtype(),
      options.zeros ? std::optional(options.zeros->dtype()) : std::nullopt};
  stream.device()
      .load(kernels::gemm::pack_kernel, config)
      .launch(stream, units.extent(0) * units.extent(1), arguments);
}

}  // namespace lanewise::inline LANEWISE_ABI
