#include "sim/shared_operand.hpp"

#include "sim/check/checks.hpp"

#include <cstring>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

SharedOperand::SharedOperand(Bits descriptor, const Part& part)
    : part_(part),
      start_((descriptor & 0x3fffU) << 4),
      leading_((descriptor >> 16 & 0x3fffU) << 4),
      stride_((descriptor >> 32 & 0x3fffU) << 4),
      row_bytes_(std::array<Bits, 4>{16, 128, 64, 32}[descriptor >> 62]) {}

/// 16 bytes at a time: along K, or along the rows if those are contiguous, as only those of 16-bit
/// elements can be. Whatever the type, `k` counts 16 bits.
template <class Visit>
void SharedOperand::for_each_run(const Visit& visit) const {
  const Bits window = Bits{part_.rank} << rank_shift;
  for (Bits row = 0; row < part_.rows; row += part_.transposed ? 8 : 1) {
    for (Bits k = 0; k < 16; k += part_.transposed ? 1 : 8)
      visit(row, k, window | swizzled(start_ + offset(part_.first_row + row, k), row_bytes_));
  }
}

Bits SharedOperand::offset(Bits row, Bits k) const {
  const bool is_swizzled = row_bytes_ > 16;
  if (!part_.transposed) {
    return row / 8 * stride_ + row % 8 * row_bytes_ + k / 8 * (is_swizzled ? 16 : leading_);
  }
  return 2 * row / row_bytes_ * (is_swizzled ? leading_ : stride_) + 2 * row % row_bytes_ +
         k / 8 * (is_swizzled ? stride_ : leading_) + k % 8 * row_bytes_;
}

void SharedOperand::check(const Step& step, const EventPtr& event) const {
  if (!event) return;
  for_each_run([&](Bits, Bits, Bits address) {
    check::access(step, event, step.first_lane(), AccessMode::read, ir::Space::cluster, address,
                  16);
  });
}

Matrix SharedOperand::read(const Step& step) const {
  Matrix matrix(part_.type, part_.rows);
  for_each_run([&](Bits row, Bits k, Bits address) {
    std::array<std::uint32_t, 4> words{};
    std::memcpy(words.data(), step.memory(step.first_lane(), ir::Space::cluster, address, 16), 16);
    for (Bits i = 0; i < 4 && !part_.transposed; ++i) matrix.set_word(row, k / 2 + i, words[i]);
    for (Bits i = 0; i < 8 && part_.transposed; ++i)
      matrix[row + i][k] = ir::as_float(part_.type, words[i / 2] >> (i % 2 * 16) & 0xffffU);
  });
  return matrix;
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
