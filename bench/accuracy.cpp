#include "accuracy.hpp"

#include "device_kernels.hpp"
#include "peers.hpp"

#include <lanewise/ops.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lanewise::bench {
namespace {

using Numbers = std::vector<double>;

constexpr std::int64_t sequence_length = 2048;
constexpr std::int64_t sampled_every = 31;

/// One head's result for every sampled query, end to end.
Numbers exact_rows(const Numbers& q, const Numbers& k, const Numbers& v, std::int64_t depth,
                   bool causal) {
  Numbers rows;
  for (std::int64_t query = 0; query < sequence_length; query += sampled_every) {
    Numbers weights;
    for (std::int64_t key = 0; key < (causal ? query + 1 : sequence_length); ++key) {
      const double* own = q.data() + query * depth;
      weights.push_back(std::inner_product(own, own + depth, k.data() + key * depth, 0.0) /
                        std::sqrt(depth));
    }
    const double peak = std::ranges::max(weights);
    for (double& weight : weights) weight = std::exp(weight - peak);
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    rows.resize(rows.size() + static_cast<std::size_t>(depth));
    double* row = &rows.back() + 1 - depth;
    const double* value = v.data();
    for (const double weight : weights) {
      for (std::int64_t i = 0; i < depth; ++i) row[i] += weight / total * *value++;
    }
  }
  return rows;
}

double error_of(const Numbers& all_rows, const Numbers& exact, std::size_t depth) {
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < exact.size(); ++i) {
    error += std::pow(all_rows[i / depth * sampled_every * depth + i % depth] - exact[i], 2);
    norm += exact[i] * exact[i];
  }
  return std::sqrt(error / norm);
}

}  // namespace

bool compare_accuracy(const Stream& stream) {
  constexpr double most_ratio = 1.2;
  bool passed = true;
  for (const std::int64_t depth : {64, 128, 256}) {
    const auto random = [&](std::uint32_t seed) {
      return random_normal(stream, bf16, {1, sequence_length, 1, depth}, seed);
    };
    const DeviceTensor q = random(1);
    const DeviceTensor k = random(2);
    const DeviceTensor v = random(3);
    const DeviceTensor out = random(4);
    const Numbers unit = q.read();
    for (const bool causal : {false, true}) {
      const Call peer = cudnn_attention(stream, {q}, {k}, {v}, {out}, {.causal = causal});
      for (const double deviation : {1, 4, 16}) {
        Numbers queries = unit;
        for (double& element : queries) element *= deviation;
        q.write(queries);
        const Numbers exact = exact_rows(queries, k.read(), v.read(), depth, causal);
        peer(0);
        const double theirs = error_of(out.read(), exact, static_cast<std::size_t>(depth));
        attention(q.transposed(1, 2), k.transposed(1, 2), v.transposed(1, 2), out.transposed(1, 2),
                  stream, {.causal = causal});
        const double ours = error_of(out.read(), exact, static_cast<std::size_t>(depth));
        fmt::print("d{:<4}{:<7} scores' deviation {:<3} error {:.2e}, cudnn {:.2e}, ratio {:.2f}\n",
                   depth, causal ? "causal" : "full", deviation, ours, theirs, ours / theirs);
        passed = passed && ours <= most_ratio * theirs;
      }
    }
  }
  if (!passed) fmt::print("an error is more than {} times cuDNN's\n", most_ratio);
  return passed;
}

}  // namespace lanewise::bench
