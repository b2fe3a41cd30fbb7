#pragma once

#include "levels/block/pass.hpp"
#include "levels/scalar_functions.hpp"

namespace lanewise::inline LANEWISE_ABI::levels {

/// The operands of an element-by-element step, brought to one rank.
class Operands {
 public:
  explicit Operands(const std::vector<BlockOperand>& operands);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] const std::vector<int>& steps() const { return steps_; }
  [[nodiscard]] const Sources& sources() const { return sources_; }
  /// Null for a scalar.
  [[nodiscard]] const BlockState* state(std::size_t i) const {
    const State* found = std::get_if<State>(&operands_.at(i));
    return found != nullptr ? found->get() : nullptr;
  }
  /// Just before the step is taken.
  [[nodiscard]] DType result_type(const ScalarFunction& function) const;
  [[nodiscard]] Tile apply(const ScalarFunction& function, const TileLayout& layout) const;
  [[nodiscard]] TileOperand tile(std::size_t i, const TileLayout& layout) const;

 private:
  std::vector<std::variant<State, Operand>> operands_;
  std::vector<int> steps_;
  Shape shape_;
  Sources sources_;
};

/// Counts a negative one from the end, of the shape with `added` more axes.
int checked_axis(int axis, const Shape& shape, int added = 0);
State with_rank(State state, std::size_t rank);
/// With the shape's rank, once it is checked to broadcast to it. `what` names that in an error.
State broadcast_to(const BlockOperand& value, const Shape& shape, DType scalar_type,
                   const char* what);

/// `extent` positions from `start`. Those outside the Block can hold anything.
Block slice_of(const State& state, int axis, std::int64_t start, std::int64_t extent);
/// Each element's position along an axis, in a Block that broadcasts to the shape.
Block positions_along(const Shape& shape, int axis);

/// Gives a dot step its contents: a b, plus c unless that is null.
void multiply(BlockState& result, const BlockState& a, const BlockState& b, const BlockState* c);

}  // namespace lanewise::inline LANEWISE_ABI::levels
