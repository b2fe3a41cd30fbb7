#include "case_parts.hpp"
#include "seeded.hpp"

#include <lanewise/ops.hpp>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <tuple>

namespace lanewise::bench {
namespace {

/// Tensors are [B,S,H,D]. A packed batch has a B of 1, and its sequences' `lengths` in the variant.
struct Setting {
  Dims q_shape;
  Dims k_shape;
  AttentionVariant variant;
  double work;
  std::string unit;
  bool has_bias = false;
};

Case contest_of(const std::string& name, const Setting& setting) {
  return {name, [=](const Stream& stream) {
            const auto elements = [](const Dims& shape) {
              return TensorView(nullptr, bf16, shape).size();
            };
            const std::size_t sets = rotating_sets(
                static_cast<double>(2 * elements(setting.q_shape) + 4 * elements(setting.k_shape)));
            const Rotating q = random_sets(stream, sets, bf16, setting.q_shape);
            const Rotating k = random_sets(stream, sets, bf16, setting.k_shape);
            const Rotating v = random_sets(stream, sets, bf16, setting.k_shape);
            const Rotating out = random_sets(stream, sets, bf16, setting.q_shape);
            AttentionVariant variant = setting.variant;
            if (setting.has_bias) {
              variant.bias = random_normal(
                  stream, bf16, {1, setting.q_shape[2], setting.q_shape[1], setting.k_shape[1]}, 0);
            }
            std::vector<double> sums{0};
            for (const std::int64_t length : variant.lengths)
              sums.push_back(sums.back() + static_cast<double>(length));
            const DeviceTensor offsets(stream.device(), i32, {std::ssize(sums)}, sums);
            const bool packed = !variant.lengths.empty();
            const auto view = [=](const TensorView& tensor) {
              return packed ? TensorView(tensor.data(), bf16,
                                         {tensor.extent(1), tensor.extent(2), tensor.extent(3)})
                            : tensor.transposed(1, 2);
            };
            AttentionOptions options{.causal = variant.causal, .window_left = variant.window_left};
            if (variant.bias) options.bias = *variant.bias;
            if (packed) options.query_offsets = options.key_offsets = offsets;
            const Buffer workspace(stream.device(),
                                   plan_attention(view(q[0]), view(k[0]), view(v[0]), view(out[0]),
                                                  stream.device(), options)
                                       .workspace_bytes);
            options.workspace = {workspace.data(), workspace.size()};
            const Call ours = [=, kept = std::tuple(offsets, workspace, variant)](std::size_t set) {
              attention(view(q[set]), view(k[set]), view(v[set]), view(out[set]), stream, options);
            };
            return checked({{"lanewise", "cudnn"},
                            {ours, cudnn_attention(stream, q, k, v, out, variant)},
                            sets,
                            setting.work,
                            setting.unit,
                            {q, k, v, out}},
                           1, out[0], stream);
          }};
}

/// For this many pairs of a query and a key, in each of 32 heads of 128.
double model_teraflops(std::int64_t pairs) { return 4e-12 * 32 * 128 * static_cast<double>(pairs); }

}  // namespace

Case attention_case(std::int64_t depth, bool causal, std::int64_t length) {
  const Dims shape{32768 / length, length, 2048 / depth, depth};
  return contest_of(fmt::format("attention/d{}/{}/s{}", depth, causal ? "causal" : "full", length),
                    {shape,
                     shape,
                     {.causal = causal},
                     (causal ? 2e-12 : 4e-12) * 32768 * 2048 * static_cast<double>(length),
                     "TFLOP/s"});
}

Case decode_case(std::int64_t batch, std::int64_t keys) {
  return contest_of(fmt::format("decode/{}x{}", batch, keys),
                    {{batch, 1, 32, 128},
                     {batch, keys, 8, 128},
                     {},
                     4e-9 * 8 * 128 * static_cast<double>(batch * keys),
                     "GB/s"});
}

std::vector<Case> model_attention_cases() {
  Seeded random(1);
  std::vector<std::int64_t> lengths(16);
  std::int64_t rows = 0;
  std::int64_t pairs = 0;
  for (std::int64_t& length : lengths) {
    length = random.uniform(64, 4096);
    rows += length;
    pairs += length * length / 2;
  }
  std::vector<Case> cases{
      contest_of("model_attention/grouped", {{4, 4096, 32, 128},
                                             {4, 4096, 8, 128},
                                             {.causal = true},
                                             model_teraflops(std::int64_t{4} * 4096 * 4096 / 2),
                                             "TFLOP/s"}),
      contest_of("model_attention/packed", {{1, rows, 32, 128},
                                            {1, rows, 8, 128},
                                            {.causal = true, .lengths = lengths},
                                            model_teraflops(pairs),
                                            "TFLOP/s"}),
      contest_of("model_attention/windowed", {{1, 16384, 32, 128},
                                              {1, 16384, 8, 128},
                                              {.causal = true, .window_left = 1023},
                                              model_teraflops(std::int64_t{16384 - 512} * 1024),
                                              "TFLOP/s"})};
  for (const std::int64_t depth : {96, 192}) {
    for (const bool causal : {false, true}) {
      const Dims shape{8, 4096, 1920 / depth, depth};
      cases.push_back(
          contest_of(fmt::format("model_attention/d{}/{}", depth, causal ? "causal" : "full"),
                     {shape,
                      shape,
                      {.causal = causal},
                      (causal ? 2e-12 : 4e-12) * 32768 * 1920 * 4096,
                      "TFLOP/s"}));
    }
  }
  return cases;
}

std::vector<Case> uneven_attention_cases() {
  std::vector<Case> cases;
  const auto add = [&](std::string_view family, const Dims& q, const Dims& k) {
    const auto products = static_cast<double>(q[0] * q[1] * q[2] * q[3] * k[1]);
    cases.push_back(contest_of(
        fmt::format("{}/{}x{}on{}x{}on{}/d{}", family, q[0], q[2], k[2], q[1], k[1], q[3]),
        {q, k, {}, 4e-12 * products, "TFLOP/s", family == "biased"}));
  };
  Seeded random(4);
  for (int i = 0; i < 10; ++i) {
    const std::int64_t depth = i % 2 == 0 ? 64 : 128;
    const std::int64_t few = random.log_uniform(1, 4);
    const std::int64_t queries = random.log_uniform(2, 512);
    add("few_queries", {few, queries, 32, 128}, {few, random.log_uniform(8192, 65536), 8, 128});
    const Dims brief{random.log_uniform(64, 1024), random.log_uniform(16, 256), 12, depth};
    add("short_sequences", brief, brief);
    const Dims biased{random.log_uniform(4, 64), 8 * random.log_uniform(16, 256), 12, depth};
    add("biased", biased, biased);
  }
  return cases;
}

}  // namespace lanewise::bench
