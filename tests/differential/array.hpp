#pragma once

#include "differential/numbers.hpp"

#include <lanewise/layout/layout.hpp>

namespace lanewise::test::differential {

struct Array {
  DType type;
  Shape shape;
  std::vector<Number> elements{};
  /// For a product, which may be summed together with what is added to it: each sum's terms' size.
  std::vector<Number> sizes{};

  /// By NumPy's broadcasting.
  [[nodiscard]] std::size_t place(const Shape& at) const {
    std::int64_t index = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis)
      index = index * shape[axis] + (shape[axis] == 1 ? 0 : at[at.size() - shape.size() + axis]);
    return static_cast<std::size_t>(index);
  }
  const Number& operator[](const Shape& at) const { return elements[place(at)]; }
};

template <class Visit>
void for_each_place(const Shape& shape, const Visit& visit) {
  Shape at(shape.size());
  for (std::int64_t left = detail::element_count(shape); left > 0; --left) {
    visit(at);
    for (std::size_t axis = at.size(); axis-- > 0;) {
      if (++at[axis] < shape[axis]) break;
      at[axis] = 0;
    }
  }
}

inline std::int64_t as_index(const Number& x) {
  if (!x.is_exact()) throw Undefined();
  return static_cast<std::int64_t>(std::min(x.value, 1e18L));
}

inline Number applied_to(Elementwise function, DType type, std::initializer_list<Number> operands) {
  return applied(function, type, operands);
}

}  // namespace lanewise::test::differential
