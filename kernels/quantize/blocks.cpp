#include "quantize/blocks.hpp"

#include <lanewise/kit/quantize.hpp>
#include <lanewise/levels.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::quantize {
namespace {

/// This block's tile.
struct Own {
  Own(const GlobalTensor& x, Shape tile) : shape(std::move(tile)) {
    const Value tiles_across = ceil_div(x.extent(2), shape[1]);
    const Value tiles_down = ceil_div(x.extent(1), shape[0]);
    across = block::index() % tiles_across;
    down = block::index() / tiles_across % tiles_down;
    batch = block::index() / tiles_across / tiles_down;
  }

  [[nodiscard]] GlobalTensor of(const GlobalTensor& matrices) const {
    return matrices[batch].tile(shape, {down, across});
  }
  [[nodiscard]] GlobalTensor scales_of(const GlobalTensor& scales, int rows, int columns) const {
    return scales[batch].tile(
        {rows == 0 ? 1 : shape[0] / rows, columns == 0 ? 1 : shape[1] / columns},
        {rows == 0 ? constant(i32, 0) : down, columns == 0 ? constant(i32, 0) : across});
  }

  Shape shape;
  Value batch;
  Value down;
  Value across;
};

Value further_scale(const BlockArguments& rest) {
  return rest.empty() ? constant(f32, 1)
                      : load(std::get<GlobalTensor>(rest[0]).tile({1}, {0})).to(f32).item();
}

Block magnitudes(const Block& x) { return x.to(f32).map(kit::magnitude_of); }

Block scales_for(const Block& peaks, const Value& further, DType type, DType scale_type) {
  return peaks.map(
      [&](const Value& peak) { return kit::scale_for(peak / further, type, scale_type); });
}

Block quantized(const Block& x, const Block& scales, const Value& further, DType type) {
  return map(
      [&](const Value& each, const Value& scale) {
        return kit::quantized(each, scale.to(f32) * further, type);
      },
      x, scales);
}

}  // namespace

const BlockKernel& quantizing_blocks() {
  static const BlockKernel kernel(
      "quantize_blocks",
      [](const GlobalTensor& x, const GlobalTensor& out, const GlobalTensor& scales, int rows,
         int columns, const BlockArguments& rest) {
        const Own own(x, tile_for(rows));
        const Value further = further_scale(rest);
        const Shape counts{own.shape[0] / rows, own.shape[1] / columns};
        const Block parts = load(own.of(x)).to(f32).reshaped({own.shape[0], counts[1], columns});
        const Block peaks = rows == 1 ? magnitudes(parts).max(2) : magnitudes(parts).max(2).max(0);
        const Block found = scales_for(peaks, further, out.dtype(), scales.dtype());
        store(own.of(out), quantized(parts, found, further, out.dtype()).reshaped(own.shape));
        store(own.scales_of(scales, rows, columns), found.reshaped(counts));
      });
  return kernel;
}

const BlockKernel& dequantizing() {
  static const BlockKernel kernel("dequantize", [](const GlobalTensor& x, const GlobalTensor& out,
                                                   const GlobalTensor& scales, int rows,
                                                   int columns, const BlockArguments& rest) {
    const Own own(x, tile_for(rows));
    const std::int64_t across = columns == 0 ? 1 : own.shape[1] / columns;
    const Block parts =
        load(own.of(x)).to(f32).reshaped({own.shape[0], across, own.shape[1] / across});
    const Block factors = load(own.scales_of(scales, rows, columns)).to(f32) * further_scale(rest);
    store(own.of(out), (parts * factors.unsqueeze(2)).reshaped(own.shape));
  });
  return kernel;
}

const BlockKernel& finding_peaks() {
  static const BlockKernel kernel(
      "quantize_peaks", [](const GlobalTensor& x, const GlobalTensor& peaks) {
        const Own own(x, tile_for(128));
        atomic::max(own.scales_of(peaks, 0, 0), max(magnitudes(load(own.of(x))).max(1).max(0), 0));
      });
  return kernel;
}

const BlockKernel& quantizing_by_peaks() {
  static const BlockKernel kernel(
      "quantize_tensor",
      [](const GlobalTensor& x, const GlobalTensor& out, const GlobalTensor& scales,
         const GlobalTensor& peaks, const BlockArguments& rest) {
        const Own own(x, tile_for(1));
        const Value further = further_scale(rest);
        const Block scale = scales_for(load(own.scales_of(peaks, 0, 0)), further, out.dtype(), f32);
        store(own.of(out), quantized(load(own.of(x)).to(f32), scale, further, out.dtype()));
        store(own.scales_of(scales, 0, 0), scale, (own.down | own.across) == 0);
      });
  return kernel;
}

const BlockKernel& quantizing_rows() {
  static const BlockKernel kernel("quantize_rows", [](const GlobalTensor& x,
                                                      const GlobalTensor& out,
                                                      const GlobalTensor& scales, int height,
                                                      int width, const BlockArguments& rest) {
    const Value tiles_down = ceil_div(x.extent(1), height);
    const auto part = [&](const GlobalTensor& matrices, std::int64_t columns, const Operand& i) {
      return matrices[block::index() / tiles_down].tile({height, columns},
                                                        {block::index() % tiles_down, i});
    };
    const Value parts = ceil_div(x.extent(2), width);
    const Value further = further_scale(rest);
    // The first part stays in registers, and the cache serves the others again.
    const Block first = load(part(x, width, 0)).to(f32);
    BlockVar peaks(magnitudes(first).max(1));
    for (const Value i : range(1, parts))
      peaks = max(peaks, magnitudes(load(part(x, width, i))).max(1));
    const Block scale = scales_for(peaks, further, out.dtype(), f32);
    store(part(out, width, 0), quantized(first, scale, further, out.dtype()));
    for (const Value i : range(1, parts))
      store(part(out, width, i),
            quantized(load(part(x, width, i)).to(f32), scale, further, out.dtype()));
    store(part(scales, 1, 0), scale);
  });
  return kernel;
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::quantize
