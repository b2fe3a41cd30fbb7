#pragma once

#include <lanewise/dsl/copy_shared.hpp>
#include <lanewise/dsl/mma.hpp>
#include <lanewise/kit/gemm/weight_packing.hpp>

#include <array>
#include <cstdint>
#include <map>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::kit {

/// One warp's reader of a unit in shared memory.
class PackedUnit {
 public:
  /// `words` is its u32s, and `type` f16 or bf16.
  PackedUnit(const WeightPacking& packing, const SharedTensor& words, DType type,
             CallSite site = {})
      : packing_(packing), words_(words), type_(type) {
    detail::at(site);
  }

  /// Takes all of it into registers now. Otherwise `weights` reads what it needs.
  void read_all() {
    for (int group = 0; group < WeightPacking::unit_columns / packing_.group; ++group)
      parameters_of(group);
    for (const int half : {0, 1}) read_half(half);
  }

  /// The weights of columns from 16 `step`, in `warp::mma_a_layout`. Each is its exact value,
  /// times the scale rounded to its type, rounded. Take the steps in order.
  [[nodiscard]] Tile weights(int step) {
    read_half(step / 4);
    const int group = step * WeightPacking::step_columns / packing_.group;
    if (group_ != group) read_group(group);
    const Value& word = codes_.at(step / 4).at(static_cast<std::size_t>(step % 4));
    const DType type = packing_.is_mxfp4 ? bf16 : type_;
    std::vector<Value> registers;
    for (unsigned i = 0; i < 4; ++i) {
      const Value exact = packing_.is_mxfp4 ? fma_halves(type, as_tiny_bf16s(word, i),
                                                         twice(type, 0x1p126F), twice(type, -0.0F))
                                            : fma_halves(type, as_whole_numbers(word >> 4 * i),
                                                         twice(type, 1), offsets_.at(i % 2));
      registers.push_back(fma_halves(type, exact, scales_.at(i % 2), twice(type, -0.0F)));
    }
    const Shape shape{WeightPacking::unit_rows, WeightPacking::step_columns};
    return Tile(warp::mma_a_layout(shape, type_), detail::unpacked(registers, type)).to(type_);
  }

 private:
  static std::uint32_t twice(DType type, float number) {
    return static_cast<std::uint32_t>(detail::ir::float_bits(type, number)) * 0x10001U;
  }
  /// The power of two at which a mantissa counts in ones.
  [[nodiscard]] std::uint32_t whole_numbers() const {
    return twice(type_, type_ == f16 ? 1024 : 128);
  }

  /// That, plus the lowest 4 bits of each half.
  [[nodiscard]] Value as_whole_numbers(const Value& word) const {
    return detail::pure(detail::Opcode::and_or, u32,
                        {word, constant(u32, 0x000f000fU), constant(u32, whole_numbers())});
  }

  /// Each is 2^-126 of its value.
  static Value as_tiny_bf16s(const Value& word, unsigned i) {
    if (i < 3) return word << 3 * i & 0x81c081c0U;
    return (word << 1 & 0x80008000U) | (word >> 5 & 0x01000100U) | (word >> 4 & 0x00c000c0U);
  }

  [[nodiscard]] std::vector<Value> read(const Value& first, int count) const {
    return detail::load_vector(words_(first), count, constant(boolean, true), constant(u32, 0));
  }

  void read_half(int half) {
    if (!codes_.contains(half))
      codes_.emplace(half, read((warp_threads * half + thread::lane()) * 4, 4));
  }

  const std::vector<Value>& parameters_of(int group) {
    const int line = packing_.is_mxfp4 ? 0 : group;
    if (!parameters_.contains(line))
      parameters_.emplace(line, read(WeightPacking::weight_words + line * WeightPacking::unit_rows +
                                         (thread::lane() >> 2) * 2,
                                     2));
    return parameters_.at(line);
  }

  void read_group(int group) {
    group_ = group;
    scales_.clear();
    offsets_.clear();
    for (const Value& word : parameters_of(group)) {
      if (packing_.is_mxfp4) {
        scales_.push_back((word >> 8 * group & 255) * 0x00800080U);
        continue;
      }
      const Value scale = (word & ~15U).bitcast(f32).to(type_);
      scales_.push_back(detail::packed(std::array{scale, scale})[0]);
      offsets_.push_back((word & 15) * 0x10001U + (whole_numbers() | 0x80008000U));
    }
  }

  WeightPacking packing_;
  SharedTensor words_;
  DType type_;
  int group_ = -1;
  /// The words that have been read, by half of the unit and by line.
  std::map<int, std::vector<Value>> codes_;
  std::map<int, std::vector<Value>> parameters_;
  /// Pairs of halves, for rows r and r + 8.
  std::vector<Value> scales_;
  std::vector<Value> offsets_;
};

}  // namespace lanewise::inline LANEWISE_ABI::kit
