#include "peers.hpp"

#include <cublasLt.h>

#include <array>
#include <cstdint>

namespace lanewise::bench {
namespace {

constexpr std::size_t workspace_bytes = std::size_t{64} << 20;

cublasLtHandle_t library() {
  static auto* const handle = [] {
    cublasLtHandle_t created = nullptr;
    require_success(cublasLtCreate(&created), "cublasLtCreate");
    return created;
  }();
  return handle;
}

/// cuBLAS is column-major, so it sees each matrix transposed.
cublasLtMatrixLayoutOpaque_t layout_of(const TensorView& matrices) {
  cublasLtMatrixLayoutOpaque_t layout{};
  require_success(cublasLtMatrixLayoutInit(
                      &layout, CUDA_R_16BF, static_cast<std::uint64_t>(matrices.extent(-1)),
                      static_cast<std::uint64_t>(matrices.extent(-2)), matrices.stride(-2)),
                  "cublasLtMatrixLayoutInit");
  if (matrices.rank() == 2) return layout;
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    require_success(cublasLtMatrixLayoutSetAttribute(&layout, attribute, &value, sizeof value),
                    "cublasLtMatrixLayoutSetAttribute");
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(matrices.extent(0)));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrices.stride(0));
  return layout;
}

struct Product {
  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t w;
  cublasLtMatrixLayoutOpaque_t a;
  cublasLtMatrixLayoutOpaque_t out;
  Buffer workspace;
};

}  // namespace

Call cublas_gemm(const Stream& stream, const Rotating& a, const Rotating& w, const Rotating& out,
                 Transposes transposes) {
  const auto product = std::make_shared<Product>(Product{{},
                                                         layout_of(w[0]),
                                                         layout_of(a[0]),
                                                         layout_of(out[0]),
                                                         Buffer(stream.device(), workspace_bytes)});

  require_success(cublasLtMatmulDescInit(&product->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
                  "cublasLtMatmulDescInit");
  for (const auto& [attribute, transposed] :
       {std::pair(CUBLASLT_MATMUL_DESC_TRANSA, !transposes.w),
        std::pair(CUBLASLT_MATMUL_DESC_TRANSB, transposes.a)}) {
    const cublasOperation_t operation = transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    require_success(cublasLtMatmulDescSetAttribute(&product->operation, attribute, &operation,
                                                   sizeof operation),
                    "cublasLtMatmulDescSetAttribute");
  }
  cublasLtMatmulPreferenceOpaque_t preference{};
  require_success(cublasLtMatmulPreferenceInit(&preference), "cublasLtMatmulPreferenceInit");
  require_success(
      cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                           &workspace_bytes, sizeof workspace_bytes),
      "cublasLtMatmulPreferenceSetAttribute");
  std::array<cublasLtMatmulHeuristicResult_t, 8> results{};
  int found = 0;
  require_success(cublasLtMatmulAlgoGetHeuristic(
                      library(), &product->operation, &product->w, &product->a, &product->out,
                      &product->out, &preference, results.size(), results.data(), &found),
                  "cublasLtMatmulAlgoGetHeuristic");

  std::vector<Call> candidates;
  for (const auto& result : std::span(results).first(static_cast<std::size_t>(found))) {
    candidates.emplace_back([=, algorithm = result.algo](std::size_t set) {
      constexpr float one = 1;
      constexpr float zero = 0;
      require_success(
          cublasLtMatmul(library(), &product->operation, &one, w[set].data(), &product->w,
                         a[set].data(), &product->a, &zero, out[set].data(), &product->out,
                         out[set].data(), &product->out, &algorithm, product->workspace.data(),
                         workspace_bytes, cuda_stream(stream)),
          "cublasLtMatmul");
    });
  }
  return fastest(stream, candidates, out.size());
}

std::string cublas_version() { return std::to_string(cublasLtGetVersion()); }

}  // namespace lanewise::bench
