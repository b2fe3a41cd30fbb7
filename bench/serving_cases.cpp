// The shapes that a server sends, drawn by seed.

#include "case_parts.hpp"
#include "seeded.hpp"

#include <lanewise/ops.hpp>

#include <algorithm>
#include <iterator>

namespace lanewise::bench {
namespace {

/// The widths in one of a model's layers.
struct Layer {
  std::int64_t hidden;
  std::int64_t queries;
  std::int64_t keys;
  std::int64_t feed_forward;
};

constexpr auto layers = std::to_array<Layer>({
    {2048, 2048, 512, 8192},    // Llama 3.2 1B
    {4096, 4096, 1024, 14336},  // Llama 3.1 8B
    {8192, 8192, 1024, 28672},  // Llama 3.1 70B
    {896, 896, 128, 4864},      // Qwen2.5 0.5B
    {3584, 3584, 512, 18944},   // Qwen2.5 7B
    {5120, 5120, 1024, 27648},  // Qwen2.5 32B
    {3584, 4096, 2048, 14336},  // Gemma 2 9B
    {3072, 3072, 3072, 8192},   // Phi-3 mini
});

void invariant_gemm(const Views& t, const Stream& stream) {
  gemm(t[0], t[1].transposed(), t[2], stream, {.batch_invariant = true});
}

/// Each of a layer's four products in turn. In alternate layers M is even, or even in its
/// logarithm.
void add_layers(std::vector<Case>& cases) {
  Seeded random(1);
  for (int i = 0; i < 200; ++i) {
    const Layer& layer = random.one_of(layers);
    const std::int64_t m = i / 4 % 2 == 0 ? random.uniform(1, 4096) : random.log_uniform(1, 4096);
    if (i % 4 == 3) {
      cases.push_back(
          in_family("layer_swiglu", swiglu_case({m, layer.feed_forward, layer.hidden})));
      continue;
    }
    const std::array<Triple, 3> products{{{m, layer.queries + 2 * layer.keys, layer.hidden},
                                          {m, layer.hidden, layer.queries},
                                          {m, layer.hidden, layer.feed_forward}}};
    const Case plain = gemm_case(products.at(static_cast<std::size_t>(i % 4)));
    cases.push_back(in_family("layer_gemm", plain));
    if (i % 5 == 0) cases.push_back(beside("invariant", plain, invariant_gemm));
  }
}

void add_small_outputs(std::vector<Case>& cases) {
  Seeded random(2);
  for (int i = 0; i < 20; ++i) {
    const Triple shape{8 * random.log_uniform(4, 192), 8 * random.log_uniform(4, 192),
                       8 * random.log_uniform(2048, 32768)};
    // A weight's gradient has K as the first axis of both.
    cases.push_back(gemm_case(shape, "long_k", {i % 2 == 0, i % 2 == 0}));
  }
  for (int i = 0; i < 20; ++i) {
    const Triple shape{random.log_uniform(16, 400) | 1, random.log_uniform(16, 400) | 1,
                       i % 2 == 0 ? 32 * random.uniform(1, 4) : random.log_uniform(16, 400) | 1};
    cases.push_back(gemm_case(shape, "small_batched", {}, random.log_uniform(32, 1024)));
  }
}

void add_softmaxes(std::vector<Case>& cases) {
  for (const std::int64_t width : {32000, 50257, 128256, 262144}) {
    for (const std::int64_t rows : {1, 5, 32, 64})
      cases.push_back(in_family("vocabulary_softmax", softmax_case(bf16, rows, width)));
  }
  for (const std::int64_t width : {3, 7, 13, 21, 33, 49, 63})
    cases.push_back(in_family("narrow_softmax", softmax_case(bf16, 1 << 20, width)));
}

}  // namespace

std::vector<Case> serving_cases() {
  std::vector<Case> cases;
  add_layers(cases);
  add_small_outputs(cases);
  std::ranges::move(paged_attention_cases(), std::back_inserter(cases));
  std::ranges::move(uneven_attention_cases(), std::back_inserter(cases));
  add_softmaxes(cases);
  return cases;
}

}  // namespace lanewise::bench
