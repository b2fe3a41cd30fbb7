#include "reference/rows.hpp"

#include <cmath>
#include <numeric>
#include <span>

namespace lanewise::inline LANEWISE_ABI::reference {

Numbers reference_norm(const Numbers& x, const Numbers& weight, const Numbers& bias, bool centres) {
  const auto width = static_cast<double>(weight.size());
  Numbers y = x;
  for (std::size_t first = 0; first < y.size(); first += weight.size()) {
    const std::span row = std::span(y).subspan(first, weight.size());
    const double mean = centres ? std::accumulate(row.begin(), row.end(), 0.0) / width : 0;
    for (double& each : row) each -= mean;
    const double variance = std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / width;
    for (std::size_t i = 0; i < row.size(); ++i)
      row[i] = row[i] / std::sqrt(variance + 1e-5) * weight[i] + (bias.empty() ? 0 : bias[i]);
  }
  return y;
}

Numbers reference_cross_entropy(const Numbers& logits, const Numbers& labels) {
  const std::size_t classes = logits.size() / labels.size();
  const Numbers chances = reference_softmax(logits, classes);
  double total = 0;
  for (std::size_t row = 0; row < labels.size(); ++row)
    total -= std::log(chances[row * classes + static_cast<std::size_t>(labels[row])]);
  return {total / static_cast<double>(labels.size())};
}

Numbers reference_rotary(const Numbers& x, const Numbers& cos, const Numbers& sin,
                         std::size_t width) {
  Numbers y = x;
  for (std::size_t pair = 0; pair < cos.size(); ++pair) {
    const std::size_t a = pair / (width / 2) * width + pair % (width / 2);
    const std::size_t b = a + width / 2;
    y[a] = x[a] * cos[pair] - x[b] * sin[pair];
    y[b] = x[b] * cos[pair] + x[a] * sin[pair];
  }
  return y;
}

}  // namespace lanewise::inline LANEWISE_ABI::reference
