#include "reference/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace lanewise::inline LANEWISE_ABI::reference {
namespace {

std::span<const double> row(const Numbers& matrix, std::size_t index, std::size_t width) {
  return std::span(matrix).subspan(index * width, width);
}

double dot(std::span<const double> a, std::span<const double> b) {
  return std::transform_reduce(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

Numbers reference_softmax(const Numbers& x, std::size_t width) {
  Numbers y;
  for (std::size_t r = 0; y.size() < x.size(); ++r) {
    const double row_max = std::ranges::max(row(x, r, width));
    double sum = 0;
    for (const double value : row(x, r, width)) sum += std::exp(value - row_max);
    for (const double value : row(x, r, width)) y.push_back(std::exp(value - row_max) / sum);
  }
  return y;
}

Numbers reference_product(const Numbers& a, const Numbers& b, std::size_t m, std::size_t n) {
  Numbers c(m * n);
  for (std::size_t i = 0; i < c.size(); ++i)
    c[i] = dot(row(a, i / n, a.size() / m), row(b, i % n, b.size() / n));
  return c;
}

Numbers reference_swiglu(const Numbers& x, const Numbers& gate, const Numbers& up, std::size_t m,
                         std::size_t n) {
  Numbers out = reference_product(x, up, m, n);
  const Numbers gates = reference_product(x, gate, m, n);
  for (std::size_t i = 0; i < out.size(); ++i) out[i] *= gates[i] / (1 + std::exp(-gates[i]));
  return out;
}

Numbers reference_attention(const Numbers& q, const Numbers& k, const Numbers& v,
                            const AttentionProblem& problem, bool causal, double scale) {
  const auto head_dim = static_cast<std::size_t>(problem.head_dim);
  Numbers out(q.size(), 0);
  for (std::size_t query = 0; query < q.size() / head_dim; ++query) {
    const auto index = static_cast<std::int64_t>(query);
    const auto first_key = static_cast<std::size_t>(index / problem.queries * problem.keys);
    const std::int64_t seen =
        causal ? index % problem.queries + 1 + problem.keys - problem.queries : problem.keys;
    Numbers scores;
    while (std::ssize(scores) < seen) {
      scores.push_back(scale *
                       dot(row(q, query, head_dim), row(k, first_key + scores.size(), head_dim)));
    }
    const Numbers probabilities = reference_softmax(scores, scores.size());
    for (std::size_t key = 0; key < probabilities.size(); ++key) {
      for (std::size_t d = 0; d < head_dim; ++d)
        out[query * head_dim + d] += probabilities[key] * v[(first_key + key) * head_dim + d];
    }
  }
  return out;
}

std::vector<Numbers> reference_attention_backward(const Numbers& q, const Numbers& k,
                                                  const Numbers& v, const Numbers& out,
                                                  const Numbers& lse, const Numbers& d_out) {
  const std::size_t depth = q.size() / lse.size();
  const std::size_t keys = k.size() / depth;
  const double scale = 1 / std::sqrt(static_cast<double>(depth));
  const Numbers s = reference_product(q, k, lse.size(), keys);
  const Numbers dp = reference_product(d_out, v, lse.size(), keys);
  std::vector<Numbers> d{Numbers(q.size()), Numbers(k.size()), Numbers(v.size())};
  for (std::size_t i = 0; i < lse.size(); ++i) {
    double delta = 0;
    for (std::size_t c = i * depth; c < (i + 1) * depth; ++c) delta += out[c] * d_out[c];
    for (std::size_t j = 0; j < keys; ++j) {
      const double p = std::min(std::exp(s[i * keys + j] * scale - lse[i]), 1.0);
      const double ds = p * (dp[i * keys + j] - delta) * scale;
      for (std::size_t c = 0; c < depth; ++c) {
        d[0][i * depth + c] += ds * k[j * depth + c];
        d[1][j * depth + c] += ds * q[i * depth + c];
        d[2][j * depth + c] += p * d_out[i * depth + c];
      }
    }
  }
  return d;
}

}  // namespace lanewise::inline LANEWISE_ABI::reference
