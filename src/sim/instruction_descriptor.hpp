#pragma once

#include "sim/step.hpp"

#include <fmt/format.h>

#include <array>
#include <optional>

namespace lanewise::inline LANEWISE_ABI::detail::sim {

/// What the bits of a tcgen05.mma's instruction descriptor say, under its kind.
struct InstructionDescriptor {
  InstructionDescriptor(const Step& step, Bits bits)
      : transposes_a((bits >> 15 & 1U) != 0),
        transposes_b((bits >> 16 & 1U) != 0),
        blocks(step.op().attribute<unsigned>(0)),
        columns((bits >> 17 & 63U) * 8) {
    const auto require = [&](bool holds, const char* rule) {
      if (!holds)
        step.fault(step.first_lane(),
                   fmt::format("wrong instruction descriptor {:#010x}: {}", bits, rule));
    };
    const auto kind = step.op().attribute<DType>(1);
    const bool is_scaled = step.op().opcode == Opcode::tcgen05_scaled;
    require((bits & (is_scaled ? 0x80000040U : 0xe0800040U)) == 0, "reserved bits are set");
    require((bits & 0x600fU) == 0, "only dense, plain products are simulated");
    const auto of_a = type_of(kind, bits >> 7 & 7U);
    const auto of_b = type_of(kind, bits >> 10 & 7U);
    require(of_a && of_b && (of_a == of_b || bit_width(kind) == 8),
            "its kind does not take these types of A and B");
    a_type = of_a.value_or(kind);
    b_type = of_b.value_or(kind);
    require((bits >> 24 & 31U) * 16 == TensorMemory::rows * blocks, "M must be 128 for each block");
    require(columns > 0 && columns <= 256 && columns % (Bits{8} * blocks) == 0,
            "N must be up to 256, and a multiple of 8 for each block");
    require(!is_integer(kind) || columns == 8 || columns % (Bits{16} * blocks) == 0,
            "for integers, N must be a multiple of 16 for each block");
    require(!transposes_a || step.op().opcode == Opcode::tcgen05_shared,
            "an A in tensor memory cannot be transposed");
    require(is_half(kind) || (!transposes_a && !transposes_b),
            "only 16-bit operands are simulated transposed");
    if (!is_scaled) {
      require((bits >> 4 & 3U) == (is_integer(kind) ? 2 : 1),
              "only f32 and i32 sums are simulated");
      return;
    }
    scale = (bits >> 23 & 1U) != 0 ? e8m0 : e4m3;
    require(scale == step.op().attribute<DType>(2), "its kind does not take this type of scale");
    scales_per_row = kind != e2m1 ? 1 : scale == e8m0 ? 2 : 4;
    first_a_scale = bits >> 29 & 3U;
    first_b_scale = bits >> 4 & 3U;
    require((first_a_scale | first_b_scale) % scales_per_row == 0,
            "a row's scales must be aligned within their word");
  }

  /// The same for just the products of one kind.
  [[nodiscard]] Bits kind() const {
    return Bits{is_integer(a_type)} | scales_per_row << 1 |
           static_cast<Bits>(bit_width(a_type)) << 4;
  }

  DType a_type = f16;
  DType b_type = f16;
  bool transposes_a;
  bool transposes_b;
  unsigned blocks;
  Bits columns;
  std::optional<DType> scale;
  Bits scales_per_row = 0;
  Bits first_a_scale = 0;
  Bits first_b_scale = 0;

 private:
  static std::optional<DType> type_of(DType kind, Bits code) {
    if (code > 2) return std::nullopt;
    using Codes = std::array<std::optional<DType>, 3>;
    if (is_half(kind)) return Codes{f16, bf16}[code];
    if (is_fp8(kind)) return Codes{e4m3, e5m2}[code];
    if (is_integer(kind)) return Codes{u8, i8}[code];
    return code == (kind == tf32 ? 2 : 1) ? std::optional(kind) : std::nullopt;
  }
};

}  // namespace lanewise::inline LANEWISE_ABI::detail::sim
