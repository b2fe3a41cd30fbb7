#include "sim/matrix.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

namespace lanewise::inline LANEWISE_ABI::detail::sim {
namespace {

using Four [[gnu::vector_size(16), gnu::aligned(4), gnu::may_alias]] = float;
using FourIntegers [[gnu::vector_size(16)]] = std::int32_t;

const Four* in_fours(const float* row) { return reinterpret_cast<const Four*>(row); }

/// What its exponent field stands for; 0 for a zero.
float power_of(float value, float least_normal) {
  const auto power = std::bit_cast<float>(std::bit_cast<std::uint32_t>(value) & 0x7f800000U);
  return value == 0 ? 0 : std::max(power, least_normal);
}

Matrix powers_of(Matrix matrix) {
  const int mantissa_bits = type_row(matrix.type()).format.mantissa_bits;
  const float least_normal = ir::as_float(matrix.type(), ir::Bits{1} << mantissa_bits);
  for (float& value : std::span(matrix[0], matrix.rows() * matrix.depth()))
    value = power_of(value, least_normal);
  return matrix;
}

}  // namespace

void Matrix::set_word(std::size_t row, std::size_t word, ir::Bits bits) {
  const std::size_t count = depth_ / 8;
  for (float& value : std::span((*this)[row] + word * count, count)) {
    const ir::Bits own = ir::truncated(type_, bits);
    value =
        is_float(type_) ? ir::as_float(type_, own) : static_cast<float>(ir::as_integer(type_, own));
    bits >>= bit_width(type_);
  }
}

DotProduct::DotProduct(const Matrix& a, const Matrix& b, bool is_short) : a_(a), b_(b) {
  if (is_short) powers_ = {powers_of(a), powers_of(b)};
}

ir::Bits DotProduct::operator()(ir::Bits before, std::size_t row, std::size_t column) const {
  const Four* left = in_fours(a_[row]);
  const Four* right = in_fours(b_[column]);
  Four sums{};
  for (std::size_t k = 0; k < a_.depth() / 4; ++k) sums += left[k] * right[k];
  const float added = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  // Of bytes, that sum is exact.
  if (is_integer(a_.type()))
    return ir::truncated(i32, before + static_cast<ir::Bits>(static_cast<std::int64_t>(added)));
  const float total = ir::as_float(f32, before) + added;
  const bool is_short = !powers_.empty() && std::isfinite(total);
  return ir::float_bits(f32, is_short ? short_sum(ir::as_float(f32, before), row, column) : total);
}

/// As an H100 does it: the products and the accumulator are cut off 13 bits below the largest of
/// their exponents, and so is their sum below its own. A product's is the sum of its factors'.
float DotProduct::short_sum(float before, std::size_t row, std::size_t column) const {
  constexpr int kept_bits = 13;
  const std::size_t fours = a_.depth() / 4;
  Four most{};
  for (std::size_t k = 0; k < fours; ++k) {
    const Four power = in_fours(powers_[0][row])[k] * in_fours(powers_[1][column])[k];
    most = power > most ? power : most;
  }
  const float largest = std::max({most[0], most[1], most[2], most[3], power_of(before, 0x1p-126F)});
  if (largest == 0) return 0;
  const double unit = std::ldexp(double{largest}, -kept_bits);
  // No product is as small as this lets pass.
  const auto per_unit = static_cast<float>(std::min(1 / unit, 0x1p100));
  FourIntegers units{};
  for (std::size_t k = 0; k < fours; ++k)
    units += __builtin_convertvector(in_fours(a_[row])[k] * in_fours(b_[column])[k] * per_unit,
                                     FourIntegers);
  const double all = std::trunc(before / unit) + (units[0] + units[1] + units[2] + units[3]);
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(all * unit));
  return std::bit_cast<float>(bits & ~0U << (23 - kept_bits));
}

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
