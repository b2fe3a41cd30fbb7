#include "quantize/call.hpp"

#include "quantize/blocks.hpp"
#include "support/staging.hpp"

#include <bit>

namespace lanewise::inline LANEWISE_ABI {
namespace kernels::quantize {
namespace {

using namespace support;

/// What both directions check. It gives x, out and the scales, each with a batch axis.
std::vector<LaunchArgument> as_batches(const Checks& checks, const TensorView& x,
                                       const TensorView& out, const TensorView& scales) {
  checks.shape({"out", out}, x.shape(), "the shape of 'x'");
  const TensorView all = scales.size() == 1 ? TensorView(scales.data(), scales.dtype(), {1, 1, 1})
                                            : padded_to(scales, 3);
  const std::int64_t batches = padded_to(x, 3).extent(0);
  if (all.rank() > 3 || (all.extent(0) != batches && all.extent(0) != 1))
    checks.refuse("'scales' has shape {} but 'x' has {} matrices", to_string(scales.shape()),
                  batches);
  return {padded_to(x, 3), padded_to(out, 3),
          broadcast(all, {batches, all.extent(1), all.extent(2)})};
}

void launch(const BlockKernel& kernel, const Shape& tile, std::vector<LaunchArgument> arguments,
            std::initializer_list<LaunchArgument> more,
            const std::optional<TensorView>& global_scale, const Stream& stream) {
  const auto x = std::get<TensorView>(arguments[0].content());
  arguments.insert(arguments.end(), more);
  if (global_scale) arguments.emplace_back(as_line(*global_scale));
  const std::int64_t blocks = x.extent(0) * ceil_div(x.extent(1), tile[0]) *
                              (tile[1] == 0 ? 1 : ceil_div(x.extent(2), tile[1]));
  if (blocks > 0) kernel.launch(stream, blocks, arguments);
}

void check_matrices(const Checks& checks, Named wide, Named narrow,
                    const std::optional<TensorView>& global_scale) {
  if (wide.view.rank() != 3) checks.rank(wide, 2, "[M,K], or a batch axis before them");
  checks.float_type(wide);
  const DType type = narrow.view.dtype();
  if (!is_fp8(type) && type != e2m1 && type != i8 && type != i4)
    checks.refuse("'{}' is {} but must be e4m3, e5m2, e2m1, i8 or i4", narrow.name,
                  to_string(type));
  if (!global_scale) return;
  checks.float_type({"global_scale", *global_scale});
  if (global_scale->size() != 1)
    checks.refuse("'global_scale' has shape {} but must be one number",
                  to_string(global_scale->shape()));
}

/// Rows of up to 8192 are read once. Transposed ones come many at a time.
Shape rows_at_once(const TensorView& x) {
  if (x.stride(-2) == 1 && x.stride(-1) != 1) return {32, 256};
  const auto width = static_cast<std::int64_t>(
      std::bit_ceil(static_cast<std::uint64_t>(std::clamp<std::int64_t>(x.extent(-1), 128, 8192))));
  return {std::max<std::int64_t>(4096 / width, 1), width};
}

}  // namespace
}  // namespace kernels::quantize

void quantize(const TensorView& x, const TensorView& out, const TensorView& scales,
              const Stream& stream, const QuantizeOptions& options) {
  using namespace kernels::quantize;
  constexpr Checks checks("quantize");
  if (options.scaling > Scaling::nv)
    checks.refuse("there is no scaling number {}", static_cast<int>(options.scaling));
  const auto [block, scale_type] = scaling_rows.at(static_cast<std::size_t>(options.scaling));
  check_matrices(checks, {"x", x}, {"out", out}, options.global_scale);
  Dims counts = x.shape();
  counts[x.rank() - 2] = ScaleBlock::count(x.extent(-2), block.rows);
  counts[x.rank() - 1] = ScaleBlock::count(x.extent(-1), block.columns);
  if (scales.size() != 1 || TensorView(nullptr, f32, counts).size() != 1)
    checks.shape({"scales", scales}, counts, "that of this scaling");
  if (scales.dtype() != scale_type)
    checks.refuse("'scales' is {} but this scaling's are {}", to_string(scales.dtype()),
                  to_string(scale_type));
  check_scales_reach(checks, {"scales", scales}, out.dtype());
  const std::vector<LaunchArgument> matrices = as_batches(checks, x, out, scales);
  checks.outputs({{"out", out}, {"scales", scales}},
                 {{"x", x}, {"global_scale", options.global_scale}});

  if (block.columns > 0)
    return launch(quantizing_blocks(), tile_for(block.rows), matrices, {block.rows, block.columns},
                  options.global_scale, stream);
  if (block.rows == 1) {
    const Shape tile = rows_at_once(x);
    return launch(quantizing_rows(), {tile[0], 0}, matrices, {tile[0], tile[1]},
                  options.global_scale, stream);
  }
  if (x.size() == 0) return fill(scales, std::bit_cast<std::uint32_t>(1.0F), stream);
  Temporaries temporaries(stream);
  const TensorView peaks = temporaries.dense(f32, {scales.size(), 1, 1});
  fill(peaks, 0, stream);
  launch(finding_peaks(), tile_for(ScaleBlock::side), {matrices[0], peaks}, {}, {}, stream);
  launch(quantizing_by_peaks(), tile_for(1), matrices, {peaks}, options.global_scale, stream);
}

void dequantize(const TensorView& x, const TensorView& scales, const TensorView& out,
                const Stream& stream, const DequantizeOptions& options) {
  using namespace kernels::quantize;
  constexpr Checks checks("dequantize");
  check_matrices(checks, {"out", out}, {"x", x}, options.global_scale);
  const std::vector<LaunchArgument> matrices = as_batches(checks, x, out, scales);
  const ScaleBlock block = scale_block_of(checks, {"scales", scales}, x.extent(-2), x.extent(-1));
  checks.outputs({{"out", out}},
                 {{"x", x}, {"scales", scales}, {"global_scale", options.global_scale}});
  launch(dequantizing(), tile_for(block.rows), matrices, {block.rows, block.columns},
         options.global_scale, stream);
}

}  // namespace lanewise::inline LANEWISE_ABI
