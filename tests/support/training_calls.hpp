#pragma once

// Calls of the training ops that between them reach each kind of kernel that those have.

#include "api/examples.hpp"
#include "api/registry.hpp"

namespace lanewise::test {

enum class Masking : std::uint8_t { none, causal, window, lengths, packed, biased };

struct BackwardShape {
  std::int64_t queries;
  std::int64_t depth;
  Masking masking;
  bool deterministic;
  DType dtype = bf16;
  /// On one head of keys.
  std::int64_t heads = 1;
};

inline api::OpArguments attention_backward_call(const BackwardShape& shape) {
  api::OpArguments call = api::library_op("attention_backward")
                              .example(shape.dtype, {{"batch", 1},
                                                     {"heads", shape.heads},
                                                     {"m", shape.queries},
                                                     {"head-dim", shape.depth}})
                              .with("deterministic", shape.deterministic)
                              .with("causal", shape.masking != Masking::none);
  for (const char* name : {"k", "v", "d_k", "d_v"}) call[name] = call.tensor(name).slice(1, 0, 1);
  if (shape.masking == Masking::window) call["window_left"] = shape.queries / 2;
  if (shape.masking == Masking::lengths) call["kv_lengths"] = api::unplaced(i32, {1});
  if (shape.masking == Masking::biased)
    call["bias"] = call["d_bias"] = api::unplaced(shape.dtype, {1, shape.queries});
  if (shape.masking != Masking::packed) return call;
  call["query_offsets"] = call["key_offsets"] = api::unplaced(i32, {3});
  for (const char* name : {"q", "k", "v", "out", "d_out", "d_q", "d_k", "d_v"})
    call[name] =
        api::unplaced(shape.dtype, {shape.queries, call.tensor(name).extent(1), shape.depth});
  call["lse"] = api::unplaced(f32, {shape.queries, shape.heads});
  return call;
}

inline std::vector<api::OpArguments> row_calls(std::int64_t rows, std::int64_t width) {
  std::vector<api::OpArguments> calls;
  for (const char* op : {"rms_norm_backward", "layer_norm", "layer_norm_backward", "cross_entropy"})
    calls.push_back(
        api::library_op(op).example(bf16, {{"m", rows}, {"width", width}, {"classes", width}}));
  return calls;
}

}  // namespace lanewise::test
