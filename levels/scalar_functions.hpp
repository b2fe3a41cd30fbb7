#pragma once

#include <lanewise/dsl/tile.hpp>
#include <lanewise/levels/arithmetic.hpp>

namespace lanewise::levels {

using detail::ScalarFunction;

ScalarFunction scalar_function(detail::Elementwise function);

/// At least one operand is a tile.
Tile for_each_element(const ScalarFunction& function, const std::vector<TileOperand>& operands);

}  // namespace lanewise::levels
