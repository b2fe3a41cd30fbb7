#include "peers.hpp"

#include <cudnn_frontend.h>

#include <algorithm>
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
                     const Rotating& out, const AttentionVariant& variant) {
  using Attributes = frontend::graph::Tensor_attributes;
  const auto graph = std::make_shared<frontend::graph::Graph>();
  graph->set_io_data_type(frontend::DataType_t::BFLOAT16)
      .set_intermediate_data_type(frontend::DataType_t::FLOAT)
      .set_compute_data_type(frontend::DataType_t::FLOAT);

  // Tables are numbered from 5, after the four tensors.
  std::vector<DeviceTensor> tables;
  const auto table = [&](const std::vector<double>& entries) {
    tables.emplace_back(stream.device(), i32, Dims{std::ssize(entries)}, entries);
    return graph->tensor(Attributes()
                             .set_uid(4 + std::ssize(tables))
                             .set_dim({std::ssize(entries), 1, 1, 1})
                             .set_stride({1, 1, 1, 1})
                             .set_data_type(frontend::DataType_t::INT32));
  };
  const std::vector<double> lengths(variant.lengths.begin(), variant.lengths.end());
  const auto describe = [&](Attributes& tensor, std::int64_t id, const TensorView& view) {
    const std::int64_t rows = lengths.empty() ? view.extent(1) : std::ranges::max(variant.lengths);
    tensor.set_uid(id)
        .set_dim({lengths.empty() ? view.extent(0) : std::ssize(lengths), view.extent(2), rows,
                  view.extent(3)})
        .set_stride({rows * view.stride(1), view.stride(2), view.stride(1), 1});
    std::vector<double> offsets{0};
    for (const double length : lengths)
      offsets.push_back(offsets.back() + length * static_cast<double>(view.stride(1)));
    if (!lengths.empty()) tensor.set_ragged_offset(table(offsets));
  };
  const auto input = [&](std::int64_t id, const TensorView& view) {
    Attributes tensor;
    describe(tensor, id, view);
    return graph->tensor(tensor);
  };
  auto attributes = frontend::graph::SDPA_attributes()
                        .set_generate_stats(false)
                        .set_causal_mask(variant.causal)
                        .set_attn_scale(1 / std::sqrt(static_cast<float>(q[0].extent(3))));
  // Its number comes after any table's.
  constexpr std::int64_t bias_id = 100;
  const std::optional<DeviceTensor> bias = variant.bias;
  if (bias) {
    attributes.set_bias(
        graph->tensor(Attributes()
                          .set_uid(bias_id)
                          .set_dim({1, bias->extent(1), bias->extent(2), bias->extent(3)})
                          .set_stride({bias->size(), bias->stride(1), bias->stride(2), 1})));
  }
  // cuDNN's bound counts the query's own key.
  if (variant.window_left)
    attributes.set_diagonal_band_left_bound(static_cast<int>(*variant.window_left + 1));
  if (!lengths.empty())
    attributes.set_padding_mask(true).set_seq_len_q(table(lengths)).set_seq_len_kv(table(lengths));
  describe(
      graph->sdpa(input(1, q[0]), input(2, k[0]), input(3, v[0]), attributes)[0]->set_output(true),
      4, out[0]);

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
      for (const DeviceTensor& each : tables)
        pointers.emplace(std::ssize(pointers) + 1, each.data());
      if (bias) pointers.emplace(bias_id, bias->data());
      require_good(graph->execute_plan_at_index(handle, pointers, workspace.data(), plan));
    });
  }
  return fastest(stream, candidates, out.size());
}

std::string cudnn_version() { return std::to_string(cudnnGetVersion()); }

}  // namespace lanewise::bench
