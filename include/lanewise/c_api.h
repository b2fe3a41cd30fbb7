/* The library's ops for C, on DLPack tensors. Each means what its C++ namesake does. */
#ifndef LANEWISE_C_API_H
#define LANEWISE_C_API_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* NOLINTBEGIN(modernize-use-using, performance-enum-size): this is C. */

typedef enum {
  LANEWISE_OK = 0,
  LANEWISE_ERROR_ARGUMENT = 1, /* Nothing was launched. */
  LANEWISE_ERROR_COMPILE = 2,
  LANEWISE_ERROR_DEVICE = 3,
  LANEWISE_ERROR_FAULT = 4, /* The simulator found one in a kernel. */
  LANEWISE_ERROR_INTERNAL = 5
} lanewise_status;

/* Why this thread's last call failed, or "" if it did not. Valid until the thread's next call. */
const char* lanewise_last_error(void);
const char* lanewise_version(void);

/* Start each struct from its DEFAULTS, or pass null for all of them. Later versions add members,
 * which keep their defaults for a caller whose `size` ends before them. So a new member must start
 * past the padding of the struct as it was released. A `tuning` is spelled as in a tuning file. */

typedef struct {
  size_t size;
  /* A cudaStream_t of the tensors' GPU. */
  void* stream;
  /* Without this, a call that needs workspace takes it from the stream's pool. */
  void* workspace;
  size_t workspace_bytes;
  /* If set, nothing is launched, and it receives the bytes of workspace that the call needs. */
  size_t* workspace_needed;
  /* A target, such as "sm_90a": the call then takes CPU tensors, and runs on the simulator. */
  const char* simulate;
  const char* tuning;
  int portable;
} lanewise_context;
#define LANEWISE_CONTEXT_DEFAULTS {sizeof(lanewise_context), NULL, NULL, 0, NULL, NULL, NULL, 0}

typedef struct {
  size_t size;
  float scale;
  int log;
} lanewise_softmax_options;
#define LANEWISE_SOFTMAX_DEFAULTS {sizeof(lanewise_softmax_options), 1, 0}

lanewise_status lanewise_softmax(const DLTensor* x, const DLTensor* y,
                                 const lanewise_softmax_options* options,
                                 const lanewise_context* context);

typedef struct {
  size_t size;
  float alpha;
  float beta;
  const DLTensor* c;
  const DLTensor* bias;
  int batch_invariant;
  const DLTensor* scale_a;
  const DLTensor* scale_b;
  const DLTensor* global_scale;
  const DLTensor* out_scales;
  int fast_accumulation;
  int allow_tf32;
  int constant_weights;
} lanewise_gemm_options;
#define LANEWISE_GEMM_DEFAULTS \
  {sizeof(lanewise_gemm_options), 1, 0, NULL, NULL, 0, NULL, NULL, NULL, NULL, 0, 0, 0}

/* a is [M,K] and b [K,N]. */
lanewise_status lanewise_gemm(const DLTensor* a, const DLTensor* b, const DLTensor* out,
                              const lanewise_gemm_options* options,
                              const lanewise_context* context);

typedef struct {
  size_t size;
  /* "silu", "gelu" or "gelu_tanh". */
  const char* activation;
  int batch_invariant;
  const DLTensor* scale_x;
  const DLTensor* scale_gate;
  const DLTensor* scale_up;
  const DLTensor* global_scale;
  const DLTensor* out_scales;
  int fast_accumulation;
  int allow_tf32;
  int constant_weights;
} lanewise_gemm_swiglu_options;
#define LANEWISE_GEMM_SWIGLU_DEFAULTS \
  {sizeof(lanewise_gemm_swiglu_options), "silu", 0, NULL, NULL, NULL, NULL, NULL, 0, 0, 0}

/* The weights are [N,K]. */
lanewise_status lanewise_gemm_swiglu(const DLTensor* x, const DLTensor* w_gate,
                                     const DLTensor* w_up, const DLTensor* out,
                                     const lanewise_gemm_swiglu_options* options,
                                     const lanewise_context* context);

typedef struct {
  size_t size;
  float alpha;
  float beta;
  const DLTensor* c;
  const DLTensor* bias;
  int batch_invariant;
} lanewise_gemm_4bit_options;
#define LANEWISE_GEMM_4BIT_DEFAULTS {sizeof(lanewise_gemm_4bit_options), 1, 0, NULL, NULL, 0}

lanewise_status lanewise_gemm_4bit(const DLTensor* x, const DLTensor* packed, const DLTensor* out,
                                   const lanewise_gemm_4bit_options* options,
                                   const lanewise_context* context);

typedef struct {
  size_t size;
  const DLTensor* gather;
  float alpha;
  const DLTensor* bias;
  const DLTensor* scale_a;
  const DLTensor* scale_b;
  const DLTensor* global_scale;
  const DLTensor* out_scales;
  int fast_accumulation;
  int allow_tf32;
  int batch_invariant;
} lanewise_grouped_gemm_options;
#define LANEWISE_GROUPED_GEMM_DEFAULTS \
  {sizeof(lanewise_grouped_gemm_options), NULL, 1, NULL, NULL, NULL, NULL, NULL, 0, 0, 0}

/* b is [G,K,N], and offsets [G+1]. */
lanewise_status lanewise_grouped_gemm(const DLTensor* a, const DLTensor* b, const DLTensor* offsets,
                                      const DLTensor* out,
                                      const lanewise_grouped_gemm_options* options,
                                      const lanewise_context* context);

typedef struct {
  size_t size;
  const DLTensor* gather;
  const char* activation;
  const DLTensor* scale_x;
  const DLTensor* scale_gate;
  const DLTensor* scale_up;
  const DLTensor* global_scale;
  const DLTensor* out_scales;
  int fast_accumulation;
  int allow_tf32;
  int batch_invariant;
} lanewise_grouped_gemm_swiglu_options;
#define LANEWISE_GROUPED_GEMM_SWIGLU_DEFAULTS    \
  {sizeof(lanewise_grouped_gemm_swiglu_options), \
   NULL,                                         \
   "silu",                                       \
   NULL,                                         \
   NULL,                                         \
   NULL,                                         \
   NULL,                                         \
   NULL,                                         \
   0,                                            \
   0,                                            \
   0}

lanewise_status lanewise_grouped_gemm_swiglu(const DLTensor* x, const DLTensor* w_gate,
                                             const DLTensor* w_up, const DLTensor* offsets,
                                             const DLTensor* out,
                                             const lanewise_grouped_gemm_swiglu_options* options,
                                             const lanewise_context* context);

/* Any pointer may be null. */
typedef struct {
  size_t size;
  int causal;
  int top_left;
  const float* scale;
  const int64_t* window_left;
  const int64_t* window_right;
  const DLTensor* lse;
  const DLTensor* query_offsets;
  const DLTensor* key_offsets;
  const DLTensor* kv_lengths;
  const DLTensor* page_table;
  /* Applied in this order. */
  const float* soft_cap;
  const DLTensor* alibi_slopes;
  const DLTensor* sinks;
  const DLTensor* bias;
  const DLTensor* mask;
  int batch_invariant;
  const DLTensor* dropout_seed;
  float dropout;
  const DLTensor* k_scale;
  const DLTensor* v_scale;
} lanewise_attention_options;
/* clang-format off */
#define LANEWISE_ATTENTION_DEFAULTS {sizeof(lanewise_attention_options), 0, 0, \
  NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, 0, \
  NULL, NULL}
/* clang-format on */

/* Tensors are [B,H,S,D], in any order in memory. */
lanewise_status lanewise_attention(const DLTensor* q, const DLTensor* k, const DLTensor* v,
                                   const DLTensor* out, const lanewise_attention_options* options,
                                   const lanewise_context* context);

/* The calls below take no workspace and no tuning. Their scratch comes from the stream's pool. */

typedef lanewise_softmax_options lanewise_softmax_backward_options;
#define LANEWISE_SOFTMAX_BACKWARD_DEFAULTS LANEWISE_SOFTMAX_DEFAULTS

lanewise_status lanewise_softmax_backward(const DLTensor* x, const DLTensor* d_out,
                                          const DLTensor* d_x,
                                          const lanewise_softmax_backward_options* options,
                                          const lanewise_context* context);

typedef struct {
  size_t size;
  float alpha;
  float beta;
  const DLTensor* c;
  const DLTensor* bias;
  const DLTensor* d_a;
  const DLTensor* d_b;
  const DLTensor* d_c;
  const DLTensor* d_bias;
  int accumulate;
  int allow_tf32;
} lanewise_gemm_backward_options;
#define LANEWISE_GEMM_BACKWARD_DEFAULTS \
  {sizeof(lanewise_gemm_backward_options), 1, 0, NULL, NULL, NULL, NULL, NULL, NULL, 0, 0}

lanewise_status lanewise_gemm_backward(const DLTensor* a, const DLTensor* b, const DLTensor* d_out,
                                       const lanewise_gemm_backward_options* options,
                                       const lanewise_context* context);

typedef struct {
  size_t size;
  const char* activation;
  const DLTensor* d_x;
  const DLTensor* d_w_gate;
  const DLTensor* d_w_up;
  int accumulate;
} lanewise_gemm_swiglu_backward_options;
#define LANEWISE_GEMM_SWIGLU_BACKWARD_DEFAULTS \
  {sizeof(lanewise_gemm_swiglu_backward_options), "silu", NULL, NULL, NULL, 0}

lanewise_status lanewise_gemm_swiglu_backward(const DLTensor* x, const DLTensor* w_gate,
                                              const DLTensor* w_up, const DLTensor* d_out,
                                              const lanewise_gemm_swiglu_backward_options* options,
                                              const lanewise_context* context);

typedef struct {
  size_t size;
  const DLTensor* weight;
  const DLTensor* bias;
  const DLTensor* residual;
  const float* eps;
  const DLTensor* sum;
} lanewise_rms_norm_options;
#define LANEWISE_RMS_NORM_DEFAULTS {sizeof(lanewise_rms_norm_options), NULL, NULL, NULL, NULL, NULL}

lanewise_status lanewise_rms_norm(const DLTensor* x, const DLTensor* out,
                                  const lanewise_rms_norm_options* options,
                                  const lanewise_context* context);

typedef lanewise_rms_norm_options lanewise_layer_norm_options;
#define LANEWISE_LAYER_NORM_DEFAULTS LANEWISE_RMS_NORM_DEFAULTS

lanewise_status lanewise_layer_norm(const DLTensor* x, const DLTensor* out,
                                    const lanewise_layer_norm_options* options,
                                    const lanewise_context* context);

typedef struct {
  size_t size;
  const DLTensor* weight;
  const DLTensor* bias;
  const DLTensor* residual;
  const float* eps;
  const DLTensor* d_sum;
  const DLTensor* d_weight;
  const DLTensor* d_bias;
} lanewise_rms_norm_backward_options;
#define LANEWISE_RMS_NORM_BACKWARD_DEFAULTS \
  {sizeof(lanewise_rms_norm_backward_options), NULL, NULL, NULL, NULL, NULL, NULL, NULL}

lanewise_status lanewise_rms_norm_backward(const DLTensor* x, const DLTensor* d_out,
                                           const DLTensor* d_x,
                                           const lanewise_rms_norm_backward_options* options,
                                           const lanewise_context* context);

typedef lanewise_rms_norm_backward_options lanewise_layer_norm_backward_options;
#define LANEWISE_LAYER_NORM_BACKWARD_DEFAULTS LANEWISE_RMS_NORM_BACKWARD_DEFAULTS

lanewise_status lanewise_layer_norm_backward(const DLTensor* x, const DLTensor* d_out,
                                             const DLTensor* d_x,
                                             const lanewise_layer_norm_backward_options* options,
                                             const lanewise_context* context);

typedef struct {
  size_t size;
  const DLTensor* weight;
  int64_t ignore_index;
  /* "mean", "sum" or "none". */
  const char* reduction;
  float label_smoothing;
} lanewise_cross_entropy_options;
#define LANEWISE_CROSS_ENTROPY_DEFAULTS \
  {sizeof(lanewise_cross_entropy_options), NULL, -100, "mean", 0}

lanewise_status lanewise_cross_entropy(const DLTensor* logits, const DLTensor* labels,
                                       const DLTensor* out,
                                       const lanewise_cross_entropy_options* options,
                                       const lanewise_context* context);

typedef lanewise_cross_entropy_options lanewise_cross_entropy_backward_options;
#define LANEWISE_CROSS_ENTROPY_BACKWARD_DEFAULTS LANEWISE_CROSS_ENTROPY_DEFAULTS

lanewise_status lanewise_cross_entropy_backward(
    const DLTensor* logits, const DLTensor* labels, const DLTensor* d_out, const DLTensor* d_logits,
    const lanewise_cross_entropy_backward_options* options, const lanewise_context* context);

typedef struct {
  size_t size;
  int64_t ignore_index;
  /* "mean", "sum" or "none". */
  const char* reduction;
  float label_smoothing;
  const DLTensor* d_out;
  const DLTensor* d_x;
  const DLTensor* d_weight;
  int64_t logits_bytes;
} lanewise_linear_cross_entropy_options;
#define LANEWISE_LINEAR_CROSS_ENTROPY_DEFAULTS    \
  {sizeof(lanewise_linear_cross_entropy_options), \
   -100,                                          \
   "mean",                                        \
   0,                                             \
   NULL,                                          \
   NULL,                                          \
   NULL,                                          \
   INT64_C(1008) << 20}

lanewise_status lanewise_linear_cross_entropy(const DLTensor* x, const DLTensor* weight,
                                              const DLTensor* labels, const DLTensor* out,
                                              const lanewise_linear_cross_entropy_options* options,
                                              const lanewise_context* context);

typedef struct {
  size_t size;
  const DLTensor* bias;
  int constant_weights;
} lanewise_gemm_qkv_options;
#define LANEWISE_GEMM_QKV_DEFAULTS {sizeof(lanewise_gemm_qkv_options), NULL, 0}

lanewise_status lanewise_gemm_qkv(const DLTensor* x, const DLTensor* w_q, const DLTensor* w_k,
                                  const DLTensor* w_v, const DLTensor* out,
                                  const lanewise_gemm_qkv_options* options,
                                  const lanewise_context* context);

typedef struct {
  size_t size;
  const DLTensor* cos;
  const DLTensor* sin;
  const DLTensor* q;
  const DLTensor* turned_q;
  const DLTensor* length;
} lanewise_kv_append_options;
#define LANEWISE_KV_APPEND_DEFAULTS \
  {sizeof(lanewise_kv_append_options), NULL, NULL, NULL, NULL, NULL}

lanewise_status lanewise_kv_append(const DLTensor* k, const DLTensor* v, const DLTensor* kv_lengths,
                                   const DLTensor* k_cache, const DLTensor* v_cache,
                                   const lanewise_kv_append_options* options,
                                   const lanewise_context* context);

typedef struct {
  size_t size;
} lanewise_rescale_options;
#define LANEWISE_RESCALE_DEFAULTS {sizeof(lanewise_rescale_options)}

lanewise_status lanewise_rescale(const DLTensor* x, const DLTensor* factor, const DLTensor* out,
                                 const lanewise_rescale_options* options,
                                 const lanewise_context* context);

typedef struct {
  size_t size;
  int interleaved;
} lanewise_rotary_options;
#define LANEWISE_ROTARY_DEFAULTS {sizeof(lanewise_rotary_options), 0}

lanewise_status lanewise_rotary(const DLTensor* x, const DLTensor* cos, const DLTensor* sin,
                                const DLTensor* out, const lanewise_rotary_options* options,
                                const lanewise_context* context);

typedef lanewise_rotary_options lanewise_rotary_backward_options;
#define LANEWISE_ROTARY_BACKWARD_DEFAULTS LANEWISE_ROTARY_DEFAULTS

lanewise_status lanewise_rotary_backward(const DLTensor* d_out, const DLTensor* cos,
                                         const DLTensor* sin, const DLTensor* d_x,
                                         const lanewise_rotary_backward_options* options,
                                         const lanewise_context* context);

typedef struct {
  size_t size;
  const char* activation;
  const DLTensor* gate;
  const DLTensor* up;
} lanewise_swiglu_mlp_options;
#define LANEWISE_SWIGLU_MLP_DEFAULTS {sizeof(lanewise_swiglu_mlp_options), "silu", NULL, NULL}

lanewise_status lanewise_swiglu_mlp(const DLTensor* x, const DLTensor* w_gate, const DLTensor* w_up,
                                    const DLTensor* w_down, const DLTensor* out,
                                    const lanewise_swiglu_mlp_options* options,
                                    const lanewise_context* context);

typedef struct {
  size_t size;
  const char* activation;
  const DLTensor* d_x;
  const DLTensor* d_w_gate;
  const DLTensor* d_w_up;
  const DLTensor* d_w_down;
  int accumulate;
} lanewise_swiglu_mlp_backward_options;
#define LANEWISE_SWIGLU_MLP_BACKWARD_DEFAULTS \
  {sizeof(lanewise_swiglu_mlp_backward_options), "silu", NULL, NULL, NULL, NULL, 0}

lanewise_status lanewise_swiglu_mlp_backward(const DLTensor* x, const DLTensor* w_gate,
                                             const DLTensor* w_up, const DLTensor* w_down,
                                             const DLTensor* gate, const DLTensor* up,
                                             const DLTensor* d_out,
                                             const lanewise_swiglu_mlp_backward_options* options,
                                             const lanewise_context* context);

typedef struct {
  size_t size;
  int deterministic;
  /* As in the forward call. */
  int causal;
  int top_left;
  const float* scale;
  const int64_t* window_left;
  const int64_t* window_right;
  const DLTensor* query_offsets;
  const DLTensor* key_offsets;
  const DLTensor* kv_lengths;
  const float* soft_cap;
  const DLTensor* alibi_slopes;
  const DLTensor* sinks;
  const DLTensor* bias;
  const DLTensor* mask;
  const DLTensor* dropout_seed;
  float dropout;
  const DLTensor* d_lse;
  const DLTensor* d_bias;
  const DLTensor* d_sinks;
} lanewise_attention_backward_options;
/* clang-format off */
#define LANEWISE_ATTENTION_BACKWARD_DEFAULTS {sizeof(lanewise_attention_backward_options), 1, 0, 0, \
  NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, 0, NULL, NULL, NULL}
/* clang-format on */

lanewise_status lanewise_attention_backward(const DLTensor* q, const DLTensor* k, const DLTensor* v,
                                            const DLTensor* out, const DLTensor* lse,
                                            const DLTensor* d_out, const DLTensor* d_q,
                                            const DLTensor* d_k, const DLTensor* d_v,
                                            const lanewise_attention_backward_options* options,
                                            const lanewise_context* context);

typedef struct {
  size_t size;
  const DLTensor* gather;
  float alpha;
  const DLTensor* d_a;
  const DLTensor* d_b;
} lanewise_grouped_gemm_backward_options;
#define LANEWISE_GROUPED_GEMM_BACKWARD_DEFAULTS \
  {sizeof(lanewise_grouped_gemm_backward_options), NULL, 1, NULL, NULL}

lanewise_status lanewise_grouped_gemm_backward(
    const DLTensor* a, const DLTensor* b, const DLTensor* offsets, const DLTensor* d_out,
    const lanewise_grouped_gemm_backward_options* options, const lanewise_context* context);

typedef struct {
  size_t size;
  const DLTensor* gather;
  const char* activation;
  const DLTensor* d_x;
  const DLTensor* d_w_gate;
  const DLTensor* d_w_up;
} lanewise_grouped_gemm_swiglu_backward_options;
#define LANEWISE_GROUPED_GEMM_SWIGLU_BACKWARD_DEFAULTS \
  {sizeof(lanewise_grouped_gemm_swiglu_backward_options), NULL, "silu", NULL, NULL, NULL}

lanewise_status lanewise_grouped_gemm_swiglu_backward(
    const DLTensor* x, const DLTensor* w_gate, const DLTensor* w_up, const DLTensor* offsets,
    const DLTensor* d_out, const lanewise_grouped_gemm_swiglu_backward_options* options,
    const lanewise_context* context);

typedef struct {
  size_t size;
  const char* scaling;
  const DLTensor* global_scale;
} lanewise_quantize_options;
#define LANEWISE_QUANTIZE_DEFAULTS {sizeof(lanewise_quantize_options), "row", NULL}

/* The scaling is "tensor", "row", "block", "tile", "mx" or "nv". */
lanewise_status lanewise_quantize(const DLTensor* x, const DLTensor* out, const DLTensor* scales,
                                  const lanewise_quantize_options* options,
                                  const lanewise_context* context);

typedef struct {
  size_t size;
  const DLTensor* global_scale;
} lanewise_dequantize_options;
#define LANEWISE_DEQUANTIZE_DEFAULTS {sizeof(lanewise_dequantize_options), NULL}

lanewise_status lanewise_dequantize(const DLTensor* x, const DLTensor* scales, const DLTensor* out,
                                    const lanewise_dequantize_options* options,
                                    const lanewise_context* context);

typedef struct {
  size_t size;
  const DLTensor* zeros;
  int64_t group_size;
  int64_t version;
} lanewise_pack_4bit_options;
#define LANEWISE_PACK_4BIT_DEFAULTS {sizeof(lanewise_pack_4bit_options), NULL, 128, 1}

/* packed is i32 [N,K/128,16 + 128/group_size], or for MXFP4 u8 [N,K/128,68]. Quotients round up. */
lanewise_status lanewise_pack_4bit(const DLTensor* weights, const DLTensor* scales,
                                   const DLTensor* packed,
                                   const lanewise_pack_4bit_options* options,
                                   const lanewise_context* context);

/* NOLINTEND(modernize-use-using, performance-enum-size) */

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
