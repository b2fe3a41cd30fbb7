#pragma once

#include "lesson.hpp"

namespace lesson {

inline void check_softmax(const lanewise::DeviceTensor& x, const lanewise::DeviceTensor& y) {
  const auto width = static_cast<std::size_t>(x.extent(1));
  const Numbers values = x.read();
  Numbers totals(values.size() / width);
  for (std::size_t i = 0; i < values.size(); ++i) totals[i / width] += std::exp(values[i]);
  check("the softmax", y, [&](auto i) { return std::exp(values[i]) / totals[i / width]; });
}

}  // namespace lesson
