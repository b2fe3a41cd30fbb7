// Checks each kernel of gallery/ against plain loops, on ragged shapes. It runs on the GPU or else
// the simulator; an argument such as sm_100a chooses a simulator. LANEWISE_EXPLAIN=1 shows how each
// was built.

#include "gallery/attention_backward.hpp"
#include "gallery/convolution.hpp"
#include "gallery/dropout.hpp"
#include "gallery/grouped_gemm.hpp"
#include "gallery/layer_norm_backward.hpp"
#include "gallery/linear_attention.hpp"
#include "gallery/routing.hpp"
#include "gallery/selective_scan.hpp"
#include "gallery/top_p.hpp"
#include "gallery/transpose.hpp"
#include "lessons/lesson.hpp"

#include <algorithm>
#include <numeric>

namespace {

using namespace lanewise;
using lesson::Numbers;

/// A tensor with a copy on the host.
struct Sample : DeviceTensor {
  Sample(const Device& device, DType type, const Dims& dims)
      : DeviceTensor(lesson::sample(device, type, dims)), values(read()) {}
  Sample(const Device& device, DType type, const Dims& dims, const Numbers& given)
      : DeviceTensor(device, type, dims, given), values(read()) {}

  template <class... Index>
  double operator()(Index... index) const {
    std::int64_t place = 0;
    int axis = 0;
    ((place += index * stride(axis++)), ...);
    return values.at(static_cast<std::size_t>(place));
  }

  Numbers values;
};

using Element = std::function<double(std::int64_t)>;

double sum_to(std::int64_t count, const Element& term) {
  double sum = 0;
  for (std::int64_t i = 0; i < count; ++i) sum += term(i);
  return sum;
}

Numbers listed(std::int64_t count, const Element& element) {
  Numbers all;
  for (std::int64_t i = 0; i < count; ++i) all.push_back(element(i));
  return all;
}

/// Each element is within `tolerance` of the largest one's size.
void check(const char* claim, const DeviceTensor& tensor, double tolerance,
           const Element& element) {
  const Numbers expected = listed(tensor.size(), element);
  const double size =
      std::abs(std::ranges::max(expected, {}, [](double x) { return std::abs(x); }));
  lesson::check(claim, std::ranges::equal(tensor.read(), expected, [&](double a, double b) {
                  return std::abs(a - b) <= tolerance * size;
                }));
}

void check_layer_norm_backward(const Device& on) {
  constexpr std::int64_t rows = 37, width = 520;
  const Sample dy(on, bf16, {rows, width}), x(on, bf16, {rows, width}), weight(on, bf16, {width});
  const Sample mean(on, f32, {rows, 1}), rstd(on, f32, {rows, 1});
  const DeviceTensor dx(on, f32, {rows, width}), dweight(on, f32, {width}), dbias(on, f32, {width});
  gallery::layer_norm_backward({dy, x, weight, mean, rstd}, {dx, dweight, dbias}, on.stream());
  const auto normal = [&](auto r, auto c) { return (x(r, c) - mean(r)) * rstd(r); };
  const Sample along(on, f32, {rows, 2}, listed(2 * rows, [&](auto i) {
                       return sum_to(width,
                                     [&](auto c) {
                                       return dy(i / 2, c) * weight(c) *
                                              (i % 2 == 0 ? 1 : normal(i / 2, c));
                                     }) /
                              width;
                     }));
  check("LayerNorm's dx", dx, 1e-5, [&](auto i) {
    const std::int64_t r = i / width, c = i % width;
    return (dy(r, c) * weight(c) - along(r, 0) - normal(r, c) * along(r, 1)) * rstd(r);
  });
  check("LayerNorm's dweight", dweight, 1e-5,
        [&](auto c) { return sum_to(rows, [&](auto r) { return dy(r, c) * normal(r, c); }); });
  check("LayerNorm's dbias", dbias, 0,
        [&](auto c) { return sum_to(rows, [&](auto r) { return dy(r, c); }); });
}

void check_dropout(const Device& on) {
  constexpr std::uint64_t seed = 0xfedcba9876543210U;
  const Sample x(on, bf16, {5000});
  const DeviceTensor y(on, bf16, {5000});
  gallery::dropout(x, y, 0.75, seed, on.stream());
  check("dropout", y, 0, [&](auto i) {
    return random_uniform(seed, static_cast<std::uint64_t>(i)) >= 0.75 ? 4 * x(i) : 0;
  });
}

/// A row's columns, greatest first.
std::vector<std::int64_t> ranking(const Sample& x, std::int64_t row) {
  std::vector<std::int64_t> columns(static_cast<std::size_t>(x.extent(1)));
  std::iota(columns.begin(), columns.end(), 0);
  std::ranges::sort(columns, {}, [&](std::int64_t c) { return std::pair(-x(row, c), c); });
  return columns;
}

void check_routing(const Device& on) {
  constexpr std::int64_t tokens = 21, k = 6;
  const Sample logits(on, bf16, {tokens, 160});
  const DeviceTensor weights(on, f32, {tokens, k}), experts(on, i32, {tokens, k});
  gallery::route(logits, weights, experts, on.stream());
  const auto expert = [&](std::int64_t i) {
    return ranking(logits, i / k)[static_cast<std::size_t>(i % k)];
  };
  const auto share = [&](std::int64_t i) { return std::exp(logits(i / k, expert(i))); };
  check("the experts chosen", experts, 0, [&](auto i) { return static_cast<double>(expert(i)); });
  check("their weights", weights, 1e-5,
        [&](auto i) { return share(i) / sum_to(k, [&](auto j) { return share(i / k * k + j); }); });
}

void check_top_p(const Device& on) {
  constexpr std::int64_t rows = 9, width = 300;
  const Sample signs(on, f32, {rows * width});
  const Sample probabilities(on, f32, {rows, width},
                             listed(rows * width, [&](auto i) { return (signs(i) + 1) / 256; }));
  const DeviceTensor picks(on, i32, {rows});
  gallery::sample_top_p(probabilities, picks, 0.6, 7, on.stream());
  check("top-p sampling", picks, 0, [&](auto row) {
    const std::vector<std::int64_t> columns = ranking(probabilities, row);
    double mass = 0;
    for (auto column = columns.begin(); mass < 0.6; ++column) mass += probabilities(row, *column);
    double left = mass * random_uniform(7, static_cast<std::uint64_t>(row));
    return static_cast<double>(*std::ranges::find_if(
        columns, [&](auto c) { return (left -= probabilities(row, c)) < 0; }));
  });
}

void check_grouped_gemm(const Device& on) {
  constexpr std::int64_t rows = 200, n = 72, k = 136;
  const Sample x(on, bf16, {50, k}), weights(on, bf16, {3, n, k}), experts(on, i32, {2}, {2, 0});
  const Sample tokens(on, i32, {rows},
                      listed(rows, [](auto i) { return static_cast<double>(i * 7 % 51 - 1); }));
  const DeviceTensor out(on, f32, {rows, n});
  gallery::grouped_gemm(x, weights, tokens, experts, out, on.stream());
  check("a grouped GEMM", out, 1e-6, [&](auto i) {
    const auto token = static_cast<std::int64_t>(tokens(i / n));
    const auto expert = static_cast<std::int64_t>(experts(i / n / 128));
    return token < 0 ? 0
                     : sum_to(k, [&](auto j) { return x(token, j) * weights(expert, i % n, j); });
  });
}

/// Element `i` of a [S,D] times b [S,D] transposed, in the first head.
double score(const Sample& a, const Sample& b, std::int64_t i) {
  const std::int64_t length = a.extent(1);
  return sum_to(a.extent(2), [&](auto d) { return a(0, i / length, d) * b(0, i % length, d); });
}

void check_attention_backward(const Device& on) {
  constexpr std::int64_t s = 152, d = 64;
  constexpr double scale = 0.125;
  const Sample q(on, bf16, {1, s, d}), k(on, bf16, {1, s, d}), v(on, bf16, {1, s, d}),
      d_out(on, bf16, {1, s, d});
  const auto matrix = [&](const Element& element) {
    return Sample(on, f32, {s, s}, listed(s * s, element));
  };
  const Sample weights =
      matrix([&](auto i) { return i % s <= i / s ? std::exp(score(q, k, i) * scale) : 0; });
  const Sample lse(on, f32, {1, s}, listed(s, [&](auto r) {
                     return std::log(sum_to(s, [&](auto c) { return weights(r, c); }));
                   }));
  const Sample p = matrix([&](auto i) { return weights(i / s, i % s) / std::exp(lse(0, i / s)); });
  const Sample dp = matrix([&](auto i) { return score(d_out, v, i); });
  const Sample delta(on, f32, {1, s}, listed(s, [&](auto r) {
                       return sum_to(s, [&](auto c) { return p(r, c) * dp(r, c); });
                     }));
  const auto ds = [&](auto r, auto c) { return p(r, c) * (dp(r, c) - delta(0, r)) * scale; };
  const DeviceTensor dq(on, f32, {1, s, d}, Numbers(s * d)), dk(on, f32, {1, s, d}),
      dv(on, f32, {1, s, d});
  gallery::attention_backward({q, k, v, d_out, lse, delta, dq, dk, dv}, scale, on.stream());
  check("attention's dQ", dq, 0.01,
        [&](auto i) { return sum_to(s, [&](auto c) { return ds(i / d, c) * k(0, c, i % d); }); });
  check("attention's dK", dk, 0.01,
        [&](auto i) { return sum_to(s, [&](auto r) { return ds(r, i / d) * q(0, r, i % d); }); });
  check("attention's dV", dv, 0.01, [&](auto i) {
    return sum_to(s, [&](auto r) { return p(r, i / d) * d_out(0, r, i % d); });
  });
}

void check_linear_attention(const Device& on) {
  constexpr std::int64_t s = 150, d = 128;
  const Sample q(on, f16, {1, s, d}), k(on, f16, {1, s, d}), v(on, f16, {1, s, d});
  const Sample scores(on, f32, {s, s}, listed(s * s, [&](auto i) { return score(q, k, i); }));
  const DeviceTensor out(on, f32, {1, s, d});
  gallery::linear_attention(q, k, v, out, on.stream());
  check("linear attention", out, 1e-3, [&](auto i) {
    return sum_to(i / d + 1, [&](auto c) { return scores(i / d, c) * v(0, c, i % d); });
  });
}

void check_selective_scan(const Device& on) {
  constexpr std::int64_t channels = 3, states = 16, length = 296;
  const Sample u(on, bf16, {1, channels, length}), delta(on, bf16, {1, channels, length}),
      a(on, f32, {channels, states});
  const Sample b(on, bf16, {1, states, length}), c(on, bf16, {1, states, length});
  const DeviceTensor y(on, f32, {1, channels, length});
  gallery::selective_scan(u, delta, a, b, c, y, on.stream());
  Numbers h(states);
  check("a selective scan", y, 1e-4, [&](auto i) {
    const std::int64_t channel = i / length, t = i % length;
    return sum_to(states, [&](auto n) {
      double& own = h[static_cast<std::size_t>(n)];
      own = (t == 0 ? 0 : own * std::exp(delta(0, channel, t) * a(channel, n))) +
            delta(0, channel, t) * u(0, channel, t) * b(0, n, t);
      return own * c(0, n, t);
    });
  });
}

void check_convolution(const Device& on) {
  constexpr std::int64_t height = 9, width = 11, channels = 72, filters = 24;
  const Sample x(on, bf16, {2, height, width, channels}), w(on, bf16, {filters, 3, 3, channels});
  const DeviceTensor y(on, f32, {2 * height * width, filters});
  gallery::convolve(x, w, y, on.stream());
  check("a convolution", y, 1e-6, [&](auto i) {
    const std::int64_t pixel = i / filters;
    return sum_to(9, [&](auto tap) {
      const std::int64_t row = pixel / width % height + tap / 3 - 1,
                         column = pixel % width + tap % 3 - 1;
      if (row < 0 || row >= height || column < 0 || column >= width) return 0.0;
      return sum_to(channels, [&](auto c) {
        return x(pixel / width / height, row, column, c) * w(i % filters, tap / 3, tap % 3, c);
      });
    });
  });
}

void check_transpose(const Device& on) {
  const Sample x(on, bf16, {72, 200});
  const DeviceTensor y(on, bf16, {200, 72});
  gallery::transpose(x, y, on.stream());
  check("a transpose", y, 0, [&](auto i) { return x(i % 72, i / 72); });
}

}  // namespace

int main(int argc, char** argv) {
  const Device device = argc > 1 ? Device::simulator(parse_target(argv[1])) : lesson::device();
  for (const auto check_one : {check_layer_norm_backward, check_dropout, check_routing, check_top_p,
                               check_grouped_gemm, check_attention_backward, check_linear_attention,
                               check_selective_scan, check_convolution, check_transpose})
    check_one(device);
}
