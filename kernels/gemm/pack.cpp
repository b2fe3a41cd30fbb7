// Writes the layout of <lanewise/kit/gemm/weight_packing.hpp>, with a thread for each word.

#include "gemm/pack.hpp"

#include <lanewise/dsl.hpp>

namespace lanewise::inline LANEWISE_ABI::kernels::gemm {
namespace {

using kit::WeightPacking;

/// The 4 bits that are stored. Signed weights move up by 8, as their zero points do.
Value code_of(const Value& weight) {
  if (is_float(weight.dtype())) return weight.bitcast(u4).to(u32);
  const int offset = is_signed_integer(weight.dtype()) ? 8 : 0;
  return min(max(weight.to(i64) + offset, 0), 15).to(u32);
}

/// In the half word of register `i`.
Value placed(const Value& code, std::size_t i, bool is_mxfp4) {
  if (!is_mxfp4) return code << 4 * i;
  Value bits = constant(u32, 0);
  for (std::size_t bit = 0; bit < 4; ++bit)
    bits |= (code >> bit & 1) << WeightPacking::e2m1_bits.at(i).at(bit);
  return bits;
}

}  // namespace

Kernel pack_kernel(const PackConfig& config) {
  const WeightPacking& packing = config.packing;
  return trace(
      "pack_4bit", {.target = config.target, .threads = packing.unit_words()},
      [&](Arguments& args) {
        const TensorOptions any_view{.contiguous_axis = std::nullopt};
        const GlobalTensor weights = args.tensor("weights", config.weights, 2, any_view);
        const GlobalTensor scales = args.tensor("scales", config.scales, 2, any_view);
        std::optional<GlobalTensor> zeros;
        if (config.zeros) zeros.emplace(args.tensor("zeros", *config.zeros, 2, any_view));
        const Value group_size = args.scalar("group_size", i32);
        const GlobalTensor units = args.tensor("packed", u32, 3);
        const Value down = block::index() / units.extent(1);
        const Value across = block::index() % units.extent(1);
        const Value first_row = down * WeightPacking::unit_rows;
        const Value first_column = across * WeightPacking::unit_columns;
        const Value word = thread::index();
        const auto element = [](const GlobalTensor& tensor, const Value& row, const Value& column) {
          return load(tensor(row, column), column < tensor.extent(1));
        };
        const auto write = [&](const Value& bits) { store(units(down, across, word), bits); };

        const auto write_weights = [&] {
          const Value lane = word / 4 % warp_threads;
          const Value step = word / (4 * warp_threads) * 4 + word % 4;
          Value bits = constant(u32, 0);
          for (std::size_t i = 0; i < 8; ++i) {
            const Value row = first_row + lane / 4 + i % 2 * 8;
            const Value column = first_column + step * WeightPacking::step_columns + lane % 4 * 2 +
                                 (i / 2 % 2 * 8 + i / 4);
            bits |= placed(code_of(element(weights, row, column)), i % 4, packing.is_mxfp4)
                    << i / 4 * 16;
          }
          write(bits);
        };
        const auto write_parameters = [&] {
          const Value own = word - WeightPacking::weight_words;
          const Value row = first_row + own % WeightPacking::unit_rows / 2 + own % 2 * 8;
          const Value group =
              (first_column + own / WeightPacking::unit_rows * packing.group) / group_size;
          if (packing.is_mxfp4) {
            Value bits = constant(u32, 0);
            for (int i = 0; i < 4; ++i)
              bits |= element(scales, row, group + i).bitcast(u8).to(u32) << 8 * i;
            return write(bits);
          }
          const Value offset = constant(i64, is_signed_integer(config.weights) || !zeros ? 8 : 0);
          const Value zero = zeros ? element(*zeros, row, group).to(i64) + offset : offset;
          write((element(scales, row, group).to(f32).bitcast(u32) & ~15U) |
                min(max(zero, 0), 15).to(u32));
        };
        grid::wait_for_previous();
        grid::allow_next();
        when(word < WeightPacking::weight_words, write_weights, write_parameters);
      });
}

}  // namespace lanewise::inline LANEWISE_ABI::kernels::gemm
