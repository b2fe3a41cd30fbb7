#include "peers.hpp"

#include <cudnn_frontend.h>

#include <cmath>
#include <stdexcept>
#include <unordered_map>

namespace lanewise::bench {
namespace {

namespace frontend = cudnn_frontend;

cudnnHandle_t library(const Stream& stream) {
  static auto* const handle = [] {
    cudnnHandle_t created = nullptr;
    require_success(cudnnCreate(&created), "cudnnCreate");
    return created;
  }();
  require_success(cudnnSetStream(handle, cuda_stream(stream)), "cudnnSetStream");
  return handle;
}

void require_good(frontend::error_t status) {
  if (status.is_bad()) throw std::runtime_error("cuDNN: " + status.get_message());
}

}  // namespace

Call cudnn_softmax(const Stream& stream, const Rotating& x, const Rotating& y) {
  cudnnTensorDescriptor_t created = nullptr;
  require_success(cudnnCreateTensorDescriptor(&created), "cudnnCreateTensorDescriptor");
  const std::shared_ptr<cudnnTensorStruct> rows(created, cudnnDestroyTensorDescriptor);
  require_success(
      cudnnSetTensor4dDescriptor(
          created, CUDNN_TENSOR_NCHW, x[0].dtype() == f32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_BFLOAT16,
          static_cast<int>(x[0].extent(0)), static_cast<int>(x[0].extent(1)), 1, 1),
      "cudnnSetTensor4dDescriptor");
  return [=, handle = library(stream)](std::size_t set) {
    constexpr float one = 1;
    constexpr float zero = 0;
    require_success(
        cudnnSoftmaxForward(handle, CUDNN_SOFTMAX_ACCURATE, CUDNN_SOFTMAX_MODE_INSTANCE, &one,
                            rows.get(), x[set].data(), &zero, rows.get(), y[set].data()),
        "cudnnSoftmaxForward");
  };
}

Call cudnn_attention(const Stream& stream, const Rotating& q, const Rotating& k, const Rotating& v,
                     const Rotating& out, bool causal) {
  const TensorView heads = q[0].transposed(1, 2);
  const std::vector<std::int64_t> shape(heads.shape().begin(), heads.shape().end());
  const std::vector<std::int64_t> strides(heads.strides().begin(), heads.strides().end());
  const auto graph = std::make_shared<frontend::graph::Graph>();
  graph->set_io_data_type(frontend::DataType_t::BFLOAT16)
      .set_intermediate_data_type(frontend::DataType_t::FLOAT)
      .set_compute_data_type(frontend::DataType_t::FLOAT);
  const auto input = [&](std::int64_t id) {
    return graph->tensor(
        frontend::graph::Tensor_attributes().set_uid(id).set_dim(shape).set_stride(strides));
  };
  const auto attributes = frontend::graph::SDPA_attributes()
                              .set_generate_stats(false)
                              .set_causal_mask(causal)
                              .set_attn_scale(1 / std::sqrt(static_cast<float>(shape[3])));
  graph->sdpa(input(1), input(2), input(3), attributes)[0]
      ->set_output(true)
      .set_uid(4)
      .set_dim(shape)
      .set_stride(strides);

  auto* const handle = library(stream);
  require_good(graph->validate());
  require_good(graph->build_operation_graph(handle));
  require_good(graph->create_execution_plans({frontend::HeurMode_t::A}));
  require_good(graph->check_support(handle));
  std::vector<Call> candidates;
  for (std::int64_t plan = 0; plan < graph->get_execution_plan_count(); ++plan) {
    if (graph->build_plan_at_index(handle, plan).is_bad()) continue;
    const Buffer workspace(stream.device(),
                           static_cast<std::size_t>(graph->get_workspace_size_plan_at_index(plan)));
    candidates.emplace_back([=](std::size_t set) {
      std::unordered_map<std::int64_t, void*> pointers{
          {1, q[set].data()}, {2, k[set].data()}, {3, v[set].data()}, {4, out[set].data()}};
      require_good(graph->execute_plan_at_index(handle, pointers, workspace.data(), plan));
    });
  }
  return fastest(stream, candidates, out.size());
}

std::string cudnn_version() { return std::to_string(cudnnGetVersion()); }

}  // namespace lanewise::bench
