#include "case_parts.hpp"
#include "hopper_gemm.hpp"
#include "short_kernels.hpp"

#include <cmath>

namespace lanewise::bench {
namespace {

/// It reads two matrices and writes two, and so does the copy.
Case rms_norm_case(std::int64_t rows, std::int64_t width) {
  return {fmt::format("tensor_rms_norm/bf16/{}x{}", rows, width), [=](const Stream& stream) {
            static const Fused rms_norm("rms_norm", examples::tensor_rms_norm);
            const auto bytes = static_cast<double>(8 * rows * width);
            const std::size_t sets = rotating_sets(bytes);
            const Rotating x = random_sets(stream, sets, bf16, {rows, width});
            const Rotating residual = random_sets(stream, sets, bf16, {rows, width});
            const Rotating weight = random_sets(stream, sets, bf16, {width});
            const Rotating y = random_sets(stream, sets, bf16, {rows, width});
            const Rotating sum = random_sets(stream, sets, bf16, {rows, width});
            const Call ours = [=](std::size_t set) {
              rms_norm({x[set], residual[set], weight[set]}, {y[set], sum[set]}, stream);
            };
            const Call plain = [=](std::size_t set) {
              plain_rms_norm(x[set], residual[set], weight[set], y[set], stream);
            };
            checked({{"lanewise", "a plain kernel"}, {ours, plain}, sets, 0, ""}, 1, y[0], stream);
            const Call copies = [=](std::size_t set) {
              copy(x[set], y[set], stream);
              copy(residual[set], sum[set], stream);
            };
            return Contest{{"lanewise", "copy"}, {ours, copies}, sets, bytes * 1e-9, "GB/s"};
          }};
}

void tensor_softmax(const Views& t, const Stream& stream) {
  static const Fused softmax("softmax", examples::tensor_softmax);
  softmax({t[0]}, {t[1]}, stream);
}

void tensor_swiglu(const Views& t, const Stream& stream) {
  static const Fused swiglu("swiglu", examples::tensor_swiglu);
  const std::int64_t n = t[2].extent(1);
  swiglu({t[0], t[1].slice(0, 0, n), t[1].slice(0, n, n)}, {t[2]}, stream);
}

void block_softmax(const Views& t, const Stream& stream) {
  static const BlockKernel softmax("softmax", examples::block_softmax);
  softmax.launch(stream, t[0].extent(0), {t[0], t[1], t[0].extent(1)});
}

void block_gemm(const Views& t, const Stream& stream) {
  static const BlockKernel gemm("gemm", examples::block_gemm);
  gemm.launch(stream, stream.device().multiprocessors(), {t[0], t[1].transposed(), t[2]});
}

void kit_gemm(const Views& t, const Stream& stream) {
  static const Function gemm = stream.device().load(examples::hopper_gemm());
  gemm.launch(stream, gemm.resident_blocks(), {t[0], t[1], t[2]});
}

void block_attention(const Views& t, const Stream& stream) {
  static const BlockKernel attention("attention", examples::block_attention);
  const auto by_head = [&](std::size_t i) { return t[i].transposed(1, 2); };
  const std::int64_t depth = t[0].extent(3);
  attention.launch(stream, {ceil_div(t[0].extent(1), 128), t[0].extent(2), t[0].extent(0)},
                   {by_head(0), by_head(1), by_head(2), by_head(3), 1 / std::sqrt(depth), depth});
}

}  // namespace

std::vector<Case> level_cases() {
  std::vector<Case> cases;
  const auto rows_for = [](std::int64_t width) {
    return std::min<std::int64_t>(32768, (1 << 29) / width);
  };
  for (const std::int64_t width : {1024, 4096, 5120, 16384, 32768, 50257, 65536, 131072}) {
    cases.push_back(beside("tensor", softmax_case(bf16, rows_for(width), width), tensor_softmax));
    cases.push_back(rms_norm_case(rows_for(width), width));
  }
  for (const Triple& shape : {Triple{8192, 14336, 4096}, {8192, 8192, 2048}, {16384, 2816, 1024}})
    cases.push_back(beside("tensor", swiglu_case(shape), tensor_swiglu));
  for (const std::int64_t width : {1024, 2048, 4096, 5120, 8192, 16384})
    cases.push_back(beside("block", softmax_case(bf16, rows_for(width), width), block_softmax));
  for (const Triple& shape : {Triple{4096, 4096, 4096}, {8192, 8192, 8192}, {4000, 5000, 3000}}) {
    cases.push_back(beside("block", gemm_case(shape), block_gemm));
    cases.push_back(beside("kit", gemm_case(shape), kit_gemm));
  }
  for (const std::int64_t length : {1024, 4096, 16384})
    cases.push_back(beside("block", attention_case(128, true, length), block_attention));
  return cases;
}

}  // namespace lanewise::bench
