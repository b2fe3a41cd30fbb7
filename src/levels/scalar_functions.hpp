#pragma once

#include <lanewise/dsl/reduce.hpp>
#include <lanewise/dsl/tile.hpp>
#include <lanewise/levels/arithmetic.hpp>

namespace lanewise::inline LANEWISE_ABI::levels {

using detail::ScalarFunction;

ScalarFunction scalar_function(detail::Elementwise function);

/// At least one operand is a tile.
Tile for_each_element(const ScalarFunction& function, const std::vector<TileOperand>& operands);

/// Stands for a value that is not known here.
inline Value unknown_value(DType type) {
  return detail::emit(detail::Opcode::undefined, {}, {}, {u32})[0].to(type);
}

/// Any value as a u64, and back.
inline Value to_word(const Value& value) {
  return (is_float(value.dtype()) ? value.bitcast(detail::bits_type(value.dtype())) : value)
      .to(u64);
}
inline Value from_word(const Value& word, DType type) {
  return is_float(type) ? word.to(detail::bits_type(type)).bitcast(type) : word.to(type);
}

/// For `explain`, about the line being traced.
inline void note(std::string text, bool is_loss = false) {
  detail::Tracer& tracer = detail::at();
  tracer.module.notes.push_back({tracer.location, std::move(text), is_loss});
}

/// At least 32 bits wide.
DType type_to_sum(DType type);

enum class Reduction : std::uint8_t { sum, max, min };
Combine combine_of(Reduction reduction);
Value identity_of(Reduction reduction, DType type);

/// If the term is a product of floats, it is not rounded first. So nothing else may use it.
Value plus_product(const Value& total, const Value& term);
/// In short chains of those.
Value sum_of_products(std::span<const Value> terms);

}  // namespace lanewise::inline LANEWISE_ABI::levels
