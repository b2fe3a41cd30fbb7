#include "support/scale_blocks.hpp"

namespace lanewise::inline LANEWISE_ABI::support {

ScaleBlock scale_block_of(const Checks& checks, Named scales, std::int64_t rows,
                          std::int64_t columns, bool is_transposed) {
  const TensorView& view = scales.view;
  const bool is_micro = ScaleBlock::is_micro(view.dtype());
  if (!is_micro && view.dtype() != f32 && !is_half(view.dtype()))
    checks.refuse("'{}' is {} but must be f32, f16 or bf16, or for MX e8m0, or for NVFP4 e4m3",
                  scales.name, to_string(view.dtype()));
  if (view.size() == 1 && !is_micro) return {};
  const int width = ScaleBlock::columns_of(view.dtype());
  const auto fits = [&](ScaleBlock block) {
    return view.rank() >= 2 &&
           view.extent(is_transposed ? -1 : -2) == ScaleBlock::count(rows, block.rows) &&
           view.extent(is_transposed ? -2 : -1) == ScaleBlock::count(columns, block.columns);
  };
  const auto text = [&](ScaleBlock block) {
    const std::int64_t down = ScaleBlock::count(rows, block.rows);
    const std::int64_t across = ScaleBlock::count(columns, block.columns);
    return to_string(is_transposed ? Dims{across, down} : Dims{down, across});
  };
  if (is_micro) {
    if (fits({1, width})) return {1, width};
    checks.refuse(
        "'{}' is {}, which serves {} elements along K, so it must be {}, not {}; give the "
        "scales in plain rows and columns",
        scales.name, to_string(view.dtype()), width, text({1, width}), to_string(view.shape()));
  }
  constexpr int side = ScaleBlock::side;
  for (const ScaleBlock block : {ScaleBlock{0, 0}, {1, 0}, {1, side}, {side, side}}) {
    if (fits(block)) return block;
  }
  checks.refuse(
      "'{}' has shape {} but must be one number; {} for each {}; or {} or {} for blocks of 128 "
      "along K; any batches or groups come before those two axes",
      scales.name, to_string(view.shape()), text({1, 0}), is_transposed ? "column" : "row",
      text({1, side}), text({side, side}));
}

void check_scales_reach(const Checks& checks, Named scales, DType type) {
  if (scales.view.dtype() == e4m3 && bit_width(type) != 4)
    checks.refuse("'{}' is e4m3, whose range is too small to scale {}; use e2m1, or other scales",
                  scales.name, to_string(type));
}

}  // namespace lanewise::inline LANEWISE_ABI::support
