#pragma once

#include "levels/block/fetching_code.hpp"
#include "levels/block/pass.hpp"
#include "levels/scalar_functions.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

/// The operands of an element-by-element step, brought to one rank.
class Operands {
 public:
  explicit Operands(const std::vector<BlockOperand>& operands);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const std::vector<int>& steps() const { return steps_; }
  /// At least `most_pattern_steps`, unless they are all patterns.
  [[nodiscard]] int pattern_steps() const { return pattern_steps_; }
  [[nodiscard]] const BlockState& block(std::size_t i) const {
    return *std::get<State>(operands_.at(i));
  }
  /// Just before the step is taken.
  [[nodiscard]] DType result_type(const ScalarFunction& function) const;
  [[nodiscard]] Tile apply(const ScalarFunction& function, const TileLayout& layout) const;

  /// The function also gets, last, whether the element is not padding.
  [[nodiscard]] Tile apply_knowing_padding(const ScalarFunction& function,
                                           const TileLayout& layout) const;

 private:
  [[nodiscard]] std::vector<TileOperand> tiles_in(const TileLayout& layout) const;

  std::vector<std::variant<State, Operand>> operands_;
  std::vector<int> steps_;
  Shape shape_;
  int pattern_steps_ = 0;
};

/// Counts a negative one from the end, of the shape with `added` more axes.
int checked_axis(int axis, const Shape& shape, int added = 0);
State with_rank(State state, std::size_t rank);
/// With the shape's rank, once it is checked to broadcast to it. `what` names that in an error.
State broadcast_to(const BlockOperand& value, const Shape& shape, DType scalar_type,
                   const char* what);

/// Gives a dot step its contents: a b, plus c unless that is null.
void multiply(BlockState& result, const BlockState& a, const BlockState& b, const BlockState* c);

}  // namespace lanewise::inline LANEWISE_ABI::levels
