#pragma once

// The library's ops in float64, on row-major numbers.

#include <lanewise/version.hpp>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace lanewise::inline LANEWISE_ABI::reference {

using Numbers = std::vector<double>;

Numbers reference_softmax(const Numbers& x, std::size_t width);
/// a [M,K] times b [N,K] transposed.
Numbers reference_product(const Numbers& a, const Numbers& b, std::size_t m, std::size_t n);
Numbers reference_swiglu(const Numbers& x, const Numbers& gate, const Numbers& up, std::size_t m,
                         std::size_t n);

struct AttentionProblem {
  std::int64_t batch;
  std::int64_t heads;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t head_dim;
};

Numbers reference_attention(const Numbers& q, const Numbers& k, const Numbers& v,
                            const AttentionProblem& problem, bool causal, double scale);
/// dQ, dK and dV of one head with no mask, for any `out` and `lse`.
std::vector<Numbers> reference_attention_backward(const Numbers& q, const Numbers& k,
                                                  const Numbers& v, const Numbers& out,
                                                  const Numbers& lse, const Numbers& d_out);

}  // namespace lanewise::inline LANEWISE_ABI::reference
