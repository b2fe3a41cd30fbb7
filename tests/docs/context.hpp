#pragma once

// The names that the docs' C++ uses without declaring them; see scripts/check_docs.py.

#include "api/typed_op.hpp"
#include "support/row_tuning.hpp"

#include <lanewise/c_api.h>
#include <lanewise/lanewise.hpp>

#include <cstdio>

namespace docs {

using namespace lanewise;

extern const Device device;
extern const Stream stream;

namespace host {
extern const TensorView a, b, c, q, k, v, w, x, y, out, bias, residual, new_residual, weight,
    weights, sums, w_gate, w_up, matrix, cache_k, cache_v, lengths, pages, document_ids, lse, d_out,
    d_x, d_weight, d_q, d_k, d_v, scales;
extern const std::int64_t n, rows, columns, blocks_x, blocks_y;
extern const GemmOptions options;
extern const GemmEpilogue layer;
extern const Kernel kernel;
Kernel my_kernel(const int& threads);
}  // namespace host

namespace pointers {
extern void *my_cuda_stream, *x_pointer, *w_pointer, *y_pointer;
extern const std::int64_t m, n, k;
}  // namespace pointers

namespace kernel {
extern const GlobalTensor x, bias, sums, flag;
extern const Block values, gates;
extern const TileScheduler schedule;
void load_tiles();
void multiply_tile(const TileIndex& tile);
}  // namespace kernel

namespace op {
using namespace api;
using Options = SoftmaxOptions;
using C = lanewise_softmax_options;
class SoftmaxCall {
 public:
  SoftmaxCall(const TensorView& x, const TensorView& y, const Device& on, const Options& options);
  [[nodiscard]] SoftmaxPlan plan() const;
  [[nodiscard]] Kernel kernel() const;
  void run(const Stream& on) const;
  [[nodiscard]] support::ProblemName name() const;
  [[nodiscard]] std::vector<RowTuning> candidates() const;
};
Examples examples();
}  // namespace op

}  // namespace docs
