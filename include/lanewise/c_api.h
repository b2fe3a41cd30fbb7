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
} lanewise_gemm_options;
#define LANEWISE_GEMM_DEFAULTS {sizeof(lanewise_gemm_options), 1, 0, NULL, NULL, 0}

/* a is [M,K] and b [K,N]. */
lanewise_status lanewise_gemm(const DLTensor* a, const DLTensor* b, const DLTensor* out,
                              const lanewise_gemm_options* options,
                              const lanewise_context* context);

typedef struct {
  size_t size;
  /* "silu", "gelu" or "gelu_tanh". */
  const char* activation;
  int batch_invariant;
} lanewise_gemm_swiglu_options;
#define LANEWISE_GEMM_SWIGLU_DEFAULTS {sizeof(lanewise_gemm_swiglu_options), "silu", 0}

/* The weights are [N,K]. */
lanewise_status lanewise_gemm_swiglu(const DLTensor* x, const DLTensor* w_gate,
                                     const DLTensor* w_up, const DLTensor* out,
                                     const lanewise_gemm_swiglu_options* options,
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
} lanewise_attention_options;
#define LANEWISE_ATTENTION_DEFAULTS    \
  {sizeof(lanewise_attention_options), \
   0,                                  \
   0,                                  \
   NULL,                               \
   NULL,                               \
   NULL,                               \
   NULL,                               \
   NULL,                               \
   NULL,                               \
   NULL,                               \
   NULL,                               \
   NULL,                               \
   NULL,                               \
   NULL,                               \
   NULL,                               \
   NULL,                               \
   0}

/* Tensors are [B,H,S,D], in any order in memory. */
lanewise_status lanewise_attention(const DLTensor* q, const DLTensor* k, const DLTensor* v,
                                   const DLTensor* out, const lanewise_attention_options* options,
                                   const lanewise_context* context);

/* NOLINTEND(modernize-use-using, performance-enum-size) */

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
