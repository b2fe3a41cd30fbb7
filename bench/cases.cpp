#include "case_parts.hpp"
#include "seeded.hpp"

#include <lanewise/ops.hpp>
#include <lanewise/ops/gemm_epilogue.hpp>

#include <fmt/format.h>

#include <cmath>

namespace lanewise::bench {

Case softmax_case(DType dtype, std::int64_t rows, std::int64_t width) {
  return {
      fmt::format("softmax/{}/{}x{}", to_string(dtype), rows, width), [=](const Stream& stream) {
        const auto bytes = static_cast<double>(2 * rows * width * byte_width(dtype));
        const std::size_t sets = rotating_sets(bytes);
        const Rotating x = random_sets(stream, sets, dtype, {rows, width});
        const Rotating y = random_sets(stream, sets, dtype, {rows, width});
        const std::vector<Call> calls{[=](std::size_t set) { softmax(x[set], y[set], stream); },
                                      [=](std::size_t set) { copy(x[set], y[set], stream); },
                                      cudnn_softmax(stream, x, y)};
        return checked({{"lanewise", "copy", "cudnn"}, calls, sets, bytes * 1e-9, "GB/s", {x, y}},
                       2, y[0], stream);
      }};
}

Case gemm_case(const Triple& shape, const std::string& family, Transposes transposes,
               std::optional<std::int64_t> batches) {
  // As BLAS names the layouts of row-major A [M,K] and B [K,N].
  const std::string layout =
      family == "gemm" ? ""
                       : fmt::format("/{}{}", transposes.a ? 't' : 'n', transposes.w ? 'n' : 't');
  const std::string prefix = batches ? fmt::format("{}x", *batches) : "";
  return {fmt::format("{}/{}{}{}", family, prefix, fmt::join(shape, "x"), layout),
          [=](const Stream& stream) {
            const auto [m, n, k] = shape;
            const std::int64_t count = batches.value_or(1);
            const std::size_t sets = rotating_sets(static_cast<double>(2 * count * (m + n) * k));
            const auto matrices = [&](std::int64_t rows, std::int64_t columns) {
              return random_sets(stream, sets, bf16,
                                 batches ? Dims{count, rows, columns} : Dims{rows, columns});
            };
            const Rotating a = transposes.a ? matrices(k, m) : matrices(m, k);
            const Rotating w = transposes.w ? matrices(k, n) : matrices(n, k);
            const Rotating out = matrices(m, n);
            const Call ours = [=](std::size_t set) {
              gemm(transposes.a ? a[set].transposed() : TensorView(a[set]),
                   transposes.w ? TensorView(w[set]) : w[set].transposed(), out[set], stream);
            };
            return checked({{"lanewise", "cublas"},
                            {ours, cublas_gemm(stream, a, w, out, transposes)},
                            sets,
                            2e-12 * static_cast<double>(count * m * n * k),
                            "TFLOP/s",
                            {a, w, out}},
                           1, out[0], stream);
          }};
}

Case swiglu_case(const Triple& shape) {
  return {fmt::format("gemm_swiglu/{}", fmt::join(shape, "x")), [=](const Stream& stream) {
            const auto [m, n, k] = shape;
            const std::size_t sets = rotating_sets(static_cast<double>(2 * (m + 2 * n) * k));
            const Rotating x = random_sets(stream, sets, bf16, {m, k});
            const Rotating w = random_sets(stream, sets, bf16, {2 * n, k});
            const Rotating products = random_sets(stream, sets, bf16, {m, 2 * n});
            const Rotating out = random_sets(stream, sets, bf16, {m, n});
            const Call bare = cublas_gemm(stream, x, w, products);
            const Call fused = [=, half = n](std::size_t set) {
              gemm_swiglu(x[set], w[set].slice(0, 0, half), w[set].slice(0, half, half), out[set],
                          stream);
            };
            const Call unfused = [=](std::size_t set) {
              bare(set);
              swiglu_activation(products[set], out[set], stream);
            };
            return checked({{"lanewise", "cublas+activation", "cublas"},
                            {fused, unfused, bare},
                            sets,
                            4e-12 * static_cast<double>(m * n * k),
                            "TFLOP/s",
                            {x, w, out}},
                           1, out[0], stream);
          }};
}

namespace {

/// A user's epilogue with a bias, a ReLU and perhaps a residual, beside the same product with none.
Case epilogue_case(const Triple& shape, bool adds_residual) {
  return {
      fmt::format("epilogue_{}/{}", adds_residual ? "residual" : "bias", fmt::join(shape, "x")),
      [=](const Stream& stream) {
        static const GemmEpilogue layer("layer", [](const Tile& product, const EpilogueInputs& in) {
          return max(product + in[0], 0) + in[1];
        });
        const auto [m, n, k] = shape;
        const std::size_t sets = rotating_sets(static_cast<double>(2 * (m + n) * k));
        const Rotating a = random_sets(stream, sets, bf16, {m, k});
        const Rotating w = random_sets(stream, sets, bf16, {n, k});
        const Rotating bias = random_sets(stream, sets, bf16, {n});
        const Rotating residual = random_sets(stream, sets, bf16, {m, n});
        const Rotating out = random_sets(stream, sets, bf16, {m, n});
        const Call plain = [=](std::size_t set) {
          gemm(a[set], w[set].transposed(), out[set], stream);
        };
        const Call fused = [=](std::size_t set) {
          const LaunchArgument added = adds_residual ? LaunchArgument(residual[set]) : 0;
          gemm(a[set], w[set].transposed(), out[set], layer, {bias[set], added}, stream);
        };
        const Call unfused = [=](std::size_t set) {
          plain(set);
          add_bias_and_residual(out[set], bias[set],
                                residual[set].slice(0, 0, adds_residual ? out[set].extent(0) : 0),
                                stream);
        };
        return checked({{"lanewise", "plain", "unfused"},
                        {fused, plain, unfused},
                        sets,
                        2e-12 * static_cast<double>(m * n * k),
                        "TFLOP/s"},
                       2, out[0], stream);
      }};
}

Case sustained(const Case& burst) { return {"sustained/" + burst.name, burst.prepare, true}; }

}  // namespace

std::vector<Case> scorecard() {
  std::vector<Case> cases{softmax_case(bf16, 32768, 256),   softmax_case(bf16, 32768, 1024),
                          softmax_case(bf16, 32768, 4096),  softmax_case(bf16, 32768, 16384),
                          softmax_case(bf16, 10682, 50257), softmax_case(bf16, 8192, 65536),
                          softmax_case(bf16, 4096, 131072), softmax_case(bf16, 2048, 262144),
                          softmax_case(f32, 32768, 1024),   softmax_case(f32, 16384, 32768),
                          softmax_case(f32, 4096, 131072)};
  for (const Triple& shape : std::vector<Triple>{{1024, 1024, 1024},
                                                 {2048, 2048, 2048},
                                                 {4096, 4096, 4096},
                                                 {8192, 8192, 8192},
                                                 {8192, 8192, 512},
                                                 {8192, 8192, 1024},
                                                 {8192, 6144, 4096},
                                                 {8192, 4096, 14336},
                                                 {4000, 5000, 3000},
                                                 {512, 4096, 4096},
                                                 {128, 8192, 8192},
                                                 {16, 14336, 4096}}) {
    cases.push_back(gemm_case(shape));
  }
  for (const Triple& shape : std::vector<Triple>{{8192, 14336, 4096},
                                                 {4096, 11008, 4096},
                                                 {8192, 8192, 2048},
                                                 {16384, 2816, 1024},
                                                 {2048, 28672, 8192}}) {
    cases.push_back(swiglu_case(shape));
  }
  for (const std::int64_t depth : {64, 128, 256}) {
    for (const bool causal : {false, true}) {
      for (const std::int64_t length : {1024, 4096, 16384})
        cases.push_back(attention_case(depth, causal, length));
    }
  }
  cases.insert(cases.end(), {decode_case(1, 65536), decode_case(16, 8192), decode_case(128, 2048)});
  for (const Case& burst : {softmax_case(bf16, 32768, 4096), gemm_case({8192, 8192, 8192}),
                            swiglu_case({8192, 8192, 2048}), attention_case(128, false, 4096)}) {
    cases.push_back(sustained(burst));
  }
  return cases;
}

std::vector<Case> further_cases() {
  std::vector<Case> cases = model_attention_cases();
  // Multiples of 8 from 16 to 16384: first even in the logarithm, which gives mostly small and
  // narrow products, and then even in the extent, which gives large ones.
  for (const bool logarithmic : {true, false}) {
    Seeded random(logarithmic ? 1 : 2);
    for (int i = 0; i < 40; ++i) {
      Triple shape{};
      for (std::int64_t& extent : shape) {
        extent = 8 * (logarithmic ? random.log_uniform(2, 2048)
                                  : std::llround(2 + 2046 * random.share()));
      }
      cases.push_back(
          gemm_case(shape, logarithmic ? "random_log" : "random_even", {i % 2 == 1, i % 4 >= 2}));
    }
  }
  for (const bool adds_residual : {false, true}) {
    for (const Triple& shape : {Triple{4096, 4096, 4096}, {8192, 8192, 1024}, {8192, 4096, 14336}})
      cases.push_back(epilogue_case(shape, adds_residual));
  }
  for (const auto& [rows, width] : {std::pair{1, 2'000'000}, {4, 16'000'000}, {256, 1'000'000}})
    cases.push_back(in_family("long_softmax", softmax_case(bf16, rows, width)));
  return cases;
}

}  // namespace lanewise::bench
